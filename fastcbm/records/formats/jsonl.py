"""Reads and writes JSON Lines. A record keeps its bytes, so that it comes out as it came in."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import Any, Literal, Self

import msgspec
import numpy as np

from fastcbm import _C
from fastcbm.errors import InputError
from fastcbm.records import fields
from fastcbm.records.added import as_json
from fastcbm.records.batch import NOT_UTF8, Pending, Position, Reject, Request, Rows, Table, picked
from fastcbm.records.formats.line_batches import (
    BYTE_ORDER_MARK,
    Parsed,
    is_utf8,
    read_lines,
    shown,
    split_lines,
)
from fastcbm.records.json_values import Written, decode_exactly, encode_value
from fastcbm.records.packed import PackedTexts, Places
from fastcbm.records.streams import Stream
from fastcbm.records.writer import Added, Writer

_EXPECTED = 'Each line must hold one object, such as {"text": "..."}. For other files, set `format`'


@dataclass
class JsonRows(Rows):
    """These records are JSON objects, each still the bytes of one line."""

    objects: list[bytes] | PackedTexts
    lacking: tuple[str, ...] = ()
    """None of the objects has one of these keys, so they need not be searched again."""

    def _lines(self) -> list[bytes]:
        return self.objects if isinstance(self.objects, list) else self.objects.to_bytes()

    def take(self, places: Places) -> Self:
        lines = self.objects
        taken = picked(lines, places) if isinstance(lines, list) else lines.take(places)
        return type(self)(taken, self.lacking)

    def json_objects(self) -> PackedTexts:
        lines = self.objects
        return PackedTexts.of_bytes(lines) if isinstance(lines, list) else lines

    def without(self, names: Sequence[str]) -> Self:
        if set(names) <= set(self.lacking):
            return self
        objects = self.json_objects()
        utf8, offsets = _C.without_members(objects, _encoded(names))
        return self if offsets[-1] == len(utf8) else type(self)(PackedTexts.at(utf8, offsets))

    def with_texts(self, name: str, texts: Sequence[str | None]) -> Self:
        def changed(line: bytes, text: str | None) -> bytes:
            if text is None:
                return line
            record = decode_exactly(line.decode())[0]
            keys = list(record)
            return encode_value(record | {keys[fields.top_column(name, keys)]: text})

        return type(self)(list(map(changed, self._lines(), texts)))

    def with_fields(self, fields: Mapping[str, str | None]) -> Self:
        objects = self._lines()
        for name, value in fields.items():
            key = encode_value(name)
            member = b"%b: %b}" % (key, encode_value(value))
            objects = [
                line
                if (key in line or not name.isascii()) and name in _parse_exactly(line)
                else line[:-1] + b", " * bool(line[1:-1].strip()) + member
                for line in objects
            ]
        return type(self)(objects)

    def table(self) -> Table:
        records = [decode_exactly(line.decode())[0] for line in self._lines()]
        keys = list({key: None for record in records for key in record})
        return Table(keys, [list(map(record.get, keys)) for record in records])


def _encoded(keys: Sequence[str]) -> list[bytes]:
    return [key.encode(errors="surrogatepass") for key in keys]


def _stripped(line: bytes) -> bytes:
    # Files joined with `cat` carry their byte order marks into the middle.
    return line.strip().removeprefix(BYTE_ORDER_MARK).strip()


def _parse_exactly(line: bytes) -> dict[str, Any]:
    try:
        text = line.decode()
        record, end = decode_exactly(text)
    except UnicodeDecodeError:
        raise InputError(NOT_UTF8) from None
    except json.JSONDecodeError as error:
        raise InputError(
            f"not valid JSON ({error.msg}, column {error.colno}). {_EXPECTED}"
        ) from None
    except RecursionError:
        raise InputError("nested deeper than the limit of about 900 levels") from None
    if end < len(text):
        raise InputError(f"not valid JSON (more follows at column {end + 1}). {_EXPECTED}")
    if not isinstance(record, dict):
        raise InputError(f"not a JSON object. {_EXPECTED}")
    return record


class ObjectParser:
    """This parses only the fields that a `request` wants. A slower parser explains any failure.

    The fields are looked up in `first_lines`. Errors give the file's `name`, and count in `unit`.
    """

    def __init__(
        self, name: str, request: Request, first_lines: Sequence[bytes], unit: str
    ) -> None:
        self._where, self._request = f"{name}, {unit}", request
        self._paths = _find_paths(name, request, tuple(first_lines))
        self._keys = list(dict.fromkeys(path[0] for path in self._paths))
        # No value has the type of a reserved field, so a record with one takes the slow way.
        types = [Any] * len(self._keys) + [Literal["\0"]] * len(request.reserved)
        names = {f"f{place}": key for place, key in enumerate([*self._keys, *request.reserved])}
        members: list[Any] = [(key, kind, None) for key, kind in zip(names, types, strict=True)]
        self._decode: Callable[[bytes], Any]
        try:
            self._struct = msgspec.defstruct("Wanted", members, rename=names, gc=False)
            self._decode = msgspec.json.Decoder(self._struct, float_hook=Written).decode
        except ValueError:  # A key has a quote in it, or is both wanted and reserved.
            self._struct = msgspec.defstruct("Wanted", members)
            self._decode = msgspec.json.Decoder(Literal["\0"]).decode

    def parse_lines(self, data: bytes, numbers: range) -> Parsed:
        """Parse the lines of `data`, which have these `numbers`."""
        packed = self._packed(data, numbers) if self._request.packed else None
        return packed or self.parse(split_lines(data), numbers, is_utf8(data))

    def _packed(self, data: bytes, numbers: range) -> Parsed | None:
        """Parse lines without the GIL, or return None if any of them is not plainly right."""
        request, paths = self._request, list(map(_encoded, self._paths))
        watched = request.reserved + request.replaced
        if not (found := _C.parse_json_lines(data, len(numbers), paths, _encoded(watched))):
            return None
        starts, stops, lines, texts, has_watched = found
        objects = PackedTexts(np.frombuffer(data, np.uint8), starts, stops)
        rows = JsonRows(objects, () if has_watched else watched)
        if rows.without(request.reserved) is not rows:
            return None
        kept = numbers if len(lines) == len(numbers) else (lines + numbers.start).tolist()
        return Parsed(rows, kept, [PackedTexts.at(*field) for field in texts], [])

    def parse(self, lines: list[bytes], numbers: Sequence[int], are_utf8: bool) -> Parsed:
        """Parse the `lines` with these `numbers`. `are_utf8` says that all are valid UTF-8."""
        lines, rejects, records = list(map(bytes.strip, lines)), [], None
        if are_utf8:
            with suppress(msgspec.DecodeError, RecursionError):
                records = list(map(self._decode, lines))
        if records is None:
            records, given, lines, numbers = [], zip(lines, numbers, strict=True), [], []
            for line, number in given:
                if not (line := _stripped(line)):
                    continue
                try:
                    record = _parse_exactly(line)
                except InputError as error:
                    rejects.append(Reject(number, str(error), shown(line)))
                    continue
                if not record.keys().isdisjoint(self._request.reserved):
                    self._request.check_free(list(record), f"{self._where} {number}")
                records.append(self._struct(*map(record.get, self._keys)))
                lines.append(line)
                numbers.append(number)
        values: list[Sequence[Any]] = [
            fields.descend(list(map(attrgetter(f"f{self._keys.index(key)}"), records)), inside)
            for key, *inside in self._paths
        ]
        return Parsed(JsonRows(lines), numbers, values, rejects)


@lru_cache(1)  # A sample of a corpus opens one file at many places.
def _find_paths(name: str, request: Request, lines: tuple[bytes, ...]) -> list[tuple[str, ...]]:
    """Return the keys that lead to each wanted field.

    Exports drop null fields, so a record may lack one. If all of the `lines` do, the name is wrong.
    """
    records, paths = [], []
    for line in lines:
        with suppress(InputError):
            records.append(_parse_exactly(_stripped(line)))
    keys = list({key: None for record in records for key in record})
    for wanted, setting in request.wanted:
        found = fields.find(wanted, keys, nested=True)
        path = (keys[found.column], *found.inside) if found else (wanted,)
        reached = fields.flattened(fields.descend(records, path[:-1]))
        holders = [held for held in reached if isinstance(held, dict)]
        is_needed = setting == "text_fields" or not request.labels_optional
        if is_needed and records and not any(path[-1] in holder for holder in holders):
            inner = {".".join([*path[:-1], key]): None for holder in holders for key in holder}
            message = fields.missing(name, "field", wanted, list(inner) or keys, setting)
            raise fields.MissingField(message, setting)
        paths.append(path)
    return paths


def read(stream: Stream, request: Request, start: Position | None) -> Iterator[Pending]:
    """Yield the records of the `stream` as the `request` says, from the position `start`."""

    def has_fields(lines: bytes) -> bool:
        with suppress(InputError):
            return bool(lines.strip() and _find_paths("", request, tuple(split_lines(lines))))
        return False

    head = split_lines(stream.head(has_fields) or b"")
    parser = ObjectParser(stream.source.name, request, head, "line")
    return read_lines(stream, request, start, parser.parse_lines)


def extended(rows: Rows, added: Added, end: bytes) -> bytes:
    """Return the `rows` as JSON objects, each with the `added` members and followed by `end`."""
    objects = rows.json_objects()
    pieces: list[PackedTexts | bytes] = []
    for name, values in added.items():
        pieces += [b", %b: " % encode_value(name), as_json(values)]
    members = PackedTexts.at(*_C.concatenate(list(pieces), len(objects), None))
    return _C.with_members(objects, members, end)


class JsonLinesWriter(Writer):
    """This writes one JSON object a line."""

    def encode(self, rows: Rows, added: Added) -> bytes:
        return extended(rows, added, b"\n")
