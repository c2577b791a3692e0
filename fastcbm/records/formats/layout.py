"""Finds the header and the wanted columns of a table, for CSV and xlsx alike."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import mode
from typing import Any

from fastcbm.errors import InputError
from fastcbm.records import fields
from fastcbm.records.batch import Request
from fastcbm.records.json_values import as_text

SAMPLE_ROWS = 200
# pandas, Spark and R's readr make up names for such columns, and save them.
_UNNAMED = re.compile(r"\s*|(Unnamed: |_c|\.\.\.)\d+")
_NUMBER = re.compile(r"[-+]?[\d.,]+")

Row = tuple[int, Sequence[Any]]
"""A row is its number in the file, and its cells."""


def is_empty(cells: Sequence[Any]) -> bool:
    """Tell whether the `cells` hold nothing but spaces."""
    return all(cell is None or (isinstance(cell, str) and not cell.strip()) for cell in cells)


def usual_width(rows: Sequence[Row]) -> int:
    """Return the most common number of cells in the `rows`."""
    return mode(len(cells) for _, cells in rows)


@dataclass(frozen=True)
class Layout:
    """A layout says where the records of a table are, and which `columns` are wanted."""

    header: list[str]
    header_number: int
    """The rows up to this one are no records."""
    columns: list[int | dict[str, int]]
    """Each wanted field has a column, or else one for the score of each label."""
    text_columns: list[int]
    named: int
    """The columns after so many have no name and are mostly empty, so a text may spill there."""

    @property
    def least_cells(self) -> int:
        """Return the number of cells that a row needs to hold its texts."""
        return 1 + max(self.text_columns, default=0)

    def values(
        self, rows: Sequence[Sequence[Any]], as_number: Callable[[Any], Any] | None = None
    ) -> list[Sequence[Any]]:
        """Return each wanted field of the `rows`. All but the texts go through `as_number`."""

        def of(column: int | dict[str, int], is_text: bool = False) -> list[Any]:
            if isinstance(column, dict):
                scores = zip(*map(of, column.values()), strict=True)
                return [dict(zip(column, row, strict=True)) for row in scores]
            cells = [row[column] for row in rows]
            return cells if is_text or not as_number else list(map(as_number, cells))

        return [of(column, at < len(self.text_columns)) for at, column in enumerate(self.columns)]

    def repeats_header(self, cells: Sequence[Any]) -> bool:
        """Tell whether a row is the header again, as in files that were joined."""
        return len(self._names) > 1 and _names_in(cells) == self._names

    def reorders_header(self, cells: Sequence[Any]) -> bool:
        """Tell whether a row is the header of a joined file that has another order of columns."""
        names = _names_in(cells)
        return names != self._names and sorted(names) == sorted(self._names)

    @cached_property
    def _names(self) -> list[str]:
        return _names_in(self.header)

    def rejoined(self, cells: Sequence[Any], delimiter: str, blank: Any) -> Sequence[Any]:
        """Return a row with its text whole, if that has spilled into columns that have no name."""
        last = self.named - 1
        if is_empty(cells[self.named :]):
            return cells
        if last not in self.text_columns:
            self.check_not_cut(cells)
            return cells
        end = max(place for place, cell in enumerate(cells) if not is_empty([cell]))
        text = delimiter.join(map(as_text, cells[last : end + 1]))
        return [*cells[:last], text, *[blank] * (len(self.header) - self.named)]

    def check_not_cut(self, cells: Sequence[Any]) -> None:
        """Refuse a row of too many cells if the cell after a text reads as the rest of it."""
        for column in self.text_columns:
            rest = as_text(cells[column + 1]) if column + 1 < len(cells) else ""
            if rest.startswith(" ") and rest.strip():
                raise InputError(
                    f"its text seems to spill into the next cell ({rest[:30]!r}). "
                    "Put a text that has commas in quotes"
                )

    def fitted(self, cells: Sequence[Any], blank: Any) -> Sequence[Any]:
        """Pad the `cells` with `blank`, or drop empty ones, until they fit the header.

        Spreadsheets both add empty cells to the end of a row, and leave them off.
        """
        width = len(self.header)
        if len(cells) < self.least_cells or not is_empty(cells[width:]):
            raise InputError(f"it has {len(cells)} cells, where the table has {width} columns")
        return [*cells[:width], *[blank] * (width - len(cells))]


def _names_in(cells: Sequence[Any]) -> list[str]:
    names = (fields.folded(as_text(cell)).strip('"') for cell in cells)
    return [name for name in names if name]


def _named_columns(names: Sequence[str], wanted: Sequence[int], rows: Sequence[Row]) -> int:
    """Count the columns up to the last that has a name, is wanted, or is filled in every row."""

    def holds_data(column: int) -> bool:
        cells = (as_text(row[column]) if column < len(row) else "" for _, row in rows)
        return bool(rows) and all(cell[:1].strip() for cell in cells)

    named = [place for place, name in enumerate(names) if not _UNNAMED.fullmatch(name)]
    count = 1 + max([0, *named, *wanted])
    while count < len(names) and holds_data(count):
        count += 1
    return count


def _score_columns(name: str, names: Sequence[str]) -> dict[str, int]:
    """Find the column of each label, where `classify` has spread the field `name` over several."""
    start = name.strip().lower().removesuffix("s") + "_"
    return {
        other.strip()[len(start) :]: place
        for place, other in enumerate(names)
        if name.strip().lower().endswith("scores") and other.strip().lower().startswith(start)
    }


def find_layout(where: str, sample: Sequence[Row], request: Request) -> Layout:
    """Find the layout for a `request` in a `sample` of the first rows that are not empty.

    Errors name the table as `where`.
    """
    settings, (number, first) = request.settings, sample[0]
    names = list(map(as_text, first))
    if settings.header is False:
        width = usual_width(sample)
        names, number = [f"column_{place + 1}" for place in range(width)], settings.skip_rows
    found = [fields.find(name, names, where) for name, _ in request.wanted]
    if settings.header is False and len(names) == 1 and settings.text_fields == ("text",):
        found[0] = fields.Field(0)
    wanted: list[int | dict[str, int]] = []
    for (name, setting), field in zip(request.wanted, found, strict=True):
        scores = _score_columns(name, names) if setting == "label_field" else {}
        if not (field or scores):
            raise fields.MissingField(
                _explain(where, name, setting, names, sample, request), setting
            )
        wanted.append(field.column if field else scores)
    columns = [field.column for field in found if field]
    by_number = bool(columns) and all(name.isdecimal() for name, _ in request.wanted)
    filled = [sum(not is_empty([cell]) for cell in cells) for _, cells in sample[:2]]
    guesses = settings.header is None and by_number
    if guesses and filled[0] == 1 < filled[-1] and not names[columns[0]].strip():
        raise InputError(_title_above(where, sample[1][0]))
    if guesses and _looks_like_data(sample):
        raise InputError(
            f"The first row of {where} looks like a record ({', '.join(names)[:60]!r}). "
            "Set `header=False` if it is one, or `header=True` if it names the columns."
        )
    request.check_free(names, where)
    texts = columns[: sum(setting == "text_fields" for _, setting in request.wanted)]
    return Layout(names, number, wanted, texts, _named_columns(names, columns, sample[1:]))


def _explain(
    where: str, name: str, setting: str, names: list[str], sample: Sequence[Row], request: Request
) -> str:
    if request.settings.header is False:
        return (
            f"{where} has no header, so give `{setting}` a column's number, from 1 to {len(names)}."
        )
    for number, cells in sample[1:20]:
        lower = list(map(as_text, cells))
        numbered = name.isdecimal() and len(names) == 1 and fields.find(name, lower)
        if numbered or fields.folded(name) in map(fields.folded, lower):
            return _title_above(where, number)
    advice = " If its first row is a record, set `header=False`, and name columns by number."
    return fields.missing(where, "column", name, names, setting) + advice


def _title_above(where: str, header: int) -> str:
    return (
        f"{where} seems to have a title above its header, which is row {header}. "
        f"Skip it with `skip_rows={header - 1}`."
    )


def _looks_like_data(sample: Sequence[Row]) -> bool:
    """Tell a record from a header, whose names are short, no numbers, and not among the values."""
    first, *rest = ([as_text(cell).strip() for cell in cells] for _, cells in sample)
    return any(
        len(name.split()) > 3
        or len(name) > 24
        or _NUMBER.fullmatch(name)
        or name[-1] in ".!?"
        or any(row[place : place + 1] == [name] for row in rest)
        for place, name in enumerate(first)
        if name
    )
