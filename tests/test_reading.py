"""Files as people save them."""

import csv
import gzip
import io
import json
import os
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from files import save
from hypothesis import given
from hypothesis import strategies as st

import fastcbm
from fastcbm.config import ReadSettings, Shard
from fastcbm.errors import InputError
from fastcbm.records import csv_rows, json_array, streams
from fastcbm.records.batch import Request
from fastcbm.records.reader import read_labelled, read_source, read_texts
from fastcbm.records.sources import find_sources, shard_of

PAIRS = [('Café, "late"; again', "007"), ("two\nlines", "NA"), ("plain", "Billing issue")]
ROWS = [{"id": str(n), "text": text, "label": label} for n, (text, label) in enumerate(PAIRS)]
CSV = 'id,text,label\n0,"Café, ""late""; again",007\n1,"two\nlines",NA\n2,plain,Billing issue\n'


@pytest.fixture(autouse=True, scope="module")
def scratch(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("reading"))
        yield


def put(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def pairs(name, rejects=None, **settings):
    handler = None if rejects is None else lambda records: rejects.extend(records.rejects)
    return list(read_labelled([Path(name)], ReadSettings(**settings), handler))


def texts(name, **settings):
    return list(read_texts([Path(name)], ReadSettings(**settings)))


def delimited(delimiter, **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **options).writerows([ROWS[0], *map(dict.values, ROWS)])
    return text.getvalue()


@pytest.mark.parametrize("packing", ["", ".gz", ".zst"])
@pytest.mark.parametrize("kind", ["jsonl", "json", "csv", "tsv", "parquet", "xlsx"])
def test_every_format_gives_the_same_records(kind, packing):
    assert pairs(save(f"a.{kind}{packing}", ROWS)) == PAIRS
    assert pairs(save(f"A.{kind}{packing}".upper(), ROWS)) == PAIRS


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
        ("Tickets\n\n" + CSV, "title above.*row 3.*--skip-rows 2", {"skip_rows": 2}),
        ("Tickets\n" + delimited(";"), "title above.*--skip-rows 1", {"skip_rows": 1}),
        (
            CSV.partition("\n")[2],
            "--text-field.*--no-header",
            {"header": False, "text_fields": ("2",), "label_field": "3"},
        ),
        (
            CSV.replace("text", "body"),
            r"\(it has: id, body, label\).*--text-field",
            {"text_fields": ("body",)},
        ),
        (CSV.replace("id", "text"), "columns 1 and 2", {"text_fields": ("2",)}),
        (CSV.encode("cp1252"), "line 2: not UTF-8.*--encoding", {"encoding": "cp1252"}),
        (CSV.encode("utf-16"), "line 1: not UTF-8.*--encoding", {"encoding": "utf-16"}),
        (delimited(",", quotechar="'"), "line 2: it has 4 cells.*--quote", {"quote": "'"}),
    ],
    ids=range(8),
)
def test_an_ambiguous_csv_names_the_flag_that_reads_it(content, message, settings):
    with pytest.raises(InputError, match=message):
        pairs(put("a.csv", content))
    assert pairs("a.csv", **settings) == PAIRS


def test_a_record_is_not_taken_for_a_header():
    by_number = {"text_fields": ("2",), "label_field": "1"}
    with pytest.raises(InputError, match=r"looks like a record.*--no-header"):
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
    with pytest.raises(InputError, match=r"line 2: .*--quote none"):
        texts("a.tsv")
    assert texts("a.tsv", quote='"') == ["Dear team,\n\n\tmy card"]
    assert texts("a.tsv", quote="none") == ['"Dear team,', 'my card"']


def test_a_tsv_with_bare_quotes_keeps_those_around_a_text():
    assert texts(put("a.tsv", 'id\ttext\n1\t"Quoted"\n2\ta 5" disk\n')) == ['"Quoted"', 'a 5" disk']


CELLS = st.text('ab ,;\t"\r\né', max_size=8)


@given(
    st.lists(st.tuples(CELLS, CELLS), max_size=12),
    st.sampled_from(["a.csv", "a.jsonl", "a.json", "a.csv.gz", "a.jsonl.zst"]),
    st.integers(1, 60),
    st.integers(1, 9),
)
def test_batches_shards_and_restarts_all_give_every_record_once(cells, name, size, count):
    rows = [
        {"id": n, "text": text, "more": more} for n, (text, more) in enumerate([("a", ""), *cells])
    ]
    expected, request = [row["text"] for row in rows], Request(ReadSettings(), batch_bytes=size)
    sources, found = find_sources([Path(save(name, rows))] * 2, request.settings), []
    for index in range(count):
        for source in shard_of(sources, Shard(index, count), request.settings):
            batches = [(batch.texts, batch.end) for batch in read_source(source, request)]
            found += [text for own, _ in batches for text in own]
            for done, (_, end) in enumerate(batches, 1):
                rest = [batch.texts for batch in read_source(source, request, end)]
                assert list(filter(None, rest)) == [own for own, _ in batches[done:] if own]
    assert found == 2 * expected


