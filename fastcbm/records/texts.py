"""Turns the value of a field into a text."""

from collections.abc import Sequence
from datetime import date, time, timedelta
from numbers import Number

from fastcbm.errors import InputError
from fastcbm.records.labels import plain
from fastcbm.records.packed import PackedTexts, concatenated


def clean_text(value: object) -> str:
    """Return a field's `value` as text. None is empty, and a list gives a line for each item."""
    if isinstance(value, str):
        return value
    value = plain(value)
    if value is None:
        return ""
    if isinstance(value, list | tuple) and not any(
        isinstance(item, list | tuple) for item in value
    ):
        return "\n".join(map(clean_text, value))
    if isinstance(value, str | Number | date | time | timedelta):
        return str(value)
    raise InputError(f"a text must be a string, not a {type(value).__name__}")


def joined(fields: Sequence[Sequence[str]]) -> Sequence[str]:
    """Return each record's text, in which each of its text `fields` has a line."""
    if len(fields) == 1:
        return fields[0]
    if len(packed := [texts for texts in fields if isinstance(texts, PackedTexts)]) == len(fields):
        return concatenated([piece for texts in packed for piece in (b"\n", texts)][1:])
    return list(map("\n".join, zip(*fields, strict=True)))
