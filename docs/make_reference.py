"""Writes options.md from the settings and commands, and reference.md from the docstrings.

Run it after changing either: python docs/make_reference.py
"""

import inspect
import re
from dataclasses import fields
from pathlib import Path
from pkgutil import resolve_name

import typer

from fastcbm import config
from fastcbm.cli.application import application
from fastcbm.config.option import kind_of, option_of

PUBLIC = """
    Classifier load review errors.FastcbmError errors.InputError
    jobs.Job jobs.classify_files jobs.cluster.classify_on_ray jobs.augment.augment_files
    jobs.review.review_files
    config.Shard augmentation.Augmenter records.reader.read_labelled training.run.train_to_file
    records.reader.read_batches training.pretraining.run.pretrain_to_file progress.Progress
    evaluation.metrics.evaluate evaluation.report.evaluate_to_report export.export_onnx
    nn.MultiscaleConv nn.MixAttention
""".split()  # noqa: SIM905
GROUPS = (
    config.TrainSettings,
    config.AugmentSettings,
    config.RunSettings,
    config.AnswerSettings,
    config.ReadSettings,
    config.NetworkConfig,
    config.PretrainSettings,
)
GENERATED = "<!-- make_reference.py writes this page. Change the code, and run it again. -->"


def table(header, rows):
    rows = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(c.replace("|", r"\|") for c in row) + " |" for row in rows)


def spelled(option):
    """Return an option's flags, with what stands for its value."""
    flags = ", ".join(option.opts + option.secondary_opts)
    return f"`{flags}`" if option.is_flag else f"`{flags} {option.metavar}`"


def options_page():
    commands = typer.main.get_command(application()).commands
    options = {
        name: {one.name: one for one in command.params if one.param_type_name == "option"}
        for name, command in commands.items()
    }
    parts = [
        "# Options",
        GENERATED,
        "Most options are both a flag of some commands and a field of a class in `fastcbm.config`."
        "\n`Classifier` takes the fields of `TrainSettings` and `RunSettings` as keywords, and"
        "\n`load` those of `RunSettings`. The [other options](#other-options) name files, or say"
        "\nwhat to do with them.",
    ]
    declared = set()
    for group in GROUPS:
        rows = []
        for setting in fields(group):
            details, kind = option_of(setting), kind_of(setting.type)
            users = {
                name: taken[setting.name]
                for name, taken in options.items()
                if setting.name in taken and details.flag and takes_group(name, group)
            }
            declared |= {(name, setting.name) for name in users}
            meaning = [details.help]
            meaning += [f"One of: {', '.join(kind.choices)}."] * bool(kind.choices)
            meaning += [f"It is {details.bounds}."] * bool(details.bounds)
            meaning += ["It takes several."] * (kind.several and details.repeats)
            flag = spelled(next(iter(users.values()))) if users else ""
            default = details.shown or f"`{setting.default!r}`"
            rows.append([f"`{setting.name}`", flag, ", ".join(users), default, " ".join(meaning)])
        parts += [f"## {group.__name__}", group.__doc__.split("\n\n")[0]]
        parts.append(table(["Field", "Flag", "Commands", "Default", "Meaning"], rows))
    others = {}
    for name, taken in options.items():
        for one in taken.values():
            if (name, one.name) not in declared:
                described = isinstance(one.show_default, str)
                default = one.show_default if described else f"`{one.default}`" * bool(one.default)
                others.setdefault((spelled(one), default, one.help), []).append(name)
    rows = [[flag, ", ".join(names), *rest] for (flag, *rest), names in others.items()]
    return [*parts, "## Other options", table(["Flag", "Commands", "Default", "Meaning"], rows)]


def takes_group(name, group):
    """Return whether a command has a parameter of this class of settings."""
    command = resolve_name(f"fastcbm.cli.{name}:{name}")
    return any(
        group in (kind, getattr(kind, "__origin__", None))
        for kind in command.__annotations__.values()
    )


def as_markdown(docstring):
    """Convert a docstring with scikit-learn's sections, or with Google's."""
    text, *sections = re.split(r"^([A-Z]\w+)(?:\n-+|:)\n", inspect.cleandoc(docstring), flags=re.M)
    parts = [text.strip()]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        body = inspect.cleandoc("\n" + body)
        if title.startswith("Example"):
            parts.append(f"```pycon\n{body}\n```")
            continue
        entries = []
        for entry in re.split(r"\n+(?=\S)", body):
            entry = re.sub(r"^(.+?) : (.+)\n", r"`\1` (\2): ", entry)
            entry = re.sub(r"^([\w*]+): ", r"`\1`: ", entry)
            entry = re.sub(r"^([^`\n]+)\n", r"\1: ", entry)
            entries.append("- " + " ".join(entry.split()))
        parts += [f"**{title}**", "\n".join(entries)]
    return parts


def described(name, target, level):
    """Return the heading, signature and docstring of a function, a class or a property."""
    parts = [f"{'#' * level} {name}"]
    if callable(target) and not (inspect.isclass(target) and issubclass(target, Exception)):
        bare = [
            one.replace(annotation=one.empty, default=... if " at 0x" in repr(one) else one.default)
            for one in inspect.signature(target).parameters.values()
            if one.name != "self"
        ]
        signature = re.sub("Ellipsis|<factory>", "...", str(inspect.Signature(bare)))
        parts.append(f"`{name.rpartition('.')[2]}{signature}`")
    docstring = target.__doc__ or ""
    # A dataclass without a docstring gets its signature as one.
    return parts + as_markdown("" if docstring.startswith(name.split(".")[-1] + "(") else docstring)


def reference_page():
    parts = [
        "# Python reference",
        GENERATED,
        "[Python](python.md) shows these in use, and [Options](options.md) has the classes of"
        " settings.",
    ]
    for path in PUBLIC:
        target = resolve_name(f"fastcbm.{path}")
        parts += described(f"fastcbm.{path}", target, 2)
        for base in target.__mro__ if inspect.isclass(target) else ():
            for name, member in vars(base).items() if "fastcbm" in base.__module__ else ():
                is_code = inspect.isfunction(member) or isinstance(member, property)
                if is_code and member.__doc__ and not name.startswith("_"):
                    parts += described(f"{target.__name__}.{name}", member, 3)
    return parts


def pages():
    """Return each page's text, by its path."""
    made = {"options.md": options_page(), "reference.md": reference_page()}
    return {
        Path(__file__).with_name(name): "\n\n".join(filter(None, parts)) + "\n"
        for name, parts in made.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
