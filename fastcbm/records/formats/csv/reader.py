"""Reads CSV and TSV."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from fastcbm.errors import InputError
from fastcbm.records.batch import TOO_LONG, Position, Records, Reject, Request, Table
from fastcbm.records.formats.csv.cells import has_decimal_commas, with_number
from fastcbm.records.formats.csv.dialect import ONE_COLUMN, find_dialect
from fastcbm.records.formats.csv.rows import EndlessCell, RowReader
from fastcbm.records.formats.layout import Layout, Row, find_layout, is_empty
from fastcbm.records.formats.line_batches import BYTE_ORDER_MARK
from fastcbm.records.streams import Stream

_EXCEL_HINT = re.compile(rb'(?:\xef\xbb\xbf)?"?sep=(.)"?[\r\n]', re.IGNORECASE)
_WIDTH_ADVICE = "Check its quoting, and `delimiter` and `quote`"


def read(stream: Stream, request: Request, start: Position | None) -> Iterator[Records]:
    """Yield the records of the `stream` as the `request` says, from the position `start`."""
    source, head, skipped = stream.source, stream.head(), request.settings.skip_rows
    if head is None:
        raise InputError(f"{source.name}, line 1: {TOO_LONG}.")
    if hint := _EXCEL_HINT.match(head):
        delimiter = request.settings.delimiter or hint[1].decode("latin-1")
        skipped = max(1, skipped)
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
    body = [row for row in sample if row[0] > layout.header_number]
    marked = stream.recoded or head.startswith(BYTE_ORDER_MARK)
    decimal_comma = has_decimal_commas((cells for _, cells in body), delimiter)
    blank = Table(layout.header, [], delimiter, marked=marked, decimal_comma=decimal_comma)

    stream.skip_to((start or top).offset)
    chunks = stream.chunks(request.batch_bytes, request.lenient, (dialect.quote or '"').encode())
    reader = RowReader(chunks, dialect, start or top)
    try:
        yield from _batches(stream, reader, _Fitter(layout, body, delimiter), blank, request)
    except (EndlessCell, _OtherHeader) as error:
        raise InputError(f"{source.name}, {error}.") from None


class _OtherHeader(Exception):
    pass


class _Fitter:
    """This fits rows to the table's `layout`. The first rows, in `sample`, show what is usual."""

    def __init__(self, layout: Layout, sample: Sequence[Row], delimiter: str) -> None:
        self.layout, self._delimiter, width = layout, delimiter, len(layout.header)
        common = Counter(len(cells) for _, cells in sample).most_common(1)
        self._usual = next((cells for cells, count in common if count > 1), width)
        filled = sum(not is_empty(cells[width - 1 : width]) for _, cells in sample)
        self._ends_empty = 2 * filled < len(sample) and layout.least_cells < width
        self.plain_width = width if layout.named == width <= self._usual else -1
        """A row of so many cells fits as it is."""

    def fitted(self, cells: Sequence[str], is_cut_off: bool) -> Sequence[str]:
        layout, width = self.layout, len(self.layout.header)
        if len(cells) < width and is_cut_off and any(layout.header[len(cells) :]):
            raise InputError(f"the file ends after {len(cells)} of its {width} cells")
        if layout.named < width:
            cells = layout.rejoined(cells, self._delimiter, "")
        try:
            fitted = layout.fitted(cells, "")
            # An unquoted comma pushes a value into a last column that is otherwise empty.
            if len(cells) > max(width, self._usual) and self._ends_empty and fitted[-1].strip():
                raise InputError(f"it has {len(cells)} cells, where other rows have {self._usual}")
        except InputError as error:
            raise InputError(f"{error}. {_WIDTH_ADVICE}") from None
        if len(cells) > self._usual:
            layout.check_not_cut(cells)
        return fitted


def _batches(
    stream: Stream, reader: RowReader, fitter: _Fitter, blank: Table, request: Request
) -> Iterator[Records]:
    source, layout, plain_width = stream.source, fitter.layout, fitter.plain_width
    # Only a row that starts with a column's name, or with nothing, needs a closer look.
    starts = {mark + name for name in layout.header for mark in ("", "\ufeff")}
    starts |= {"", *(f'\ufeff"{name}"' for name in layout.header)}
    starts |= {case(name) for name in starts for case in (str.lower, str.upper, str.title)}
    starts = {name.strip() for name in starts}
    cells: list[Sequence[Any]] = []
    numbers: list[int] = []
    rejects: list[Reject] = []

    def batch() -> Records:
        values = layout.values(cells, with_number if blank.decimal_comma else None)
        end = Position(reader.offset, reader.number)
        table = replace(blank, cells=cells)
        return Records(source, table, numbers, values, end, stream.done(), rejects)

    began = first = reader.offset
    # A quoted cell can hold anything, so a shard finds its first record by parsing all before it.
    for row in reader if began < source.stop else ():
        if began < source.start:
            first = reader.offset
        elif isinstance(row, Reject):
            rejects.append(row)
        elif row[0] > layout.header_number and (found := row[1]):
            try:
                if found[0].strip() not in starts or _is_record(row, layout):
                    if len(found) != plain_width:
                        found = fitter.fitted(found, reader.ends_in_mid_line)
                    cells.append(found)
                    numbers.append(row[0])
            except InputError as error:
                rejects.append(Reject(row[0], str(error), reader.record))
        if (began := reader.offset) >= source.stop:
            break
        urgent = (rejects and not request.lenient) or (stream.is_live and reader.waits)
        if urgent or began - first >= request.batch_bytes:
            yield batch()
            cells, numbers, rejects, first = [], [], [], began
    yield batch()


def _is_record(row: Row, layout: Layout) -> bool:
    """Tell a record from an empty row or a header. In a single column, `""` is an empty text."""
    number, cells = row
    if not "".join(cells).strip():
        return len(layout.header) == 1 and cells == [""]
    if layout.reorders_header(cells):
        raise _OtherHeader(
            f"line {number}: a second header has the columns in another order. "
            "Give the joined files one by one"
        )
    return not layout.repeats_header(cells)
