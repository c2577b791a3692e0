"""Reads in batches the formats that have one record a line."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

from fastcbm import _C
from fastcbm.records.batch import TOO_LONG, Pending, Position, Records, Reject, Request, Rows
from fastcbm.records.streams import Stream

BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class Parsed(NamedTuple):
    """This is what a format makes of some lines. The fields are those of `Records`."""

    rows: Rows
    numbers: Sequence[int]
    values: list[Sequence[Any]]
    rejects: list[Reject]


def split_lines(data: bytes) -> list[bytes]:
    """Split the `data` at any kind of line end."""
    if b"\r" in data:
        return data.splitlines()
    lines = data.split(b"\n")  # This is several times faster than splitlines.
    return lines if lines[-1] else lines[:-1]


def is_utf8(data: bytes) -> bool:
    """Tell whether the `data` is valid UTF-8."""
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def shown(line: bytes) -> str:
    """Return a `line` as text, with escapes for the bytes that are not UTF-8."""
    return line.decode(errors="backslashreplace")


def read_lines(
    stream: Stream,
    request: Request,
    start: Position | None,
    parse: Callable[[bytes, range], Parsed],
) -> Iterator[Pending]:
    """Yield the records of the `stream` as the `request` says, from the position `start`.

    `parse` takes some whole lines and their numbers, in any thread.
    """
    source = stream.source
    if source.start:
        stream.skip_to_line_at(source.start)
    first_byte, number = stream.offset, start.number if start else 0
    if start:
        stream.skip_to(start.offset)
    began = stream.offset
    if began >= source.stop:
        return

    def parsed(data: bytes | None, numbers: range, end: Position, done: float) -> Records:
        rows, kept, values, rejects = parse(data or b"", numbers)
        if data is None:
            rejects.append(Reject(end.number, TOO_LONG, ""))
        return Records(source, rows, kept, values, end, done, rejects, "line", first_byte)

    for data, end, _ in stream.chunks(request.batch_bytes, request.lenient):
        if data and end > source.stop:
            data = _starting_before(data, int(source.stop) - began)
        numbers = range(number + 1, number + 1 + _C.count_lines(data or b""))
        number += len(numbers) or 1
        yield partial(parsed, data, numbers, Position(end, number), stream.done())
        if (began := end) >= source.stop:
            return


def _starting_before(data: bytes, limit: int) -> bytes:
    ends = accumulate(map(len, data.splitlines(keepends=True)))
    return data[: next(end for end in ends if end >= limit)]
