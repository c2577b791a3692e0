"""The `fastcbm` command. Each subcommand parses, calls the library and renders."""

import io
import sys
import warnings
from collections.abc import Collection
from importlib import import_module
from typing import Annotated

import typer

from fastcbm import __version__
from fastcbm.errors import FastcbmError, InputError, missing_library

from .command import Command, Group, with_options
from .render import say

# Each is a function in the module of the same name.
COMMANDS = [
    "train",
    "classify",
    "evaluate",
    "review",
    "pretrain",
    "augment",
    "export",
    "info",
    "bench",
]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"fastcbm {__version__}")
        raise typer.Exit


def _before_any_command(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def application(names: Collection[str] = ()) -> typer.Typer:
    """Make the application with the named commands, or with all of them if none is named."""
    app = typer.Typer(
        cls=Group,
        callback=_before_any_command,
        help="Train a text classifier, and label a corpus with it.",
        no_args_is_help=True,
        context_settings={"help_option_names": ["-h", "--help"]},
        pretty_exceptions_enable=False,
    )
    for name in [name for name in COMMANDS if name in names] or COMMANDS:
        command = getattr(import_module(f".{name}", __package__), name)
        app.command(cls=Command)(with_options(command))
    return app


def run(app: typer.Typer) -> None:
    """Run the `app`, and turn its warnings and errors into messages and an exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A label may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
                app(prog_name="fastcbm")
        except ModuleNotFoundError as error:
            raise missing_library(error, "This command") from None
    except (FastcbmError, OSError) as error:
        say(f"Error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    except MemoryError:
        say("Error: out of memory. Try fewer --threads, or a smaller --batch-size or --size.")
        sys.exit(1)
