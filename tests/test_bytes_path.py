"""Records that never become Python objects must come out as those that do."""

import io
import json
import random
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from files import load, save
from reading import put, scratch
from synthetic import COLOURS, keyword_texts

import fastcbm
from fastcbm import _C
from fastcbm.config import ReadSettings
from fastcbm.errors import InputError
from fastcbm.jobs import batching
from fastcbm.records import added
from fastcbm.records.ahead import chained_ahead
from fastcbm.records.batch import Request, Table
from fastcbm.records.formats import writer_of
from fastcbm.records.formats.jsonl import JsonRows, extended
from fastcbm.records.formats.parquet import reader as parquet_reader
from fastcbm.records.formats.parquet import writer as parquet_writer
from fastcbm.records.formats.parquet.joining import join_files
from fastcbm.records.json_values import encode_values
from fastcbm.records.packed import PackedTexts
from fastcbm.records.reader import read_source
from fastcbm.records.sources import find_sources

pytestmark = pytest.mark.usefixtures(scratch.__name__)

KEYS = ['"text"', '"te\\u0078t"', '"meta"', '"body"', '"id"', '"é"', '""', '"new"']
PLAIN = ['"a b"', '""', '"é\\n\\u00e9\\ud83d\\ude00"', '"}\\\\"', '"\\u0000, \\"new\\": 1"', "null"]
ODD = ["1", "1.50", "-0", "1e999", "9" * 30, "true", "NaN", '"\\ud83d"', '["a", null]', "[[1]]"]
ODD += ["[" * 300 + "]" * 300, '[{"body": "a"}]']


def random_object(draw, oddness, depth=0):
    def gap():
        return draw.choice(["", "", " ", "\t "])

    def value(key):
        if key == '"meta"' and depth < 2:
            return random_object(draw, oddness, depth + 1)
        return draw.choice(ODD if draw.random() < oddness else PLAIN)

    keys = draw.choices(KEYS, [8, 1, 5, 5, 3, 1, 1, 20 * oddness], k=draw.randrange(5))
    members = (f"{gap()}{key}{gap()}:{gap()}{value(key)}{gap()}" for key in keys)
    return "{" + (",".join(members) or gap()) + "}"


def random_line(draw, oddness):
    line = bytearray(random_object(draw, oddness).encode())
    if draw.random() < oddness:
        at = draw.randrange(len(line) + 1)
        damage = b"", b"\r", b"\xff", b"\xed\xa0\x80", b"\x0c", b"\xef\xbb\xbf", b'"', b"{}", b"\0"
        line[at : at + draw.randrange(2)] = draw.choice(damage)
    return draw.choice([b"", b" "]) + line + draw.choice([b"\n", b"\n", b"\r\n", b" \n\n"])


def seen(name, request):
    """Return all that a job takes from a file, and how many batches had packed texts."""
    found, packed = [], 0
    try:
        for batch in read_source(find_sources([Path(name)], request.settings)[0], request):
            packed += isinstance(batch.texts, PackedTexts)
            rows = getattr(batch.rows, "batch", None) or list(batch.rows.json_objects())
            found.append((rows, list(batch.texts), list(batch.numbers), batch.end, batch.rejects))
    except InputError as error:
        found.append(str(error))
    return found, packed


@pytest.mark.parametrize("fields", [("text",), ("meta.body",), ("text", "meta.meta.text", "text")])
def test_json_lines_give_the_same_records_and_errors(fields):
    first = b'{"text": "", "meta": {"body": "", "meta": {"text": ""}}}\n'
    batches = packed = 0
    for seed in range(120):
        draw = random.Random(seed)
        oddness = draw.choice([0, 0.01, 0.1])
        data = first + b"".join(random_line(draw, oddness) for _ in range(40))
        put("in.jsonl", data.rstrip() if seed % 2 else data)
        old = {draw.choice(["reserved", "replaced"]): ("new",)}
        request = Request(ReadSettings(fields), lenient=seed % 3 > 0, batch_bytes=300, **old)
        found, count = seen("in.jsonl", replace(request, packed=True))
        assert (found, 0) == seen("in.jsonl", request), seed
        batches, packed = batches + len(found), packed + count
    assert 0.5 * batches < packed < batches


