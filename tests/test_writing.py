"""Tests what comes out in each format."""

import datetime
import json
from decimal import Decimal
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from files import load, save
from hypothesis import given
from hypothesis import strategies as st
from synthetic import COLOURS, keyword_texts

import fastcbm
from fastcbm.config import ReadSettings, Shard
from fastcbm.errors import InputError
from fastcbm.progress import Progress
from fastcbm.records.batch import Table
from fastcbm.records.formats import writer_of
from fastcbm.records.formats.xlsx import writer as xlsx_writer
from fastcbm.records.reader import read_texts

KINDS = ["jsonl", "json", "csv", "tsv", "parquet", "xlsx"]
TEXTS = ["Where is my parcel?", 'Charged "twice",\nagain é', None]
ROWS = [{"z": "007", "text": text, "a": "NA"} for text in TEXTS]


def lines(*objects):
    Path("in.jsonl").write_text("".join(f"{line}\n" for line in objects))
    return "in.jsonl"


@pytest.mark.parametrize("target", [*KINDS, "jsonl.gz", "csv.zst"])
@pytest.mark.parametrize("source", KINDS)
def test_any_format_to_any_other(label, model_path, source, target):
    assert label(save(f"in.{source}", ROWS), f"out.{target}", batch_bytes=40).written == 3
    rows = [{key: value or None for key, value in row.items()} for row in load(f"out.{target}")]
    assert [list(row.items())[:3] for row in rows] == [list(row.items()) for row in ROWS]
    classifier = fastcbm.load(model_path)
    first, second = classifier.predict(TEXTS[:2])
    assert first == "delivery" != second
    assert [row["predicted_label"] for row in rows] == [first, second, None]
    expected = classifier.predict_proba(TEXTS[:1]).max()
    assert float(rows[0]["predicted_score"]) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("target", [*KINDS, "jsonl.gz"])
def test_no_records_give_a_valid_file(label, target):
    assert label(save("in.csv", ROWS), f"out.{target}", min_score=1).filtered == 3
    assert load(f"out.{target}") == []
    assert label(lines(), f"out.{target}").read == 0
    assert load(f"out.{target}") == []


@pytest.mark.parametrize("source", KINDS)
@pytest.mark.parametrize("target", ["csv", "parquet"])
def test_a_shard_with_no_input_still_has_the_columns(label, source, target):
    assert label(save(f"in.{source}", ROWS), f"out.{target}", shard=Shard(0, 10**6)).read == 0
    table = {"csv": pyarrow.csv.read_csv, "parquet": pq.read_table}[target](f"out.{target}")
    assert table.column_names == [*ROWS[0], "predicted_label", "predicted_score"]


def test_parquet_types_pass_through(label):
    table = pa.table(
        {
            "text": pa.array(TEXTS, pa.large_string()),
            "id": pa.array([2**64 - 1, 0, None], pa.uint64()),
            "price": pa.array([Decimal("1.10")] * 3, pa.decimal128(7, 2)),
            "at": pa.array([1, 2, 3], pa.timestamp("ns", "UTC")),
            "kind": pa.array(["a", "b", "a"]).dictionary_encode(),
            "tags": pa.array([[("k", 1)], [], None], pa.map_(pa.string(), pa.int8())),
            "blob": [b"\xff", b"", None],
        },
        metadata={"origin": "test"},
    )
    pq.write_table(table, "in.parquet")
    label("in.parquet", "out.parquet", batch_bytes=40)
    result = pq.read_table("out.parquet")
    assert result.select(table.column_names).equals(pq.read_table("in.parquet"))
    assert result.schema.metadata[b"origin"] == b"test"
    label("in.parquet", "out.jsonl")
    first = Path("out.jsonl").read_text().splitlines()[0]
    assert '"id":18446744073709551615,"price":1.10,"at":"1970-01-01 00:00:00.000000001Z"' in first


