"""Tests what the command does for a person: help, completion, colour and errors."""

import os
import pty
import re
import shlex
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

import fastcbm
from fastcbm.cli.application import application
from fastcbm.example import EXAMPLE_PATH

COMMANDS = typer.main.get_command(application()).commands


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_s_help_has_an_example_that_parses(name):
    shown = CliRunner().invoke(application(), [name, "--help"], env={"COLUMNS": "200"}).output
    example = re.search(rf"Example: fastcbm {name}(.*)", shown)[1]
    assert COMMANDS[name].make_context(name, shlex.split(example)).params


def test_completion_and_the_version(run):
    words = {
        "_FASTCBM_COMPLETE": "complete_bash",
        "COMP_WORDS": "fastcbm train --arch mcnn-",
        "COMP_CWORD": "3",
    }
    assert run(env=words).stdout.split() == [b"mcnn-bilstm", b"mcnn-bilstm-attention"]
    assert run("--version").stdout.split()[1].decode() == fastcbm.__version__


@pytest.mark.parametrize("arguments", [["train", "--help"], ["train", "--arch", "wrong"]])
def test_no_color_means_no_colour(arguments):
    def colours(no_colour):
        screen, terminal = pty.openpty()
        environment = os.environ | {"NO_COLOR": no_colour, "TERM": "xterm"}
        with subprocess.Popen(
            [sys.executable, "-m", "fastcbm", *arguments],
            stdout=terminal,
            stderr=terminal,
            env=environment,
        ) as process:
            shown = os.read(screen, 1 << 16)
            while b"\xe2\x95\xaf" not in shown:  # The first box's last corner.
                shown += os.read(screen, 1 << 16)
            process.kill()
        os.close(screen), os.close(terminal)
        return re.findall(rb"\x1b\[(?:\d+;)*3\d", shown)

    assert colours("")
    assert not colours("1")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate - --target-precision 95", "such as 0.95"),
        ("evaluate - --report nowhere/out.html", "no folder"),
        ("evaluate in.jsonl --report in.jsonl --overwrite", "also an input"),
        ("classify in.jsonl --explain -o out.txt", "cannot hold"),
        ("export -o .", "is a folder"),
    ],
)
def test_a_mistake_gets_a_message(run, model_path, tmp_path, arguments, message):
    (tmp_path / "in.jsonl").write_text('{"text": "a", "label": "bug"}')
    assert message in run(*arguments.split(), "-m", model_path, status=2).stderr


def test_a_label_cannot_steer_or_break_the_terminal(run, model_path):
    line = rb'{"text": "a", "label": "\u001b[2J\u4e2d\ud83d[bold]"}'
    result = run("evaluate", "-", "-m", model_path, stdin=line, env={"PYTHONIOENCODING": "ascii"})
    assert b"[2J\\u4e2d" in result.stdout
    assert "\x1b" not in result.stdout.decode() + result.stderr


@pytest.mark.parametrize("arguments", ["train --arch ngram -o out", "augment {example} -o out"])
def test_the_work_is_done_though_nobody_reads_its_messages(tmp_path, arguments):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "fastcbm", *arguments.format(example=EXAMPLE_PATH).split()]
    subprocess.run(command, cwd=tmp_path, stdout=writer, stderr=writer, check=True)
    os.close(writer)
    assert (tmp_path / "out").stat().st_size > 1000
