"""Tests what holds for reading every format."""

import json
from pathlib import Path
from typing import get_args

import pytest
from files import save
from hypothesis import given
from hypothesis import strategies as st
from reading import CSV, KINDS, PAIRS, ROWS, delimited, pairs, put, scratch, texts

from fastcbm.config import OutputFormat, ReadSettings, Shard
from fastcbm.errors import InputError
from fastcbm.records import streams
from fastcbm.records.batch import Request
from fastcbm.records.formats import FORMATS, reader_of, writer_of
from fastcbm.records.formats.csv import rows as csv_rows
from fastcbm.records.reader import read_source
from fastcbm.records.sources import find_sources, shard_of

pytestmark = pytest.mark.usefixtures(scratch.__name__)


def test_every_format_that_a_setting_takes_is_registered():
    assert set(FORMATS) == set(get_args(OutputFormat))
    assert all(callable(reader_of(name)) and callable(writer_of(name)) for name in FORMATS)


@pytest.mark.parametrize("packing", ["", ".gz", ".zst"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_format_gives_the_same_records(kind, packing):
    assert pairs(save(f"a.{kind}{packing}", ROWS)) == PAIRS
    assert pairs(save(f"A.{kind}{packing}".upper(), ROWS)) == PAIRS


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
            found += [text for some, _ in batches for text in some]
            for done, (_, end) in enumerate(batches, 1):
                rest = [batch.texts for batch in read_source(source, request, end)]
                assert list(filter(None, rest)) == [some for some, _ in batches[done:] if some]
    assert found == 2 * expected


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
    found = pairs(shared_data / "raw" / name, **numbered | settings)
    assert len(found) == count
    assert name != "kaggle_spam.csv" or any("FML, PO Box 5249, MK17" in text for text, _ in found)
    if numbered:
        with pytest.raises(InputError, match="header=False"):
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
    with pytest.raises(InputError, match="skip_rows=1"):
        texts(put("a.csv", "Survey,,\nid,comment,x\n1,a,b\n"), text_fields=("2",))
