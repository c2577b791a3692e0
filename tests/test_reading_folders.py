"""Tests reading folders, Hive partitions and Delta tables."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from files import save
from reading import CSV, KINDS, PAIRS, ROWS, pairs, put, scratch, texts

from fastcbm.config import ReadSettings
from fastcbm.errors import InputError
from fastcbm.records.batch import Request
from fastcbm.records.reader import read_labelled, read_source
from fastcbm.records.sources import find_sources

pytestmark = pytest.mark.usefixtures(scratch.__name__)


def test_folders():
    for name, content in {"b/2": "two\nlines", "a/1.txt": "one", "a/.DS_Store": "\0"}.items():
        put(f"classes/{name}", content)
    assert pairs("classes") == [("one", "a"), ("two\nlines", "b")]
    put("corpus/z/b.csv", CSV), put("corpus/_SUCCESS", ""), put("corpus/README.md", "Hello")
    save("corpus/a.jsonl.gz", ROWS[2:])
    notes = []
    assert (
        list(
            read_labelled(
                [Path("corpus")], ReadSettings(), None, SimpleNamespace(note=notes.append)
            )
        )
        == PAIRS[2:] + PAIRS
    )
    assert notes == [f"Left out {os.path.join('corpus', 'README.md')}, of no known format."]
    with pytest.raises(InputError, match="unfinished run"):
        pairs(Path(put("corpus/c.jsonl.partial", "")).parent)


@pytest.mark.parametrize("kind", KINDS)
def test_a_hive_partition_is_a_field(kind):
    for label in "a%2Fb", "c":
        put(f"{kind}/Label={label}/_SUCCESS", "")
        save(f"{kind}/Label={label}/part-0.{kind}", [{"id": 1, "text": "hi"}])
    put(f"{kind}/_temporary/0/part-0.{kind}", "broken"), put(f"{kind}/_committed_12", "")
    assert pairs(kind) == [("hi", "a/b"), ("hi", "c")]
    assert texts(kind, text_fields=("label", "text")) == ["a/b\nhi", "c\nhi"]
    batch = next(
        read_source(find_sources([Path(kind)], ReadSettings())[0], Request(ReadSettings()))
    )
    assert json.loads(batch.rows.json_objects()[0])["Label"] == "a/b"
    put(f"more-{kind}/label=gold/_SUCCESS", ""), save(f"more-{kind}/label=gold/a.{kind}", ROWS)
    assert pairs(f"more-{kind}") == PAIRS


def test_a_delta_table_is_read_at_its_latest_version():
    def commit(version, *actions):
        put(f"delta/_delta_log/{version:020}.json", "\n".join(map(json.dumps, actions)))

    commit(0, {"add": {"path": "old.parquet"}}, {"add": {"path": "a%20b.parquet"}})
    commit(1, {"add": {"path": "new.parquet"}}, {"remove": {"path": "old.parquet"}})
    for name in "old", "a b", "new", "uncommitted":
        save(f"delta/{name}.parquet", [{"text": name}])
    assert texts("delta") == ["a b", "new"]
    Path(f"delta/_delta_log/{0:020}.json").unlink()
    with pytest.raises(InputError, match="lacks version 0"):
        texts("delta")
    added = [{"add": {"path": name}} for name in ("old.parquet", "a%20b.parquet")]
    pq.write_table(pa.Table.from_pylist(added), f"delta/_delta_log/{0:020}.checkpoint.parquet")
    assert texts("delta") == ["a b", "new"]
    commit(2, {"add": {"path": "new.parquet", "deletionVector": {"cardinality": 1}}})
    with pytest.raises(InputError, match="deletion vectors"):
        texts("delta")