def test_lines_are_counted_as_python_cuts_them():
    draw = random.Random(0)
    for _ in range(500):
        data = bytes(draw.choices(b"\r\n\na", k=draw.randrange(draw.choice([5, 1000]))))
        assert _C.count_lines(data) == len(data.splitlines())


def test_large_batches_end_where_they_did_without_looking_ahead():
    draw = random.Random(0)
    rows = [{"text": "a" * draw.choice([9, 900, 90_000])} for _ in range(90)]
    request = Request(ReadSettings(), batch_bytes=300_000)
    assert seen(save("in.jsonl", rows), request) == seen(save("in.jsonl.gz", rows), request)


def test_members_are_removed_and_nothing_else_changes():
    draw = random.Random(0)
    lines = [random_object(draw, 0.3).encode() for _ in range(2000)]
    parse = json.JSONDecoder(object_pairs_hook=list, parse_constant=str).decode
    left = JsonRows(lines).without(["new", "text"]).json_objects()
    for before, after in zip(map(bytes.decode, lines), left, strict=True):
        kept = [pair for pair in parse(before) if pair[0] not in ("new", "text")]
        assert parse(after) == kept
        assert after == before or len(kept) < len(parse(before))
    longer = extended(JsonRows(lines), {"x": [1] * 2000, "y": [None] * 2000}, b"\n")
    shorter = JsonRows(longer.splitlines()).without(["x", "y"]).json_objects()
    assert [line.replace(" ", "").replace("\t", "") for line in shorter] == [
        line.decode().replace(" ", "").replace("\t", "") for line in lines
    ]


def test_numbers_are_spelled_as_python_s_writer_spells_them():
    rng = np.random.default_rng(0)
    powers = 10.0 ** np.arange(-25, 25)
    any_bits = rng.integers(1 << 63, size=20_000).view(np.float64)
    special = [0, -0.0, np.nan, np.inf, 5e-324, 0.9999999]
    numbers = np.concatenate(
        [rng.random(20_000).round(6), powers, -1.5 * powers, any_bits, special]
    )
    assert added.Numbers(numbers).as_json().to_bytes() == encode_values(numbers.tolist())
    floats = rng.integers(1 << 32, size=20_000).astype(np.uint32).view(np.float32)
    floats = np.append(floats[np.isfinite(floats)], np.float32([*rng.normal(size=5000), 0, np.inf]))
    assert _C.with_same_digits(floats).tolist() == floats.astype(str).astype(np.float64).tolist()


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_columns_are_written_as_their_values_are(format):
    rng, count = np.random.default_rng(0), 50
    offsets, present = np.append(0, rng.integers(3, size=count).cumsum()), rng.random(count) < 0.7
    names = added.Categories(["a", 'é"\n', ""])
    numbers = added.Numbers(rng.random(count))
    columns = {
        "label": added.Categorical(names, rng.integers(3, size=count)),
        "labels": added.Lists(added.Categorical(names, rng.integers(3, size=offsets[-1])), offsets),
        "scores": added.Objects({'a"': numbers, "b": numbers}),
        "score": numbers,
    }
    examples = {"label": "", "labels": [""], "scores": {'a"': 0.5, "b": 0.5}, "score": 0.5}

    def written(rows, values):
        data = writer_of(format)(examples).encode(rows, values)
        return data if format == "jsonl" else pa.ipc.open_stream(data).read_all()

    for places in np.arange(count), rng.permutation(count)[:20], np.arange(0):
        rows = Table(["id"], [[place] for place in places.tolist()])
        chosen = {name: added.where(present, one).take(places) for name, one in columns.items()}
        lists = {name: list(added.where(present, one)) for name, one in columns.items()}
        lists = {name: [values[place] for place in places] for name, values in lists.items()}
        assert written(rows, chosen) == written(rows, lists)


TEXT_TYPES = [pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary()]


