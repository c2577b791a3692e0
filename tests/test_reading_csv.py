"""Tests reading CSV and TSV as people save them."""

import csv

import openpyxl
import pytest
from files import save
from reading import CSV, PAIRS, ROWS, delimited, pairs, put, scratch, texts

from fastcbm.errors import InputError
from fastcbm.records import streams
from fastcbm.records.formats.csv import rows as csv_rows
from fastcbm.records.labels import as_number

pytestmark = pytest.mark.usefixtures(scratch.__name__)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CSV,
        "\ufeff" + delimited(";", quoting=csv.QUOTE_ALL),
        delimited("\t"),
        delimited("|"),
        delimited(",", lineterminator="\r", quoting=csv.QUOTE_ALL),
        delimited(",", lineterminator=",,\n"),
        delimited(",", lineterminator="\n,,\n \n\n"),
        "\n,,\n" + CSV.rstrip(),
        "sep=;\r\n" + delimited(";"),
        CSV.replace("id,text,label", "ID, Text ,LABEL\u00a0"),
        CSV.replace("007\n", "007,,\n"),
        CSV.replace("label\n", "label,notes\n"),
        CSV.replace(",text,", ", text, ").replace(',"', ', "').replace(",plain", ", plain"),
    ],
    ids=range(13),
)
def test_a_csv_as_people_save_it(content):
    assert pairs(put("a.csv", content)) == PAIRS


@pytest.mark.parametrize(
    ("content", "message", "settings"),
    [
        ("Tickets\n\n" + CSV, "title above.*row 3.*skip_rows=2", {"skip_rows": 2}),
        ("Tickets\n" + delimited(";"), "title above.*skip_rows=1", {"skip_rows": 1}),
        (
            CSV.partition("\n")[2],
            "`text_fields`.*header=False",
            {"header": False, "text_fields": ("2",), "label_field": "3"},
        ),
        (
            CSV.replace("text", "body"),
            r"\(it has: id, body, label\).*`text_fields`",
            {"text_fields": ("body",)},
        ),
        (CSV.replace("id", "text"), "columns 1 and 2", {"text_fields": ("2",)}),
        (CSV.encode("cp1252"), "line 2: not UTF-8.*`encoding`", {"encoding": "cp1252"}),
        (CSV.encode("utf-16"), "line 1: not UTF-8.*`encoding`", {"encoding": "utf-16"}),
        (delimited(",", quotechar="'"), "line 2: it has 4 cells.*`quote`", {"quote": "'"}),
    ],
    ids=range(8),
)
def test_an_ambiguous_csv_names_the_setting_that_reads_it(content, message, settings):
    with pytest.raises(InputError, match=message):
        pairs(put("a.csv", content))
    assert pairs("a.csv", **settings) == PAIRS


def test_a_record_is_not_taken_for_a_header():
    by_number = {"text_fields": ("2",), "label_field": "1"}
    with pytest.raises(InputError, match=r"looks like a record.*header=False"):
        pairs(put("a.csv", "ham,hi\nspam,win\nham,yo\n"), **by_number)
    assert len(pairs("a.csv", header=True, **by_number)) == 2
    assert len(pairs(put("a.csv", "v1,v2\nspam,win\nham,yo\n"), **by_number)) == 2


def test_one_column_keeps_its_commas():
    assert texts(put("a.csv", 'text\nyes, please; now\n"a,\nb"\n""\n')) == [
        "yes, please; now",
        "a,\nb",
        "",
    ]


@pytest.mark.parametrize(("before", "first"), [(0, 0), (20_000, 3)])
def test_bare_quotes_in_a_tsv_are_text(before, first):
    bare = ['"Never closed', "between", 'closed here"', '"Hi" she said', 'a 5" disk', '"'][first:]
    lines = "".join(f"ham\t{text}\n" for text in ["filler"] * before + bare)
    assert texts(put("a.tsv", "label\ttext\n" + lines))[before:] == bare


def test_a_tsv_that_reads_two_ways_is_refused():
    put("a.tsv", 'id\ttext\n1\t"Dear team,\n\n\tmy card"\n')
    with pytest.raises(InputError, match=r"line 2: .*quote=.none"):
        texts("a.tsv")
    assert texts("a.tsv", quote='"') == ["Dear team,\n\n\tmy card"]
    assert texts("a.tsv", quote="none") == ['"Dear team,', 'my card"']


