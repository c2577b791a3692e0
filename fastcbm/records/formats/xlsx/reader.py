"""Reads the values of one sheet of an Excel workbook."""

import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, islice
from typing import IO, Any
from zipfile import ZipFile

from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import iterparse

from fastcbm.errors import InputError
from fastcbm.records.batch import Position, Records, Reject, Request, Table
from fastcbm.records.formats.layout import SAMPLE_ROWS, Layout, Row, find_layout, is_empty
from fastcbm.records.json_values import as_text
from fastcbm.records.streams import Stream

# Writers escape only special characters, so a code such as _x1080_ is a part of the text.
_ESCAPED = re.compile(r"_x(?![1-9]\d{3})([0-9A-Fa-f]{4})_")
_STRICT = re.compile(rb"(?<==[\"'])http://purl\.oclc\.org/ooxml/(\w+)/")


class _WorkbookReader(ExcelReader):  # type: ignore[misc]
    def read_strings(self) -> None:
        """Keep the escapes of shared strings, some of which openpyxl would undo too early."""
        if part := self.package.find(SHARED_STRINGS):
            with self.archive.open(part.PartName[1:]) as xml:
                for _, node in iterparse(xml):
                    if node.tag == f"{{{SHEET_MAIN_NS}}}si":
                        self.shared_strings.append(Text.from_tree(node).content)
                        node.clear()


def _workbook(file: IO[bytes], data_only: bool) -> Any:
    reader = _WorkbookReader(file, read_only=True, data_only=data_only)
    with warnings.catch_warnings(action="ignore"):  # They are about styles, which are not read.
        reader.read()
    if not reader.wb.worksheets:
        raise ValueError("it has no sheet of cells")
    return reader.wb


def _transitional(file: IO[bytes], files: ExitStack) -> IO[bytes]:
    """Copy a Strict Open XML workbook into the usual namespaces, which alone openpyxl knows."""
    with ZipFile(file) as book:
        relationships = [name for name in book.namelist() if name.endswith(".rels")]
        if not any(_STRICT.search(book.read(name)) for name in relationships):
            return file
        copy = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with ZipFile(copy, "w") as usual:
            for name in book.namelist():
                with book.open(name) as old, usual.open(name, "w", force_zip64=True) as new:
                    start = old.read(1 << 20)  # A part declares its namespaces at its start.
                    new.write(_STRICT.sub(rb"http://schemas.openxmlformats.org/\1/2006/", start))
                    shutil.copyfileobj(old, new)
    return copy


def read(stream: Stream, request: Request, start: Position | None) -> Iterator[Records]:
    """Yield the records of the `stream` as the `request` says, from the position `start`."""
    with stream.as_file() as given, ExitStack() as files:
        try:
            file = _transitional(given, files)
            values, formulas = _workbook(file, data_only=True), _workbook(file, data_only=False)
            if found := _choose_sheet(stream.source.name, values, formulas, request):
                yield from _batches(stream, *found, request, start.number if start else 0)
        except InputError:
            raise
        except Exception as error:  # The errors of zipfile, XML and openpyxl share no base.
            raise InputError(
                f"{stream.source.name} is damaged, "
                f"has a password or is not an xlsx workbook ({error})."
            ) from None


def _value(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, str):
        text, codes = _ESCAPED.subn(lambda code: chr(int(code[1], 16)), value)
        # An emoji is escaped as two surrogates, which UTF-16 joins.
        if not codes:
            return text
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    if type(value) is int and len(shown := cell.number_format) > 1 and not shown.strip("0"):
        return f"{value:0{len(shown)}}"  # The sheet shows a code such as 007.
    return value


def _rows(sheet: Any, formulas: Any, skipped: int) -> Iterator[Row]:
    for view in sheet, formulas:
        view.reset_dimensions()  # Some writers state them wrongly, and rows would be lost.
    written = enumerate(formulas.iter_rows(min_row=skipped + 1, values_only=True), skipped + 1)
    for number, row in enumerate(sheet.iter_rows(min_row=skipped + 1), skipped + 1):
        cells = list(map(_value, row))
        # A formula that no spreadsheet has computed yet has only its own text.
        if any(
            hasattr(cell, "row") and cell.value is None and cell.data_type == "n" for cell in row
        ):
            texts = next(found for place, found in written if place == number)
            cells = [
                text if value is None else value for value, text in zip(cells, texts, strict=True)
            ]
        while cells and cells[-1] is None:
            cells.pop()
        if not is_empty(cells):
            yield number, cells


def _choose_sheet(
    name: str, book: Any, formulas: Any, request: Request
) -> tuple[Layout, Iterator[Row], int] | None:
    """Open the sheet that is named, or else the only one that has the wanted columns."""
    wanted, titles = request.settings.sheet, ", ".join(book.sheetnames)
    sheets = [
        s
        for s in book.worksheets
        if (s.title.casefold() == wanted.casefold() if wanted else s.sheet_state == "visible")
    ]
    if wanted and not sheets:
        raise InputError(
            f'{name} has no sheet "{wanted}" (it has: {titles}). Name one with `sheet`.'
        )
    usable, errors = {}, []
    for sheet in sheets:
        stated = sheet.max_row or 0
        rows = _rows(sheet, formulas[sheet.title], request.settings.skip_rows)
        if sample := list(islice(rows, SAMPLE_ROWS)):
            # A column may have no name, and so no cell in the first row.
            width = max(len(cells) for _, cells in sample)
            padded = [
                (number, [*cells, *[None] * (width - len(cells))]) for number, cells in sample
            ]
            where = f'{name}, sheet "{sheet.title}",' if len(sheets) > 1 else name
            try:
                layout = find_layout(where, padded, request)
                usable[sheet.title] = layout, chain(sample, rows), stated
            except InputError as error:
                errors.append(error)
    if len(usable) > 1:
        raise InputError(
            f"{name} has records on several sheets ({', '.join(usable)}). Name one with `sheet`."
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
            if number <= max(skipped, layout.header_number) or layout.repeats_header(cells):
                continue
            try:
                if layout.named < len(layout.header):
                    cells = layout.rejoined(cells, ",", None)
                if len(cells) > len(layout.header) and not is_empty(cells[len(layout.header) :]):
                    raise InputError(
                        f"it has a value past the table's {len(layout.header)} columns. "
                        "Give that column a name"
                    )
                table.cells.append(layout.fitted([*cells, *[None] * layout.least_cells], None))
                numbers.append(number)
            except InputError as error:
                rejects.append(Reject(number, str(error), as_text(cells)))
            size += 32 + sum(len(cell) for cell in cells if isinstance(cell, str))
            if size >= request.batch_bytes:
                ended = False
                break
        values = layout.values(table.cells)
        done = 1 if ended else number / max(stated_rows, 2 * number if stated_rows < number else 0)
        end = Position(0, number)
        yield Records(stream.source, table, numbers, values, end, done, rejects, "row")
