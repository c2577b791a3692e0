"""CSV and TSV."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from fastcbm.errors import InputError
from fastcbm.records.batch import TOO_LONG, Position, Records, Reject, Request, Rows, Table
from fastcbm.records.csv_dialect import ONE_COLUMN, find_dialect
from fastcbm.records.csv_rows import RowReader
from fastcbm.records.json_values import as_text
from fastcbm.records.layout import Layout, find_layout
from fastcbm.records.line_batches import BYTE_ORDER_MARK
from fastcbm.records.streams import Stream
from fastcbm.records.writer import Added, GridWriter, half_a_character

_EXCEL_HINT = re.compile(rb'(?:\xef\xbb\xbf)?"?sep=(.)"?[\r\n]', re.IGNORECASE)
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r]")
_NUMBER = re.compile(r"\s*[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?%?\s*")


_WIDTH_ADVICE = "Check its quoting, and --delimiter and --quote"


def read(stream: Stream, request: Request, start: Position | None) -> Iterator[Records]:
    source, head, skipped = stream.source, stream.head(), request.settings.skip_rows
    if head is None:
        raise InputError(f"{source.name}, line 1: {TOO_LONG}.")
    if hint := _EXCEL_HINT.match(head):
        delimiter, skipped = (
            request.settings.delimiter or hint[1].decode("latin-1"),
            max(1, skipped),
        )
        request = replace(request, settings=replace(request.settings, delimiter=delimiter))
    top = Position(sum(map(len, head.splitlines(keepends=True)[:skipped])), skipped)
    usual = "\t" if source.format == "tsv" else ","
    dialect, sample = find_dialect(source.name, head, top, usual, request)
    if not sample:
        if stream.read(len(head) + 1) != head or stream.peek(1):
            raise InputError(f"{source.name} starts with too many empty rows to find its header.")
        return
    layout = find_layout(source.name, sample, request)
    delimiter = usual if dialect.delimiter == ONE_COLUMN else dialect.delimiter
    blank = Table(layout.header, [], delimiter, stream.recoded or head.startswith(BYTE_ORDER_MARK))

    stream.skip_to((start or top).offset)
    reader = RowReader(stream.chunks(request.batch_bytes, request.lenient), dialect, start or top)
    yield from _batches(stream, reader, layout, blank, request)


def _batches(
    stream: Stream, reader: RowReader, layout: Layout, blank: Table, request: Request
) -> Iterator[Records]:
    source, width = stream.source, len(layout.header)
    cells: list[Sequence[Any]] = []
    numbers: list[int] = []
    rejects: list[Reject] = []

    def batch() -> Records:
        values = [[row[column] for row in cells] for column in layout.columns]
        end = Position(reader.offset, reader.number)
        return Records(
            source, replace(blank, cells=cells), numbers, values, end, stream.done(), rejects
        )

    began = first = reader.offset
    # A quoted cell can hold anything, so a shard finds its first record by parsing all before it.
    for row in reader if began < source.stop else ():
        if began < source.start:
            first = reader.offset
        elif isinstance(row, Reject):
            rejects.append(row)
        elif row[0] > layout.header_number and _is_record(row[1], width):
            try:
                if (
                    len(row[1]) < width
                    and reader.ends_in_mid_line
                    and any(layout.header[len(row[1]) :])
                ):
                    raise InputError(f"the file ends after {len(row[1])} of its {width} cells")
                cells.append(row[1] if len(row[1]) == width else layout.fitted(row[1], ""))
                numbers.append(row[0])
            except InputError as error:
                rejects.append(Reject(row[0], f"{error}. {_WIDTH_ADVICE}", reader.record))
        if (began := reader.offset) >= source.stop:
            break
        urgent = (rejects and not request.lenient) or (stream.is_live and reader.waits)
        if urgent or began - first >= request.batch_bytes:
            yield batch()
            cells, numbers, rejects, first = [], [], [], began
    yield batch()


def _is_record(cells: Sequence[str], width: int) -> bool:
    """Not an empty row. But in a single column, `""` is how an empty text is written."""
    return bool("".join(cells).strip()) or (width == 1 and cells == [""])


def _inert(text: str) -> str:
    """So that a spreadsheet shows it, and does not run it."""
    return "'" + text if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


class CsvWriter(GridWriter):
    def delimiter(self, first: Table) -> str:
        return ";" if first.delimiter == ";" else ","

    def header(self, first: Table) -> bytes:
        self.state["delimiter"] = self.delimiter(first)
        return BYTE_ORDER_MARK * first.marked + self._lines([[*first.header, *self.examples]])

    def encode(self, rows: Rows, added: Added) -> bytes:
        return self._lines(self.grid(rows, added))

    def _lines(self, grid: list[list[Any]]) -> bytes:
        columns = [list(map(as_text, column)) for column in zip(*grid, strict=True)]
        if not self.raw_cells:
            columns = [list(map(_inert, column)) for column in columns]
        lines = io.StringIO()
        writer = csv.writer(lines, delimiter=self.state.get("delimiter", ","))
        writer.writerows(zip(*columns, strict=True))
        try:
            return lines.getvalue().encode()
        except UnicodeEncodeError as error:
            broken = error.object[error.start]
            place = next(i for i, column in enumerate(columns) if broken in "".join(column))
            raise half_a_character(self.name_of(place)) from None


class TsvWriter(CsvWriter):
    def delimiter(self, first: Table) -> str:
        return "\t"
