"""Writes a workbook of one sheet, in which text is only ever text."""

import datetime
import json
import math
import tempfile
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

from fastcbm.errors import InputError
from fastcbm.records.batch import Rows, Table
from fastcbm.records.json_values import as_text
from fastcbm.records.writer import Added, GridWriter, lone_surrogate

MOST_ROWS, MOST_COLUMNS, MOST_CHARACTERS = 1_048_576, 16_384, 32_767
_MOST_DIGITS = 15
_TIME_FORMATS = {"datetime": "yyyy-mm-dd hh:mm:ss", "date": "yyyy-mm-dd", "time": "hh:mm:ss"}


class XlsxWriter(GridWriter):
    """This writes a workbook, from a draft that has a line of JSON for each row."""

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
        """Return a value for the draft. What a sheet would round or cannot date becomes text."""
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
            raise lone_surrogate(self.name_of(column)) from None
        if length > MOST_CHARACTERS:
            raise InputError(
                f'"{self.name_of(column)}" has {length:,} characters, and a cell of a sheet holds '
                f"{MOST_CHARACTERS:,}. Write CSV or JSONL"
            )
        return text

    def convert(self, draft: IO[bytes], file: IO[bytes], scratch: Path, threads: int) -> None:
        import xlsxwriter

        with tempfile.TemporaryDirectory(prefix=".", dir=scratch) as folder:
            options = {"constant_memory": True, "tmpdir": folder, "use_zip64": True}
            book = xlsxwriter.Workbook(file, options)
            book.set_properties({"created": datetime.datetime(2000, 1, 1)})  # Reruns then match.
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
