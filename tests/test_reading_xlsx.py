"""Tests reading workbooks."""

import zipfile

import openpyxl
import pytest
import xlsxwriter
from reading import pairs, scratch, texts

from fastcbm.errors import InputError

pytestmark = pytest.mark.usefixtures(scratch.__name__)


def test_a_workbook_with_several_sheets():
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    for title in "May", "June":
        sheet = book.create_sheet(title)
        for row in [], ["Text", "label"], [title, 1], [], [2024, 2]:
            sheet.append(row)
        book.save(f"{title}.xlsx")
    assert pairs("May.xlsx") == [("May", 1), ("2024", 2)]
    with pytest.raises(InputError, match=r"several sheets \(May, June\).*`sheet`"):
        pairs("June.xlsx")
    assert pairs("June.xlsx", sheet="june")[0] == ("June", 1)


def test_cells_come_as_the_sheet_shows_them():
    book = openpyxl.Workbook()
    for value in "text", "img_x1080_a.png", 7, "=A2":
        book.active.append([value])
    book.active["A3"].number_format = "000"
    book.save("a.xlsx")
    assert texts("a.xlsx") == ["img_x1080_a.png", "007", "=A2"]


def test_a_strict_workbook_and_its_escapes():
    with xlsxwriter.Workbook("draft.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["text", "a SMILE\r", "_x000D_ x005F_"])
    changes = {"SMILE": "_xD83D__xde00_"} | {
        f"http://schemas.openxmlformats.org/{part}/2006/": f"http://purl.oclc.org/ooxml/{part}/"
        for part in ("spreadsheetml", "officeDocument")
    }
    with zipfile.ZipFile("draft.xlsx") as draft, zipfile.ZipFile("a.xlsx", "w") as strict:
        for name in draft.namelist():
            xml = draft.read(name).decode()
            for old, new in changes.items():
                xml = xml.replace(old, new)
            strict.writestr(name, xml)
    assert texts("a.xlsx") == ["a 😀\r", "_x000D_ x005F_"]