def test_a_tsv_with_bare_quotes_keeps_those_around_a_text():
    assert texts(put("a.tsv", 'id\ttext\n1\t"Quoted"\n2\ta 5" disk\n')) == ['"Quoted"', 'a 5" disk']


@pytest.mark.parametrize("unnamed", ["_c2,_c3", "...3,...4"])
def test_a_text_spills_into_columns_that_a_tool_has_named(unnamed):
    name = put("a.csv", f"label,text,{unnamed}\na,Hi, you,\nb,Bye,,\n")
    assert pairs(name) == [("Hi, you", "a"), ("Bye", "b")]


def test_decimal_commas():
    def numbers(content):
        return [as_number(label, text) for text, label in pairs(put("a.csv", content))]

    assert numbers("text;label\na;3,5\nb;1.234\nc;-1.234,5\nd;1,250\n") == [
        3.5,
        1234,
        -1234.5,
        1.25,
    ]
    assert numbers("text;label\na;3.5\nb;1.234\n") == [3.5, 1.234]
    assert numbers('text,label\na,"3,5"\n') == [3.5]
    with pytest.raises(InputError, match="thousands"):
        numbers('text,label\na,"1,234"\n')


def test_a_text_that_spills_into_unnamed_columns_is_whole():
    rows = "a,plain,,\nb,one, two,three\nc,more,,\n"
    for header in "id,text,,\n", "id,text,Unnamed: 2,Unnamed: 3\n":
        assert texts(put("a.csv", header + rows)) == ["plain", "one, two,three", "more"]
    book = openpyxl.Workbook()
    for row in ["id", "text"], ["a", "plain"], ["b", "one", " two"]:
        book.active.append(row)
    book.save("a.xlsx")
    assert texts("a.xlsx") == ["plain", "one, two"]
    assert texts(put("a.csv", "text,\none,x\ntwo,y\n")) == ["one", "two"]


@pytest.mark.parametrize(
    "content",
    [
        "id,text,note\n1,a,\n2,b,\n3,one, two,\n",
        "id,text,note\n1,a,\n2,b,\n3,1,000,\n",
        "id,text,note\n1,a\n2,b\n3,one, two\n",
        "text,label,,\na,x,,\nb,x,,\none, two,x,\n",
    ],
)
def test_a_text_that_spills_into_a_named_column_is_refused(content):
    with pytest.raises(InputError, match=r"line 4: .*(spill|cells)"):
        texts(put("a.csv", content))


def test_joined_tables():
    assert pairs(put("a.csv", CSV + CSV + "\ufeff" + delimited(",", quoting=1))) == 3 * PAIRS
    assert pairs(save("a.xlsx", [*ROWS, {key: key for key in ROWS[0]}, *ROWS])) == 2 * PAIRS
    with pytest.raises(InputError, match="line 6: a second header"):
        pairs(put("a.csv", CSV + "label,id,text\nx,3,y\n"), rejects=[])


@pytest.mark.parametrize("before", [0, 30_000])
@pytest.mark.parametrize("mark", [",", "\t"])
def test_quotes_escaped_with_backslashes(mark, before):
    cells = [r'"say \"hi\", C:\\ \d"', r'"5\""', "plain", '"two\n\\"lines\\""', '"C:\\"']
    lines = [f"1{mark}{cell}\n" for cell in ["filler"] * before + cells]
    expected = ['say "hi", C:\\ \\d', '5"', "plain", 'two\n"lines"', "C:\\"]
    assert texts(put("a.csv", f"id{mark}text\n" + "".join(lines)))[before:] == expected


@pytest.mark.parametrize("cell", ["x\n{}\n7,a\n", "{}\n7,a\n"])
@pytest.mark.parametrize("filler", ["x", "8,b\n"])
def test_the_lines_of_an_oversized_cell_are_no_records(monkeypatch, cell, filler):
    for module in streams, csv_rows:
        monkeypatch.setattr(module, "MAX_RECORD_BYTES", 200_000)
    put("a.csv", f'label,text\n1,a\n2,"{cell.format(filler * 400_000)}"\n3,b\n')
    with pytest.raises(InputError, match=r"a\.csv, line 3: a quoted cell is longer"):
        pairs("a.csv", rejects=[])
