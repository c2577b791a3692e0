"""Which row of a table is its header, and which columns are wanted. For CSV and xlsx alike."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mode
from typing import Any

from fastcbm.errors import InputError
from fastcbm.records import fields
from fastcbm.records.batch import Request
from fastcbm.records.json_values import as_text

SAMPLE_ROWS = 200
_NUMBER = re.compile(r"[-+]?[\d.,]+")

Row = tuple[int, Sequence[Any]]
"""Its number in the file, and its cells."""


def is_empty(cells: Sequence[Any]) -> bool:
    return all(cell is None or (isinstance(cell, str) and not cell.strip()) for cell in cells)


def usual_width(rows: Sequence[Row]) -> int:
    return mode(len(cells) for _, cells in rows)


@dataclass(frozen=True)
class Layout:
    header: list[str]
    header_number: int
    """The rows up to this one are no records."""
    columns: list[int]
    least_cells: int

    def fitted(self, cells: Sequence[Any], blank: Any) -> Sequence[Any]:
        """Spreadsheets both add empty cells to the end of a row, and leave them off."""
        width = len(self.header)
        if len(cells) < self.least_cells or not is_empty(cells[width:]):
            raise InputError(f"it has {len(cells)} cells, where the table has {width} columns")
        return [*cells[:width], *[blank] * (width - len(cells))]


def find_layout(where: str, sample: Sequence[Row], request: Request) -> Layout:
    """`sample` is the first rows that are not empty."""
    settings, (number, first) = request.settings, sample[0]
    names = list(map(as_text, first))
    if settings.header is False:
        width = usual_width(sample)
        names, number = [f"column_{place + 1}" for place in range(width)], settings.skip_rows
    found = [fields.find(name, names, where) for name, _ in request.wanted]
    if settings.header is False and len(names) == 1 and settings.text_fields == ("text",):
        found[0] = fields.Field(0)
    for (name, flag), field in zip(request.wanted, found, strict=True):
        if field is None:
            raise InputError(_explain(where, name, flag, names, sample, request))
    columns = [field.column for field in found if field]
    by_number = all(name.isdecimal() for name, _ in request.wanted)
    filled = [sum(not is_empty([cell]) for cell in cells) for _, cells in sample[:2]]
    if (
        settings.header is None
        and by_number
        and filled[0] == 1 < filled[-1]
        and not names[columns[0]].strip()
    ):
        raise InputError(_title_above(where, sample[1][0]))
    if settings.header is None and by_number and _looks_like_data(sample):
        raise InputError(
            f"The first row of {where} looks like a record ({', '.join(names)[:60]!r}). "
            "Add --no-header if it is one, or --header if it names the columns."
        )
    request.check_free(names, where)
    return Layout(names, number, columns, 1 + max(columns[: len(settings.text_fields)]))


def _explain(
    where: str, name: str, flag: str, names: list[str], sample: Sequence[Row], request: Request
) -> str:
    if request.settings.header is False:
        return f"{where} has no header, so give {flag} a column's number, from 1 to {len(names)}."
    for number, cells in sample[1:20]:
        lower = list(map(as_text, cells))
        if any(fields.folded(cell) == fields.folded(name) for cell in lower) or (
            name.isdecimal() and len(names) == 1 and fields.find(name, lower)
        ):
            return _title_above(where, number)
    advice = " If its first row is a record, add --no-header, and name columns by number."
    return fields.missing(where, "column", name, names, flag) + advice


def _title_above(where: str, header: int) -> str:
    return (
        f"{where} seems to have a title above its header, which is row {header}. "
        f"Skip it with --skip-rows {header - 1}."
    )


def _looks_like_data(sample: Sequence[Row]) -> bool:
    """A name is short, is no number, and is not among its column's values."""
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
