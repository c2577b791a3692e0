"""Excel workbooks: the values of one sheet."""

import datetime
import json
import math
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from fastcbm.errors import InputError
from fastcbm.records.batch import Position, Records, Reject, Request, Rows, Table
from fastcbm.records.json_values import as_text
from fastcbm.records.layout import SAMPLE_ROWS, Layout, Row, find_layout, is_empty
from fastcbm.records.streams import Stream
from fastcbm.records.writer import Added, GridWriter, half_a_character

MOST_ROWS, MOST_COLUMNS, MOST_CHARACTERS = 1_048_576, 16_384, 32_767
_MOST_DIGITS = 15
_TIME_FORMATS = {"datetime": "yyyy-mm-dd hh:mm:ss", "date": "yyyy-mm-dd", "time": "hh:mm:ss"}


def read(stream: Stream, request: Request, start: Position | None) -> Iterator[Records]:
    import openpyxl

    with stream.as_file() as file:
        try:
            with warnings.catch_warnings(action="ignore"):  # Of styles, which are not read.
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            if found := _choose_sheet(stream.source.name, book, request):
                yield from _batches(stream, *found, request, start.number if start else 0)
        except InputError:
            raise
        except Exception as error:  # Of the zip, the XML or openpyxl itself: they share no base.
            raise InputError(
                f"{stream.source.name} is damaged, "
                f"has a password or is not an xlsx workbook ({error})."
            ) from None


def _rows(sheet: Any, skipped: int) -> Iterator[Row]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # Some writers state them wrongly, and rows would be lost.
    for number, cells in enumerate(
        sheet.iter_rows(min_row=skipped + 1, values_only=True), skipped + 1
    ):
        cells = [unescape(cell) if isinstance(cell, str) else cell for cell in cells]
        while cells and cells[-1] is None:
            cells.pop()
        if not is_empty(cells):
            yield number, cells


def _choose_sheet(
    name: str, book: Any, request: Request
) -> tuple[Layout, Iterator[Row], int] | None:
    """The one that is named, or else the only one that has the wanted columns."""
    wanted, titles = request.settings.sheet, ", ".join(book.sheetnames)
    sheets = [
        s
        for s in book.worksheets
        if (s.title.casefold() == wanted.casefold() if wanted else s.sheet_state == "visible")
    ]
    if wanted and not sheets:
        raise InputError(
            f'{name} has no sheet "{wanted}" (it has: {titles}). Name one with --sheet.'
        )
    usable, errors = {}, []
    for sheet in sheets:
        stated = sheet.max_row or 0
        rows = _rows(sheet, request.settings.skip_rows)
        if sample := list(islice(rows, SAMPLE_ROWS)):
            # A column may have no name, and so no cell in the first row.
            width = max(len(cells) for _, cells in sample)
            padded = [
                (number, [*cells, *[None] * (width - len(cells))]) for number, cells in sample
            ]
            where = f'{name}, sheet "{sheet.title}",' if len(sheets) > 1 else name
            try:
                usable[sheet.title] = (
                    find_layout(where, padded, request),
                    chain(sample, rows),
                    stated,
                )
            except InputError as error:
                errors.append(error)
    if len(usable) > 1:
        raise InputError(
            f"{name} has records on several sheets ({', '.join(usable)}). Name one with --sheet."
        )
    if errors and not usable:
        raise errors[0]
    return next(iter(usable.values()), None)


