"""Reads and writes plain lines, and fastText's lines, in which `__label__` marks a label."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from fastcbm.errors import InputError
from fastcbm.records.batch import NOT_UTF8, Pending, Position, Reject, Request, Rows, Table
from fastcbm.records.formats.line_batches import Parsed, read_lines, shown, split_lines
from fastcbm.records.json_values import as_text
from fastcbm.records.labels import SeveralLabels
from fastcbm.records.streams import Stream
from fastcbm.records.writer import Added, Writer, lone_surrogate

MARK = "__label__"

_LABEL = re.compile(rf"(?<!\S){MARK}(\S+)\s*")


class _FastTextRows(Table):
    """The labels of these rows are written back into their lines, unlike those of other tables."""


def _fasttext_cells(line: str) -> Sequence[Any] | None:
    labels = _LABEL.findall(line)
    label = SeveralLabels(labels) if len(labels) > 1 else labels[0] if labels else None
    return (label, _LABEL.sub("", line).strip()) if line.strip() else None


def _read(
    stream: Stream,
    request: Request,
    start: Position | None,
    blank: Table,
    cells_of: Callable[[str], Sequence[Any] | None],
) -> Iterator[Pending]:
    advice = ' If it is a table, say so with `format="csv"` or `format="tsv"`.'
    where = f"{stream.source.name}, read as one text a line,"
    columns = request.columns_in(blank.header, where, advice)
    stream.head()

    def parse(data: bytes, numbers: range) -> Parsed:
        rows, kept, rejects = [], [], []
        for line, number in zip(split_lines(data), numbers, strict=True):
            try:
                if cells := cells_of(line.decode().removeprefix("\ufeff")):
                    rows.append(cells)
                    kept.append(number)
            except UnicodeDecodeError:
                rejects.append(Reject(number, NOT_UTF8, shown(line)))
        values: list[Sequence[Any]] = [[row[column] for row in rows] for column in columns]
        return Parsed(replace(blank, cells=rows), kept, values, rejects)

    return read_lines(stream, request, start, parse)


def read_plain(stream: Stream, request: Request, start: Position | None) -> Iterator[Pending]:
    """Yield each line as a text, even an empty one, so that line n of the output answers line n."""
    return _read(stream, request, start, Table(["text"], []), lambda line: (line,))


def read_fasttext(stream: Stream, request: Request, start: Position | None) -> Iterator[Pending]:
    """Yield each line that is not empty as its labels and its text."""
    return _read(stream, request, start, _FastTextRows(["label", "text"], []), _fasttext_cells)


def _marked(target: object) -> str:
    labels = list(map(as_text, target if isinstance(target, list | tuple) else [target]))
    for label in labels:
        if len(label.split()) > 1:
            raise InputError(
                f'fastText\'s lines cannot hold the space in "{label}". Write JSONL or CSV'
            )
    return "".join(f"{MARK}{label} " for label in labels if label)


class LinesWriter(Writer):
    """This writes the lines as they came, for a run that filters."""

    flat = True

    def starts(self, added: Added, count: int) -> list[str]:
        """Return what goes before each of `count` texts, given the `added` fields."""
        return [""] * count

    def encode(self, rows: Rows, added: Added) -> bytes:
        table = rows.table()
        if not table.cells:
            return b""
        if isinstance(table, _FastTextRows) and type(self) is LinesWriter:
            cells = [[_marked(label) + as_text(text), *more] for label, text, *more in table.cells]
            table = Table(table.header[1:], list(cells))
        name, *others = sorted(table.keys, key=lambda key: key != "text")
        if others:
            raise InputError(f'a line of text cannot hold "{others[0]}". Write JSONL or CSV')
        texts = [as_text(row[0]) for row in table.cells]
        if any("\n" in text or "\r" in text for text in texts):
            raise InputError(f'one line cannot hold the line break in "{name}". Write JSONL or CSV')
        try:
            return "".join(map("{}{}\n".format, self.starts(added, len(texts)), texts)).encode()
        except UnicodeEncodeError:
            raise lone_surrogate(name) from None


class FastTextWriter(LinesWriter):
    """This writes each text after its predicted labels, as fastText trains on them."""

    def starts(self, added: Added, count: int) -> list[str]:
        name, answers = next(iter(added.items()))
        if not name.endswith("label") or len(added) > 2:
            raise InputError("fastText's lines hold labels and no scores. Write JSONL or CSV")
        return list(map(_marked, answers))
