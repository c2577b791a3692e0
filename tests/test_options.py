"""Options are declared once, none is dropped, and only the CLI knows that they are flags."""

import ast
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from fastcbm.cli.application import application
from fastcbm.cli.command import Command, with_options
from fastcbm.cli.flags import with_flags
from fastcbm.config import AnswerSettings, ReadSettings, RunSettings, TrainSettings
from fastcbm.config.option import Settings, option
from fastcbm.errors import InputError
from fastcbm.example import EXAMPLE_PATH

COMMANDS = typer.main.get_command(application()).commands
PACKAGE = Path(__file__).parents[1] / "fastcbm"


def test_a_new_field_is_a_checked_and_documented_option():
    @dataclass(frozen=True)
    class Cooking(Settings):
        """How to cook."""

        oven_heat: int = option(180, "The oven's heat.", least=50, most=250)

    def cook(cooking: Cooking):
        print(cooking.oven_heat)

    app = typer.Typer()
    app.command(cls=Command)(with_options(cook))
    assert CliRunner().invoke(app, []).output == "180\n"
    assert CliRunner().invoke(app, ["--oven-heat", "60"]).output == "60\n"
    assert "between 50 and 250" in str(CliRunner().invoke(app, ["--oven-heat", "9"]).exception)
    assert "oven_heat : int, default=180\n    The oven's heat." in Cooking.__doc__


def test_settings_take_paths_lists_and_numpy_s_values():
    given = TrainSettings(init=Path("a"), epochs=np.int64(2), stop_words={"b", "a"})
    assert repr(given) == repr(TrainSettings(init="a", epochs=2, stop_words=("a", "b")))
    assert AnswerSettings(keep="billing") == AnswerSettings(keep=["billing"])
    assert ReadSettings(text_fields="body", delimiter="tab") == ReadSettings(
        ("body",), delimiter="\t"
    )


@pytest.mark.parametrize(
    ("group", "name", "value", "message"),
    [
        (RunSettings, "threads", 0, "between 1 and 1024"),
        (RunSettings, "fast", "no", "True or False"),
        (RunSettings, "device", "tpu", "one of auto, cpu, cuda"),
        (AnswerSettings, "min_score", float("nan"), "a number"),
        (TrainSettings, "epochs", None, "a whole number"),
        (TrainSettings, "network", {}, "NetworkConfig"),
    ],
)
def test_a_bad_value_is_refused_by_name(group, name, value, message):
    with pytest.raises(InputError, match=f"`{name}` must be {message}"):
        group(**{name: value})


@pytest.mark.parametrize("name", COMMANDS)
def test_help_opens_with_few_options_and_is_plain(command, name):
    shown = command(f"{name} --help").out
    assert not re.search("<bool>|`", shown)
    first = re.search(r"─ Options ─.*?╰", shown, re.DOTALL)[0]
    assert len(re.findall("^│ --", first, re.MULTILINE)) <= 10


def test_every_option_refuses_two_values():
    for name, command in COMMANDS.items():
        for one in command.params:
            if one.param_type_name == "option" and not (one.multiple or one.is_flag):
                flag = one.opts[0]
                with pytest.raises(InputError, match=f"{flag} takes one value"):
                    command.make_context(name, [one.opts[-1], "1", f"{flag}=2"])


def test_a_repeat_that_changes_nothing_is_taken(command):
    twice = ["a", "-m", "m", "--model=m", "--fast", "--fast", "--keep", "x", "--keep", "y"]
    assert tuple(COMMANDS["classify"].make_context("classify", twice).params["keep"]) == ("x", "y")
    assert "--header or --no-header" in command("classify a --header --no-header", 2).err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train --copies 4", "--copies has no effect without --augment"),
        ("train --word-share 0.2", "--word-share has no effect without --augment"),
        ("train --teacher t --unlabelled a.csv --label-field x", "--label-field has no effect"),
        ("train --teacher t --valid a.csv --weight-field x", "--weight-field has no effect"),
        ("train a.csv --label-field a --label-field b --label-separator ,", "--label-separator"),
        ("train --init ''", "--init is empty"),
        ("classify a.csv --shard ''", "--shard takes I/N"),
        ("train a.csv --sheet May", "--sheet has no effect on csv input"),
        ("evaluate a.jsonl --no-header", "--no-header has no effect on jsonl input"),
        ("classify a.parquet --encoding cp1252", "--encoding has no effect on parquet input"),
        ("classify - --format jsonl --quote none", "--quote has no effect on jsonl input"),
        ("classify a.csv -o b.xlsx --raw-cells", "--raw-cells has no effect on xlsx output"),
        ("augment a.jsonl --skip-rows 1", "--skip-rows has no effect on jsonl input"),
        ("augment a.csv --method translate --word-share 0.3", "effect with --method translate"),
        ("augment a.csv --device cuda", "--device cuda has no effect"),
    ],
)
def test_an_option_without_effect_is_refused(command, line, message):
    assert message in command(line, 2).err


def test_a_networks_option_on_an_ngram_model_is_named(command):
    assert "--epochs has no effect" in command("train --arch ngram --epochs 30 -o ngram.fcbm").err
    assert "--size" in command("train --init ngram.fcbm --size small", 2).err
    said = command(f"classify {EXAMPLE_PATH} -m ngram.fcbm --precision bf16 --device cuda").err
    assert "--precision has no effect" in said
    assert "--device cuda has no effect" in said


def test_an_option_that_one_input_uses_is_taken(command, model_path):
    Path("a.csv").write_text("My title\ntext\nWhere is my parcel?\n")
    line = f"classify {EXAMPLE_PATH} a.csv -m {model_path} --skip-rows 1"
    assert len(command(line).out.splitlines()) == 271


@pytest.mark.parametrize(
    ("message", "spelled"),
    [
        ("Name one with `text_fields`.", "Name one with --text-field."),
        ('Use `task="multi-label"`, or `header=False`', "Use --task multi-label, or --no-header"),
        ("It's `overwrite=True` (or `skip_rows=2`)", "It's --overwrite (or --skip-rows 2)"),
        ("`methods=('swap', 'delete')`", "--method swap --method delete"),
        ('`sheet="May 1"` and `delimiter="\\t"`', "--sheet 'May 1' and --delimiter tab"),
        ('No "a `fast` car". Use `keep`.', 'No "a `fast` car". Use --keep.'),
        ("The text 'a `fast` car' is odd", None),
        ('No column "text" (it has: `id`, `header`).', None),
        ("data/`output`/a.csv and `output`.csv", None),
        ("my `model` file exists.", None),
        ("`network` and `nonsense`", None),
    ],
)
def test_settings_are_spelled_as_flags_and_a_user_s_words_stay(message, spelled, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["fastcbm", "train", "--output=my `model` file"])
    assert with_flags(message) == (spelled or message)


def test_no_string_in_the_library_names_a_flag():
    flags = {
        flag
        for command in COMMANDS.values()
        for one in command.params
        for flag in one.opts + one.secondary_opts
        if flag.startswith("-")
    } - {"-m"}  # The self-check of a GPU starts Python with that one.
    naming = {
        str(path.relative_to(PACKAGE))
        for path in PACKAGE.rglob("*.py")
        if path.relative_to(PACKAGE).parts[0] != "cli"
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        if flags.intersection(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", node.value))
    }
    assert not naming, sorted(naming)
