"""What every output format does: turn batches into bytes that are only ever appended."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, ClassVar

from fastcbm.errors import InputError
from fastcbm.records.batch import Rows, Table
from fastcbm.records.fields import folded

Added = dict[str, list[Any]]
"""New fields, each with a value for every record."""


def half_a_character(name: str) -> InputError:
    return InputError(f'"{name}" has half of a character, which only JSON can hold. Write JSONL')


@dataclass
class Writer(ABC):
    examples: dict[str, Any]
    """The new fields, each with a value of its type."""
    raw_cells: bool = False
    state: dict[str, Any] = field(default_factory=dict)
    """All that a resumed run needs to know of the batches before, as JSON."""

    flat: ClassVar[bool] = False
    """Whether a cell holds one value."""
    spooled: ClassVar[bool] = False
    """Whether the bytes are a draft, of which `convert` makes the file."""

    def begin(self, rows: Rows) -> bytes:
        """Sees each batch before any of its records is left out."""
        return b""

    @abstractmethod
    def encode(self, rows: Rows, added: Added) -> bytes:
        """Raises InputError, and keeps its state, if the format cannot hold some value."""

    def closing(self) -> bytes:
        return b""

    def convert(self, draft: IO[bytes], file: IO[bytes], scratch: Path) -> None:
        raise NotImplementedError


class GridWriter(Writer):
    """A format whose columns are fixed by its first row."""

    flat = True

    @abstractmethod
    def header(self, first: Table) -> bytes: ...

    def begin(self, rows: Rows) -> bytes:
        if "keys" in self.state or not (table := rows.table()).header:
            return b""
        self.state["keys"] = table.keys
        return self.header(table)

    def closing(self) -> bytes:
        return b"" if "keys" in self.state else self.header(Table([], []))

    def grid(self, rows: Rows, added: Added) -> list[list[Any]]:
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
        return [*self.state.get("keys", []), *self.examples][column]