@pytest.mark.parametrize("kind", [*TEXT_TYPES, pa.dictionary(pa.int32(), pa.string())], ids=str)
def test_parquet_gives_the_same_records_from_its_buffers(kind, monkeypatch):
    monkeypatch.setattr(parquet_reader, "_AHEAD_BYTES", 2000)
    draw = random.Random(0)
    texts = draw.choices([b"a b", b"", None, "é😀".encode(), b"\xff"], [40, 9, 9, 20, 1], k=600)
    column = pa.array(texts, pa.binary())
    column = column if kind in TEXT_TYPES[3:] else column.view(pa.string()).cast(kind)
    nested = pa.StructArray.from_arrays([column], ["body"], mask=pa.array(np.arange(600) % 7 == 0))
    table = pa.table({"text": column, "meta": nested})
    # Arrow cannot cut a nested view into row groups.
    pq.write_table(table, "in.parquet", row_group_size=600 if kind == pa.string_view() else 40)
    for fields in ("text",), ("meta.body", "text"):
        request = Request(ReadSettings(fields), lenient=True, batch_bytes=500)
        found, packed = seen("in.parquet", replace(request, packed=True, threads=12))
        assert (found, 0) == seen("in.parquet", request)
        assert 0 < packed < len(found)
        assert sum(len(batch[1]) + len(batch[4]) for batch in found) == 600


@pytest.mark.parametrize("columns", [1, 20])
def test_joined_row_groups_are_the_file_of_one_writer(columns):
    rng, parts = np.random.default_rng(0), []
    with pq.ParquetWriter(whole := io.BytesIO(), (schema := _table(rng, 1, columns).schema)) as one:
        for rows in 1, 3000, 20, 70_000 // columns:
            one.write_table(table := _table(rng, rows, columns))
            with pq.ParquetWriter(sink := pa.BufferOutputStream(), schema) as alone:
                alone.write_table(table)
            parts.append(sink.getvalue())
    join_files(parts, joined := io.BytesIO())
    assert joined.getvalue() == whole.getvalue()


def _table(rng, rows, columns):
    numbers = rng.integers(1 << 40, size=rows)
    more = {"text": numbers.astype(str), "flag": numbers > 1 << 39, "list": [[0.5, None]] * rows}
    return pa.table({f"n{column}": numbers for column in range(columns)} | more)


@pytest.mark.parametrize("target", ["out.jsonl.zst", "out.json", "out.csv.gz", "out.parquet"])
@pytest.mark.parametrize("source", ["in.jsonl", "in.parquet"])
def test_threads_change_no_byte(label, monkeypatch, source, target):
    monkeypatch.setattr(batching, "NGRAM_BATCH_BYTES", 3000)
    monkeypatch.setattr(parquet_writer, "ROW_GROUP_BYTES", 10_000)
    texts = keyword_texts(labels := COLOURS * 300)
    fastcbm.Classifier(arch="ngram").fit(texts[:30], labels[:30]).save("colours")
    # The first type of the field is null, so the state of a Parquet writer changes late.
    save(source, [{"text": text, "late": n > 600 or None} for n, text in enumerate(texts)])
    outputs = []
    for threads in 1, 8:
        tally = label(source, target, model="colours", threads=threads, batch_bytes=999, top_k=2)
        outputs.append((tally, Path(target).read_bytes()))
    assert outputs[0] == outputs[1]
    assert [row["predicted_label"] for row in load(target)] == labels


def test_parts_are_read_ahead_only_as_far_as_there_is_room():
    made, threads = [], threading.active_count()

    def part(name, fails=False):
        for place in range(100):
            made.append(name)
            yield name, place
        if fails:
            raise InputError("late")

    items = chained_ahead(map(part, "abcd"), threads=2, room=3)
    assert next(items) == ("a", 0)
    items.close()
    assert (set(made) <= {"a", "b"}, len(made) <= 12) == (True, True)
    assert threading.active_count() <= threads
    found = []
    with pytest.raises(InputError, match="late"):
        found.extend(chained_ahead([part("a"), part("b", fails=True), part("c")], 3, 2))
    assert found == [*part("a"), *part("b")]