def _batches(
    stream: Stream,
    layout: Layout,
    rows: Iterator[Row],
    stated_rows: int,
    request: Request,
    skipped: int,
) -> Iterator[Records]:
    number, ended = 0, False
    while not ended:
        table, numbers, rejects, size, ended = Table(layout.header, []), [], [], 0, True
        for number, cells in rows:
            if number <= max(skipped, layout.header_number):
                continue
            try:
                table.cells.append(layout.fitted([*cells, *[None] * layout.least_cells], None))
                numbers.append(number)
            except InputError:
                reason = (
                    f"it has a value past the table's {len(layout.header)} columns. "
                    "Give that column a name"
                )
                rejects.append(Reject(number, reason, as_text(cells)))
            size += 32 + sum(len(cell) for cell in cells if isinstance(cell, str))
            if size >= request.batch_bytes:
                ended = False
                break
        values = [[row[column] for row in table.cells] for column in layout.columns]
        done = 1 if ended else number / max(stated_rows, 2 * number if stated_rows < number else 0)
        yield Records(
            stream.source, table, numbers, values, Position(0, number), done, rejects, "row"
        )


class XlsxWriter(GridWriter):
    """Drafts a line of JSON for each row."""

    spooled = True

    def header(self, first: Table) -> bytes:
        if len(first.header) + len(self.examples) > MOST_COLUMNS:
            raise InputError(f"a sheet holds {MOST_COLUMNS:,} columns. Write CSV")
        return self._draft([[*first.header, *self.examples]])

    def encode(self, rows: Rows, added: Added) -> bytes:
        return self._draft(self.grid(rows, added))

    def _draft(self, grid: Sequence[Sequence[Any]]) -> bytes:
        count = self.state.get("rows", 0) + len(grid)
        if count > MOST_ROWS:
            raise InputError(f"a sheet holds {MOST_ROWS:,} rows. Write CSV or Parquet")
        lines = [json.dumps([self._cell(*cell) for cell in enumerate(row)]) + "\n" for row in grid]
        self.state["rows"] = count
        return "".join(lines).encode()

    def _cell(self, column: int, value: Any) -> Any:
        """What a sheet would round or cannot date is kept as text."""
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int | float | Decimal) and _fits_a_number(value):
            return float(value)
        if (
            isinstance(value, datetime.date | datetime.time)
            and not getattr(value, "tzinfo", None)
            and getattr(value, "year", 1901) > 1900
        ):
            return [type(value).__name__, value.isoformat()]
        text = as_text(value)
        try:
            length = len(text.encode("utf-16-le")) // 2
        except UnicodeEncodeError:
            raise half_a_character(self.name_of(column)) from None
        if length > MOST_CHARACTERS:
            raise InputError(
                f'"{self.name_of(column)}" has {length:,} characters, and a cell of a sheet holds '
                f"{MOST_CHARACTERS:,}. Write CSV or JSONL"
            )
        return text

    def convert(self, draft: IO[bytes], file: IO[bytes], scratch: Path) -> None:
        import xlsxwriter

        with tempfile.TemporaryDirectory(prefix=".", dir=scratch) as folder:
            book = xlsxwriter.Workbook(
                file, {"constant_memory": True, "tmpdir": folder, "use_zip64": True}
            )
            book.set_properties({"created": datetime.datetime(2000, 1, 1)})  # So that reruns match.
            sheet = book.add_worksheet()
            sheet.freeze_panes(1, 0)
            formats = {
                kind: book.add_format({"num_format": code}) for kind, code in _TIME_FORMATS.items()
            }
            for row, cells in enumerate(map(json.loads, draft)):
                for column, cell in enumerate(cells):
                    if isinstance(cell, list):
                        moment = getattr(datetime, cell[0]).fromisoformat(cell[1])
                        sheet.write_datetime(row, column, moment, formats[cell[0]])
                    elif isinstance(cell, str) and cell.startswith("<r>") and cell.endswith("</r>"):
                        # The library would take this for its own markup.
                        sheet.write_rich_string(row, column, "<", "r", cell[2:])
                    elif cell and isinstance(cell, str):
                        sheet.write_string(row, column, cell)
                    elif cell != "":
                        sheet.write(row, column, cell)
            try:
                book.close()
            except xlsxwriter.exceptions.FileCreateError as error:
                raise error.args[0] from None


def _fits_a_number(value: int | float | Decimal) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    return abs(value) < 10**_MOST_DIGITS and Decimal(f"{value:.{_MOST_DIGITS}g}") == value