def test_numbers_keep_their_digits(label):
    source = lines(
        '{"text": "a", "id": 12345678901234567890123, "x": 1.10, "m": {"y": [2.50]}, "n": 7}'
    )
    label(source, "out.csv")
    assert list(load("out.csv")[0].values())[1:5] == [
        "12345678901234567890123",
        "1.10",
        '{"y":[2.50]}',
        "7",
    ]
    label(source, "out.xlsx")
    assert list(load("out.xlsx")[0].values())[1:5] == [
        "12345678901234567890123",
        1.1,
        '{"y":[2.50]}',
        7,
    ]


def test_a_csv_comes_back_as_its_spreadsheet_reads_it(label):
    Path("in.csv").write_bytes("text;;n;n\r\ncafé;x;1,5;2\r\n".encode("cp1252"))
    label("in.csv", "out.csv", encoding="cp1252")
    header, row = Path("out.csv").read_text().splitlines()
    assert header == "\ufefftext;;n;n;predicted_label;predicted_score"
    assert row.startswith("café;x;1,5;2;")
    label("in.csv", "out.jsonl", encoding="cp1252")
    assert list(load("out.jsonl")[0].items())[1:4] == [
        ("column_2", "x"),
        ("n", "1,5"),
        ("n_4", "2"),
    ]


def test_text_stays_text_in_a_spreadsheet(label):
    risky = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", "\t=1", " =1"]
    safe = ["-5", "+1.5e3", "-0,5", "a=b", "{=1}", "#N/A", "http://example.com", "<r>x</r>"]
    source = save("in.jsonl", [{"text": text, "=name": -5} for text in risky + safe])
    label(source, "out.csv")
    assert [row["text"] for row in load("out.csv")] == ["'" + text for text in risky] + safe
    assert load("out.csv")[0]["'=name"] == "-5"
    label(source, "out.csv", raw_cells=True)
    assert [row["text"] for row in load("out.csv")] == risky + safe
    label(source, "out.xlsx")
    cells = openpyxl.load_workbook("out.xlsx").active["A"][1:]
    assert [(cell.value, cell.data_type) for cell in cells] == [
        (text, "s") for text in risky + safe
    ]


@given(
    st.lists(st.text("'=-@5a ,;\t\"\\\n\u00a0\uff1d", max_size=5), min_size=1, max_size=6),
    st.sampled_from(["csv", "tsv"]),
)
def test_what_is_written_is_read_back_the_same(tmp_path_factory, texts, format):
    writer, path = writer_of(format)({}), tmp_path_factory.getbasetemp() / f"trip.{format}"
    rows = Table(["id", "-text"], list(enumerate(texts)))
    path.write_bytes(writer.begin(rows) + writer.encode(rows, {}))
    # In a TSV, a cell with a tab after a line break can also be read as two records.
    quote = '"' if format == "tsv" and any("\t" in x.partition("\n")[2] for x in texts) else None
    assert list(read_texts([path], ReadSettings(text_fields=("-text",), quote=quote))) == texts


def test_scores_follow_the_decimal_mark_of_the_input(label):
    for price, mark in ("3,50", ","), ("3.50", "."), ("3", "."):
        Path("in.csv").write_text(f"text;price\nWhere is my parcel?;{price}\n")
        label("in.csv", "out.csv")
        *_, kept, _, score = Path("out.csv").read_text().splitlines()[1].split(";")
        assert (kept, score[1]) == (price, mark)


def test_parquet_from_spark(label):
    times = [datetime.datetime(1, 1, 1), datetime.datetime(9999, 12, 31)]
    key = b"org.apache.spark.sql.parquet.row.metadata"
    table = pa.table({"text": TEXTS[:2], "until": times})
    with pq.ParquetWriter(
        "in.parquet", table.schema, use_deprecated_int96_timestamps=True, store_schema=False
    ) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({key: "{}"})
    label("in.parquet", "out.parquet")
    assert [row["until"] for row in load("out.parquet")] == times
    assert key not in pq.read_metadata("out.parquet").metadata


def test_parquet_nested_too_deep_is_refused(label):
    with pytest.raises(InputError, match="line 1: a field is nested too deep"):
        label(lines('{"text": "a", "tree": ' + '{"a": ' * 70 + "1" + "}" * 71), "out.parquet")