@given(
    st.lists(st.tuples(st.text("aé ", max_size=9), st.sampled_from(["\n", "\r\n"])), min_size=1),
    st.booleans(),
    st.integers(1, 20),
    st.integers(1, 30),
)
def test_lines_survive_any_line_ends_and_cuts(lines, old_mac, size, count):
    content = "".join(text + ("\r" if old_mac else end) for text, end in lines)
    request = Request(ReadSettings(), batch_bytes=size)
    sources = find_sources([Path(put("a.txt", content))], request.settings)
    shards = [
        own for i in range(count) for own in shard_of(sources, Shard(i, count), request.settings)
    ]
    found = [text for own in shards for batch in read_source(own, request) for text in batch.texts]
    assert found == [text for text, _ in lines]


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.parquet"])
def test_a_nested_field(name):
    save(name, [{"meta": {"body": "one", "n": 1}}, {"meta": None}, {"meta": {"body": "three"}}])
    assert texts(name, text_fields=("meta.body",)) == ["one", "", "three"]
    with pytest.raises(InputError, match=r"meta\.text.*meta\.body"):
        texts(name, text_fields=("meta.text",))


def test_the_start_decides_where_the_name_does_not():
    lines = "".join(json.dumps(row) + "\n" for row in ROWS)
    for name, content in (
        ("a.json", lines),
        ("a", lines),
        ("a.txt", delimited("\t")),
        ("a.txt", CSV),
    ):
        assert pairs(put(name, content)) == PAIRS
    assert pairs(put("a.data", CSV), format="csv") == PAIRS


def test_fasttext_lines_are_multi_label_if_any_has_several():
    content = "__label__a one\n\n__label__b __label__a two words\nthree __label__b\n"
    examples = pairs(put("a.train", content))
    assert examples == [("one", "a"), ("two words", ("b", "a")), ("three", "b")]
    for rows, task in (examples, "multi-label"), (examples[::2], "classification"):
        assert fastcbm.Classifier(arch="ngram").fit(*zip(*rows, strict=True)).model.task == task


def test_several_labels_in_a_cell():
    assert pairs(put("a.csv", "text,label\nx,\"['a', 'b']\"\ny,[]\nz,[old]")) == [
        ("x", ("a", "b")),
        ("y", ()),
        ("z", "[old]"),
    ]
    assert pairs(put("a.csv", "text,label\nx,a| b"), label_separator="|") == [("x", ("a", "b"))]


def test_folders():
    for name, content in {"b/2": "two\nlines", "a/1.txt": "one", "a/.DS_Store": "\0"}.items():
        put(f"classes/{name}", content)
    assert pairs("classes") == [("one", "a"), ("two\nlines", "b")]
    put("corpus/z/b.csv", CSV), put("corpus/_SUCCESS", ""), put("corpus/README.md", "Hello")
    save("corpus/a.jsonl.gz", ROWS[2:])
    notes = []
    assert (
        list(read_labelled([Path("corpus")], ReadSettings(), None, notes.append))
        == PAIRS[2:] + PAIRS
    )
    assert notes == [f"Left out {os.path.join('corpus', 'README.md')}, of no known format."]
    with pytest.raises(InputError, match="unfinished run"):
        pairs(Path(put("corpus/c.jsonl.partial", "")).parent)


def test_a_workbook_with_several_sheets():
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    for title in "May", "June":
        sheet = book.create_sheet(title)
        for row in [], ["Text", "label"], [title, 1], [], [2024, 2]:
            sheet.append(row)
        book.save(f"{title}.xlsx")
    assert pairs("May.xlsx") == [("May", 1), ("2024", 2)]
    with pytest.raises(InputError, match=r"several sheets \(May, June\).*--sheet"):
        pairs("June.xlsx")
    assert pairs("June.xlsx", sheet="june")[0] == ("June", 1)


@pytest.mark.parametrize(
    "name", ["a.jsonl.gz", "a.csv.gz", "a.jsonl.zst", "a.json", "a.parquet", "a.xlsx"]
)
@pytest.mark.parametrize("lost", [1, 300])
def test_a_truncated_file_is_an_error_even_with_rejects(name, lost):
    whole = Path(save(name, [{"text": f"n{n * n}", "label": n} for n in range(900)])).read_bytes()
    with pytest.raises(InputError, match=name):
        pairs(put(name, whole[: -lost - 30 * name.endswith("xlsx")]), rejects=[])


