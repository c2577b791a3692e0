"""Reads a folder in which each file is one text, labelled by the subfolder that it is in."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from fastcbm.errors import InputError
from fastcbm.records.batch import (
    MAX_RECORD_BYTES,
    NOT_UTF8,
    TOO_LONG,
    Position,
    Records,
    Reject,
    Request,
    Source,
    Table,
)
from fastcbm.records.folders import files_in
from fastcbm.records.streams import Stream

_HEADER = ["path", "label", "text"]


def _text_of(path: Path, encoding: str) -> str:
    with ExitStack() as files:
        stream = Stream(Source(path, None, path.stat().st_size), encoding, files)
        data = stream.read(MAX_RECORD_BYTES + 1)
    if len(data) > MAX_RECORD_BYTES:
        raise InputError(TOO_LONG)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(NOT_UTF8) from None


def read(source: Source, request: Request, start: Position | None) -> Iterator[Records]:
    """Yield the files of the `source` as the `request` says, from the position `start`."""
    columns = request.columns_in(_HEADER, source.name)
    paths = list(files_in(source.path)) if source.path.is_dir() else [source.path]
    number = start.number if start else 0
    while number < len(paths):
        table, numbers, rejects, size = Table(_HEADER, []), [], [], 0
        while number < len(paths) and size < request.batch_bytes:
            path, number = paths[number], number + 1
            parts = path.relative_to(source.path).parts
            try:
                text = _text_of(path, request.settings.encoding)
            except InputError as error:
                rejects.append(Reject(number, f"{path} is {error}", str(path)))
                continue
            table.cells.append((str(path), parts[0] if len(parts) > 1 else None, text))
            numbers.append(number)
            size += len(text) + 32
        values: list[Sequence[Any]] = [[row[column] for row in table.cells] for column in columns]
        end, done = Position(0, number), number / len(paths)
        yield Records(source, table, numbers, values, end, done, rejects, "file")
