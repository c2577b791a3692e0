"""Defines what every output format does: it turns batches into bytes that are only appended."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, ClassVar

from fastcbm.errors import InputError
from fastcbm.records.batch import Rows, Table
from fastcbm.records.fields import folded

Added = dict[str, Sequence[Any]]
"""This maps the name of each new field to its values, one for every record."""
Data = bytes | memoryview


def lone_surrogate(name: str) -> InputError:
    """Return the error for a field `name` that holds a code point with no UTF-8 form."""
    return InputError(
        f'"{name}" has half of a character (a lone surrogate), which only JSON can hold. '
        "Write JSONL"
    )


@dataclass
class Writer(ABC):
    """A writer encodes batches in one format. A subclass needs only `encode`."""

    examples: dict[str, Any]
    """This maps the name of each new field to a value of its type."""
    raw_cells: bool = False
    """This turns off the apostrophe that keeps a spreadsheet from running a cell."""
    state: dict[str, Any] = field(default_factory=dict)
    """This holds, as JSON, all that a resumed run needs to know of the earlier batches.

    Its values are replaced and never changed, since other threads encode with shallow copies.
    """

    flat: ClassVar[bool] = False
    """This says whether a cell of the format holds only one value."""
    spooled: ClassVar[bool] = False
    """This says whether the bytes are a draft, from which `convert` makes the file."""

    def begin(self, rows: Rows) -> bytes:
        """See a batch's `rows` before any is filtered out, and return a header if one is due."""
        return b""

    @abstractmethod
    def encode(self, rows: Rows, added: Added) -> Data:
        """Return the bytes for the `rows`, each with the `added` fields.

        If the format cannot hold some value, raise InputError and leave `state` as it was.
        """

    def closing(self) -> bytes:
        """Return the bytes that end the file."""
        return b""

    def convert(self, draft: IO[bytes], file: IO[bytes], scratch: Path, threads: int) -> None:
        """Write the `file` from the `draft`, on at most so many `threads`.

        Temporary files go in the folder `scratch`.
        """
        raise NotImplementedError


class GridWriter(Writer):
    """This writes a format whose columns are fixed by its first row."""

    flat = True

    @abstractmethod
    def header(self, first: Table) -> bytes:
        """Return the header, with the columns of the `first` batch and then the new fields."""

    def begin(self, rows: Rows) -> bytes:
        if "keys" in self.state or not (table := rows.table()).header:
            return b""
        self.state["keys"] = table.keys
        return self.header(table)

    def closing(self) -> bytes:
        return b"" if "keys" in self.state else self.header(Table([], []))

    def grid(self, rows: Rows, added: Added) -> list[list[Any]]:
        """Return the cells of the `rows` in the header's order, followed by the `added` ones."""
        table = rows.table()
        cells = table.cells if table.keys == self.state.get("keys") else self._rearranged(table)
        return [[*row, *more] for row, *more in zip(cells, *added.values(), strict=True)]

    def _rearranged(self, table: Table) -> list[Sequence[Any]]:
        keys = self.state.get("keys", [])
        free = {folded(key): key for key in keys if key not in table.keys}
        place_of = {}
        for place, key in enumerate(table.keys):
            if (column := key if key in keys else free.pop(folded(key), None)) is not None:
                place_of[column] = place
            elif table.header[place] or any(row[place] for row in table.cells):
                raise InputError(
                    f'"{key}" first appears here, after the columns were written. '
                    "Write JSONL or Parquet, which take new fields"
                )
        places = [place_of.get(key) for key in keys]
        return [[None if place is None else row[place] for place in places] for row in table.cells]

    def name_of(self, column: int) -> str:
        """Return the name of a `column` of the output."""
        return [*self.state.get("keys", []), *self.examples][column]
