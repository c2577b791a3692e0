"""JSON Lines. A record keeps the bytes of its line, so that it comes out as it came in."""

import io
import json
from collections.abc import Iterator
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from fastcbm.errors import InputError
from fastcbm.records.files import display_name, open_input

MAX_LINE_CHARACTERS = 64 << 20


class Record(NamedTuple):
    line: int
    fields: dict[str, Any]
    raw: bytes


def _integer(digits: str) -> int | Decimal:
    """`int` refuses thousands of digits, which JSON allows."""
    return int(digits) if len(digits) < 600 else Decimal(digits)


_decode = json.JSONDecoder(parse_int=_integer).raw_decode


def read_jsonl(path: Path) -> Iterator[Record]:
    with open_input(path) as file:
        lines = io.TextIOWrapper(file, "utf-8-sig", "surrogateescape")
        for number, line in enumerate(
            iter(partial(lines.readline, MAX_LINE_CHARACTERS + 1), ""), 1
        ):
            try:
                if len(line) > MAX_LINE_CHARACTERS:
                    raise InputError(f"longer than the limit of {MAX_LINE_CHARACTERS:,} characters")
                # Files joined with `cat` carry their byte order marks into the middle.
                if line := line.strip().lstrip("\ufeff"):
                    yield Record(number, *_parse(line))
            except InputError as error:
                raise InputError(f"{display_name(path)}, line {number}: {error}.") from None


def _parse(line: str) -> tuple[dict[str, Any], bytes]:
    try:
        raw = line.encode()
        fields, end = _decode(line)
    except UnicodeEncodeError:
        raise InputError("not UTF-8 text. Save the file as UTF-8") from None
    except json.JSONDecodeError as error:
        raise InputError(
            f"not valid JSON ({error.msg}, column {error.colno}). {_EXPECTED}"
        ) from None
    except RecursionError:
        raise InputError("nested deeper than the limit of about 900 levels") from None
    if end < len(line):
        raise InputError(f"not valid JSON (more follows at column {end + 1}). {_EXPECTED}")
    if not isinstance(fields, dict):
        raise InputError(f"not a JSON object. {_EXPECTED}")
    return fields, raw


_EXPECTED = 'Each line must hold one object, such as {"text": "..."}'


def encode_value(value: object) -> bytes:
    # A lone surrogate cannot be UTF-8, and its backslash form is JSON's escape for it.
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")


def line_with(record: Record, members: bytes) -> bytes:
    """The record's line, with more members at the end of its object."""
    return b"%b%b%b}\n" % (record.raw[:-1], b", " if record.fields else b"", members)