def test_a_workbook_keeps_its_dates_and_control_characters(label):
    row = {"text": "a", "at": datetime.datetime(2024, 5, 6, 7, 8), "ok": True, "n": 0.1}
    label(save("in.xlsx", [row]), "out.xlsx")
    assert list(load("out.xlsx")[0].items())[:4] == list(row.items())
    label(save("in.jsonl", [{"text": "bell\a _x0041_\r\n"}]), "out.xlsx")
    label("out.xlsx", "back.jsonl", prefix="again_")
    assert load("back.jsonl")[0]["text"] == "bell\a _x0041_\r\n"


@pytest.mark.parametrize(
    ("target", "second", "message"),
    [
        ("csv", '{"text": "b", "late": 1}', '"late" first appears'),
        ("xlsx", '{"text": "b", "late": 1}', '"late" first appears'),
        ("xlsx", json.dumps({"text": "😀" * 16_384}), '"text" has 32,768 characters'),
        ("csv", r'{"text": "\ud83d"}', '"text" has half of a character'),
        ("parquet", r'{"text": "\ud83d"}', '"text" has half of a character'),
        ("parquet", '{"text": "b", "id": "x"}', "id"),
        ("parquet", '{"text": "b", "id": 99999999999999999999}', '"id"'),
        ("parquet", '{"text": "b", "m": {}}', '"m".*no fields'),
        ("parquet", '{"text": "b", "m": [0.5, true]}', r'"m\[\]".*mixes'),
        ("parquet", '{"text": "b", "m": [0.5, 9007199254740993]}', "mixes"),
    ],
    ids=range(10),
)
def test_what_a_format_cannot_hold_is_refused_by_name(label, tmp_path, target, second, message):
    source = lines('{"text": "a", "id": 1}', second, '{"id": 3, "text": "c"}')
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        label(source, f"out.{target}", batch_bytes=25)
    assert [path.name for path in tmp_path.iterdir()] == [source]
    tally = label(source, f"out.{target}", batch_bytes=25, rejects=Path("bad.jsonl"))
    assert (tally.written, tally.rejected) == (2, 1)
    assert [row["text"] for row in load(f"out.{target}")] == ["a", "c"]
    assert json.loads(load("bad.jsonl")[0]["record"]) == json.loads(second)


def test_a_full_sheet_is_refused(label, monkeypatch):
    monkeypatch.setattr(xlsx_writer, "MOST_ROWS", 3)
    with pytest.raises(InputError, match="line 3: a sheet holds 3 rows"):
        label(save("in.jsonl", ROWS), "out.xlsx")


def test_parquet_takes_fields_and_types_that_come_late(label):
    source = lines(
        '{"text": "a", "n": 1, "m": null}', '{"text": "b", "n": 2.5, "m": "x", "late": [1]}'
    )
    label(source, "out.parquet", batch_bytes=25)
    assert [list(row.values())[:4] for row in load("out.parquet")] == [
        ["a", 1, None, None],
        ["b", 2.5, "x", [1]],
    ]


@pytest.mark.parametrize("source", KINDS)
def test_earlier_predictions_are_replaced_only_when_asked(label, source):
    save(f"in.{source}", [{"text": "a", "predicted_label": None}])
    with pytest.raises(InputError, match=r'has "predicted_label".*`prefix`.*`overwrite=True`'):
        label(f"in.{source}", "out.jsonl", overwrite=False)


def test_lines_of_text(label):
    Path("in.txt").write_text("Where is my parcel?\n\nYou charged me twice\n")
    label("in.txt", "out.txt")
    assert (
        Path("out.txt").read_text()
        == "__label__delivery Where is my parcel?\n\n__label__billing You charged me twice\n"
    )
    label("in.txt", "out.txt", keep=("billing",))
    assert Path("out.txt").read_text() == "You charged me twice\n"
    with pytest.raises(InputError, match='cannot hold "z"'):
        label(save("in.csv", ROWS), "out.txt")


def test_standard_output_follows_the_input(run, model_path):
    result = run(
        "classify", "-", "-m", model_path, "--format", "csv", stdin=b"text\nWhere is my parcel?\n"
    )
    assert result.stdout.startswith(
        b"text,predicted_label,predicted_score\r\nWhere is my parcel?,delivery,"
    )