@pytest.mark.parametrize(
    ("name", "bad", "reason"),
    [
        ("a.csv", b"a,b,c", "it has 3 cells"),
        ("a.csv", b'"never closed,x', "a quoted cell"),
        ("a.csv", b'"caf\xe9\nau lait",x', "not UTF-8"),
        ("a.csv", b'"He said "no"\nsecond\nthird",x', "a quoted cell"),
        ("a.csv", b"x" * 400_000, "longer than"),
        ("a.jsonl", b'{"text": "cut', "not valid JSON"),
        ("a.jsonl", b'{"text": "a", "other": "caf\xe9"}', "not UTF-8"),
        ("a.jsonl", b'{"text": {}, "label": "x"}', "must be a string"),
        ("a.jsonl", b"x" * 400_000, "longer than"),
    ],
    ids=range(9),
)
def test_a_bad_record_stops_the_run_or_is_set_aside_alone(monkeypatch, name, bad, reason):
    for module in streams, csv_rows:
        monkeypatch.setattr(module, "MAX_RECORD_BYTES", 200_000)
    good = b"ok,x\n" if name == "a.csv" else b'{"text": "ok", "label": "x"}\n'
    put(name, (b"text,label\n" if name == "a.csv" else b"\n") + good + bad + b"\n" + 2 * good)
    with pytest.raises(InputError, match=f"{name}, line 3: .*{reason}"):
        pairs(name)
    rejects = []
    assert pairs(name, rejects) == [("ok", "x")] * 3
    assert [reject.number for reject in rejects] == [3]


def test_an_endless_line_is_refused(monkeypatch):
    for module in streams, json_array:
        monkeypatch.setattr(module, "MAX_RECORD_BYTES", 1 << 20)
    endless = gzip.compress(b"a" * (1 << 20)) * 100 + b"never reached"
    for name in "a.jsonl", "a.csv", "a.txt", "a.json":
        with pytest.raises(InputError, match="line 1: longer than the limit"):
            texts(put(name, gzip.compress(b'["') + endless))


def test_parquet_text_stored_as_bytes():
    pq.write_table(pa.table({"text": [b"ok", b"caf\xe9"], "label": [1, 2]}), "a.parquet")
    rejects = []
    assert pairs("a.parquet", rejects) == [("ok", 1)]
    assert rejects[0][:2] == (2, "not UTF-8 text")


@pytest.mark.parametrize(
    ("name", "count", "settings"),
    [
        (
            "kaggle_spam.csv",
            5572,
            {"encoding": "cp1252", "text_fields": ("v2",), "label_field": "v1"},
        ),
        ("sms.tsv", 5574, {"header": False}),
        ("ag_news_test.csv", 1500, {"header": False, "text_fields": ("2", "3")}),
        ("10kgnad_test.csv", 200, {"header": False, "quote": "'"}),
        ("cooking.stackexchange.txt", 15404, {}),
    ],
)
def test_real_files(shared_data, name, count, settings):
    numbered = {"text_fields": ("2",), "label_field": "1"} if "header" in settings else {}
    assert len(pairs(shared_data / "raw" / name, **numbered | settings)) == count
    if numbered:
        with pytest.raises(InputError, match="--no-header"):
            pairs(shared_data / "raw" / name, **numbered | settings | {"header": None})


def test_train_and_evaluate_read_them_too(run, example, tmp_path):
    save(
        tmp_path / "a.csv", [{"Body": t, "Topic": label} for t, label in zip(*example, strict=True)]
    )
    put(tmp_path / "a.csv", (tmp_path / "a.csv").read_bytes() + b"one,too,many\n")
    options = "a.csv", "--text-field", "body", "--label-field", "topic", "--rejects"
    assert "Rejected 1 record" in run("train", *options, "bad.jsonl", "--arch", "ngram").stderr
    assert json.loads((tmp_path / "bad.jsonl").read_text())["record"] == "one,too,many"
    figures = json.loads(run("evaluate", *options, "/dev/null", "--json").stdout)
    assert (figures["records"], figures["rejected"]) == (270, 1)


def test_what_was_cut_off_or_cannot_be_read_is_refused():
    for name, content, message in [
        ("a.csv", "id,text,note\n1,whole,x\n2,cut sho", "line 3: the file ends"),
        ("a.jsonl.gz", "", "cut short"),
        ("a.jsonl.bz2", "BZh", r"no \.bz2 format"),
    ]:
        with pytest.raises(InputError, match=message):
            texts(put(name, content))
    with pytest.raises(InputError, match="--skip-rows 1"):
        texts(put("a.csv", "Survey,,\nid,comment,x\n1,a,b\n"), text_fields=("2",))


def test_cells_come_as_the_sheet_shows_them():
    book = openpyxl.Workbook()
    for value in "text", "img_x1080_a.png", 7, "=A2":
        book.active.append([value])
    book.active["A3"].number_format = "000"
    book.save("a.xlsx")
    assert texts("a.xlsx") == ["img_x1080_a.png", "007", "=A2"]


def test_a_hive_partition_is_a_column():
    pq.write_to_dataset(pa.Table.from_pylist(ROWS), "hive", partition_cols=["label"])
    assert sorted(pairs("hive")) == sorted(PAIRS)
