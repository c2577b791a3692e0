"""Finds the fields of a file by the names that a user gives."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastcbm.errors import InputError

_MOST_NAMED = 20


class Field(NamedTuple):
    """A field is a `column` of the file, or a value nested in one."""

    column: int
    inside: tuple[str, ...] = ()
    """These keys lead from the column to the nested value."""


class Collected(list[Any]):
    """These values were gathered from the items of the lists that a dotted field leads through."""


class MissingField(InputError):
    """A file lacks the field that this `setting` names."""

    def __init__(self, message: str, setting: str = "") -> None:
        super().__init__(message)
        self.setting = setting


def folded(name: str) -> str:
    """Return a `name` without the case and the spacing that do not count in a match."""
    return " ".join(name.replace("\ufeff", "").split()).casefold()


def find(name: str, names: Sequence[str], where: str = "", nested: bool = False) -> Field | None:
    """Find the field `name` among `names`: exactly, in any case and spacing, or by number from 1.

    If `where` names the file, a name that is there twice is an error. With `nested`, a dotted name
    may lead into a column.
    """
    for spelling in (str, folded):
        places = [place for place, other in enumerate(names) if spelling(other) == spelling(name)]
        if len(places) > 1 and where:
            numbers = " and ".join(str(place + 1) for place in places)
            raise InputError(f'{where} has "{name}" as columns {numbers}. Name one by its number.')
        if places:
            return Field(places[0])
    if name.isdecimal() and 1 <= int(name) <= len(names):
        return Field(int(name) - 1)
    outer, *inside = name.split(".")
    found = find(outer, names, where) if nested and inside else None
    return found and Field(found.column, tuple(inside))


def top_column(name: str, names: Sequence[str]) -> int:
    """Return the column of `name` among `names`, or raise InputError if the field is nested."""
    if not (found := find(name, names)):
        raise InputError(f'"{name}" is inside another field, and cannot be rewritten there')
    return found.column


def missing(where: str, kind: str, name: str, names: Sequence[str], setting: str) -> str:
    """Return the message that `where` has no `kind` of field called `name`, but only `names`.

    `setting` is the one by which the user can name another.
    """
    shown = ", ".join(repr(other[:30])[1:-1] or '""' for other in names[:_MOST_NAMED]) or "nothing"
    return f'{where} has no {kind} "{name}" (it has: {shown}). Name one with `{setting}`.'


def descend(values: list[Any], keys: Sequence[str]) -> list[Any]:
    """Follow the `keys` into each of the `values`, and into every item of a list on the way."""
    for key in keys:
        values = [
            value.get(key) if isinstance(value, dict) else _collected(value, key)
            for value in values
        ]
    return values


def flattened(value: Any) -> list[Any]:
    """Return the items of a list and of the lists in it, or else the value alone, without None."""
    if isinstance(value, list | np.ndarray):
        return [leaf for item in value for leaf in flattened(item)]
    return [] if value is None else [value]


def _collected(value: Any, key: str) -> Collected | None:
    found = [item.get(key) for item in flattened(value) if isinstance(item, dict)]
    return Collected(flattened(found)) if found else None