def test_filters_pick_from_what_a_plain_run_writes(label, example):
    source = save("in.jsonl", [{"text": text} for text in [*example[0], ""]])
    label(source, "all.jsonl")
    everything = load("all.jsonl")
    least = sorted(row["predicted_score"] for row in everything if row["predicted_label"] == "bug")[
        20
    ]
    tally = label(source, "out.jsonl", keep=("bug", " billing"), min_score=least)
    wanted = [
        r
        for r in everything
        if r["predicted_label"] in ("bug", "billing") and r["predicted_score"] >= least
    ]
    assert load("out.jsonl") == wanted
    assert (tally.written, tally.read) == (len(wanted), 271)

    tally = label(source, "out.jsonl", abstain_below=least)
    unsure = [
        r | {"predicted_label": None} if (r["predicted_score"] or 1) < least else r
        for r in everything
    ]
    assert load("out.jsonl") == unsure
    assert tally.abstained == sum(row["predicted_label"] is None for row in unsure) - 1 > 0
    with pytest.raises(InputError, match=r'no label "bugs".*it has: account, billing'):
        label(source, "out.jsonl", keep=("bugs",))


@pytest.mark.parametrize("target", ["jsonl", "parquet", "csv"])
def test_more_scores(label, model_path, target):
    label(save("in.jsonl", ROWS), f"out.{target}", top_k=2, all_scores=True)
    row, _, empty = load(f"out.{target}")
    model = fastcbm.load(model_path)
    scores = dict(zip(model.classes_, model.predict_proba(TEXTS[:1])[0].tolist(), strict=True))
    if target == "csv":
        row["predicted_scores"] = {name: float(row[f"predicted_score_{name}"]) for name in scores}
        row["predicted_top_labels"] = json.loads(row["predicted_top_labels"])
    assert row["predicted_scores"] == pytest.approx(scores, abs=1e-6)
    assert row["predicted_top_labels"] == sorted(scores, key=scores.get, reverse=True)[:2]
    assert not any(value for name, value in empty.items() if name.startswith("predicted"))


def test_filters_in_the_other_tasks(label):
    lists = [["red"], ["green", "blue"], ["red", "blue"], []] * 60
    fastcbm.Classifier(arch="ngram").fit(keyword_texts(lists), lists).save("tags")
    scorer = fastcbm.Classifier(arch="ngram", task="regression")
    scorer.fit(keyword_texts(COLOURS * 60), [-10, 0, 10] * 60).save("scores")
    source = save("in.jsonl", [{"text": text} for text in ["red", "green", "blue", ""]])
    for options, kept in [
        ({"model": "tags", "keep": ("red",)}, ["red"]),
        ({"model": "scores", "min_score": -4}, ["green", "blue"]),
    ]:
        label(source, "out.parquet", **options)
        assert [row["text"] for row in load("out.parquet")] == kept
    with pytest.raises(InputError, match="regression model has no labels"):
        label(source, "out.jsonl", model="scores", top_k=2)


def test_large_categories_and_views_pass_a_filter(label):
    urls = pa.array([f"https://example.com/{n}" for n in range(3000)]).dictionary_encode()
    texts = pa.array(["", "Where is my parcel?", "You charged me twice"] * 1000, pa.string_view())
    pq.write_table(pa.table({"url": urls, "text": texts}), "in.parquet")
    drafted = []
    progress = Progress()
    progress.advanced = lambda *_: drafted.append(Path("out.parquet.partial").stat().st_size)
    label("in.parquet", "out.parquet", progress, min_score=0)
    assert drafted[-1] < 1 << 20
    result = pq.read_table("out.parquet", columns=["url", "text"])
    assert result.schema == pq.read_schema("in.parquet")
    assert result.to_pylist() == [row for row in load("in.parquet") if row["text"]]


def test_fasttext_lines_can_be_filtered(label):
    Path("in.txt").write_text("__label__a __label__b Where is my parcel?\n__label__c Refund me\n")
    label("in.txt", "out.txt", keep=("delivery",))
    assert Path("out.txt").read_text() == "__label__a __label__b Where is my parcel?\n"
