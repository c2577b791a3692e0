"""Prints messages and tables. It imports rich only for a table, so that `classify` starts fast."""

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

from .flags import with_flags

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Return a user's `text` with nothing left in it that a terminal would obey."""
    return _UNPRINTABLE.sub(lambda found: " " if found[0].isspace() else "\ufffd", text)


def silence(stream: TextIO) -> None:
    """Discard what goes to a `stream` whose reader has left, or Python would complain at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say(message: str) -> None:
    """Print a `message` to standard error, with its settings spelled as flags."""
    try:
        print(printable(with_flags(message)), file=sys.stderr, flush=True)
    except BrokenPipeError:  # The work matters more than its messages.
        silence(sys.stderr)


def counted(count: int, noun: str) -> str:
    """Return the `count` with its `noun`, in the plural where that is needed."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def say_rejected(count: int, path: Path | None) -> None:
    """Say how many records went to the rejects file at `path`, if any did."""
    if count:
        say(f"Rejected {counted(count, 'record')}: see {path}.")


def sent_on(sent: int, by_convolutions: int, texts: int) -> str:
    """Say how many of the `texts` were `sent` to the network, and answered `by_convolutions`."""
    middle = f" Its convolutions alone answered {by_convolutions:,}." * bool(by_convolutions)
    share = sent / max(1, texts)
    return f"The network took {sent:,} of {counted(texts, 'text')} ({share:.1%}).{middle}"


def print_table(
    rows: Iterable[Iterable[str]], header: Iterable[str] = (), stderr: bool = False, names: int = 1
) -> None:
    """Print the `rows` under a `header`, with the first `names` columns aligned to the left."""
    from rich.console import Console, JustifyMethod
    from rich.table import Table

    table = Table(box=None, show_header=bool(header), pad_edge=False)
    for index, title in enumerate(header or ("", "")):
        justify: JustifyMethod = "right" if header and index >= names else "left"
        table.add_column(title, justify=justify, overflow="fold", style=None if index else "bold")
    for row in rows:
        table.add_row(*map(printable, row))
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 400  # In a file, a row stays on one line.
    console.print(table)
