"""Holds the fields that a run adds as arrays, so that JSON and Parquet need no Python objects.

Any other writer reads such a column as the sequence of Python values that it is too.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastcbm import _C
from fastcbm.records.batch import picked
from fastcbm.records.json_values import encode_value, encode_values
from fastcbm.records.packed import Indices, PackedTexts, Places, concatenated


class Column(Sequence[Any]):
    """A column has a value for each record of a batch."""

    @abstractmethod
    def take(self, places: Indices) -> Self:
        """Return the values at the given `places`."""

    @abstractmethod
    def as_json(self) -> PackedTexts:
        """Return each value as JSON."""

    @abstractmethod
    def __iter__(self) -> Iterator[Any]: ...

    def __getitem__(self, place: Any) -> Any:
        values = self.take(np.atleast_1d(np.arange(len(self))[place]))
        return values if isinstance(place, slice) else next(iter(values))


def take_values(values: Sequence[Any], places: Places) -> Sequence[Any]:
    """Return the `values` at the given `places`. A column stays one."""
    if isinstance(values, Column):
        return values.take(np.asarray(places, np.int64))
    return picked(values, places)


def as_json(values: Sequence[Any]) -> PackedTexts:
    """Return each of the `values` as JSON."""
    if isinstance(values, Column):
        return values.as_json()
    return PackedTexts.of_bytes(encode_values(values))


@dataclass(eq=False)
class Numbers(Column):
    """These values are floats."""

    values: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[float]:
        return iter(self.values.tolist())

    def take(self, places: Indices) -> Self:
        return type(self)(self.values[places])

    def as_json(self) -> PackedTexts:
        return PackedTexts.at(*_C.json_numbers(np.ascontiguousarray(self.values)))


@dataclass(eq=False)
class Categories:
    """These are the `values` that a categorical column may have, such as a model's labels."""

    values: Sequence[Any]

    @cached_property
    def json(self) -> PackedTexts:
        return as_json(self.values)


@dataclass(eq=False)
class Categorical(Column):
    """Each of the `codes` is the place of a value among the `categories`."""

    categories: Categories
    codes: Indices

    def __len__(self) -> int:
        return len(self.codes)

    def __iter__(self) -> Iterator[Any]:
        return map(self.categories.values.__getitem__, self.codes.tolist())

    def take(self, places: Indices) -> Self:
        return type(self)(self.categories, self.codes[places])

    def as_json(self) -> PackedTexts:
        return self.categories.json.take(self.codes)


@dataclass(eq=False)
class Lists(Column):
    """List `i` is `items[offsets[i] : offsets[i + 1]]`."""

    items: Column
    offsets: Indices

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[list[Any]]:
        items = list(self.items)
        return (items[start:stop] for start, stop in pairwise(self.offsets.tolist()))

    def take(self, places: Indices) -> Self:
        lengths = np.diff(self.offsets)[places]
        offsets = np.append(0, lengths.cumsum())
        items = np.repeat(self.offsets[places] - offsets[:-1], lengths) + np.arange(offsets[-1])
        return type(self)(self.items.take(items), offsets)

    def as_json(self) -> PackedTexts:
        items = concatenated([self.items.as_json(), b","])
        bounds = np.append(0, items.stops)[self.offsets]
        inside = PackedTexts(items.utf8, bounds[:-1], np.maximum(bounds[:-1], bounds[1:] - 1))
        return concatenated([b"[", inside, b"]"])


@dataclass(eq=False)
class Objects(Column):
    """Each value is a dict with the keys of `members`, of which there is at least one."""

    members: dict[str, Column]

    def __len__(self) -> int:
        return len(next(iter(self.members.values())))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        rows = zip(*self.members.values(), strict=True)
        return (dict(zip(self.members, row, strict=True)) for row in rows)

    def take(self, places: Indices) -> Self:
        return type(self)({key: column.take(places) for key, column in self.members.items()})

    def as_json(self) -> PackedTexts:
        pieces: list[PackedTexts | bytes] = []
        for key, column in self.members.items():
            pieces += [(b"," if pieces else b"{") + encode_value(key) + b":", column.as_json()]
        return concatenated([*pieces, b"}"])


@dataclass(eq=False)
class Nullable(Column):
    """These are the `values` that are `present`, and None for the others."""

    values: Column
    present: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.present)

    def __iter__(self) -> Iterator[Any]:
        pairs = zip(self.values, self.present.tolist(), strict=True)
        return (value if is_present else None for value, is_present in pairs)

    def take(self, places: Indices) -> Self:
        return type(self)(self.values.take(places), self.present[places])

    def as_json(self) -> PackedTexts:
        return concatenated([self.values.as_json()], self.present)


def where(present: NDArray[np.bool_], values: Column) -> Column:
    """Return the `values` with None in place of those that are not `present`."""
    return values if present.all() else Nullable(values, present)
