"""Tests reading Parquet."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reading import classes_of, pairs, scratch

from fastcbm.config import ReadSettings
from fastcbm.records.batch import Request
from fastcbm.records.labels import LabelIndex, as_number
from fastcbm.records.reader import read_source
from fastcbm.records.sources import find_sources

pytestmark = pytest.mark.usefixtures(scratch.__name__)


def test_parquet_text_stored_as_bytes():
    pq.write_table(pa.table({"text": [b"ok", b"caf\xe9"], "label": [1, 2]}), "a.parquet")
    rejects = []
    assert pairs("a.parquet", rejects) == [("ok", 1)]
    assert rejects[0][:2] == (2, "not UTF-8 text")


def test_class_numbers_in_parquet_have_their_names():
    classes = {"_type": "ClassLabel", "names": ["cat", "dog"]}
    features = {"label": classes, "tags": {"_type": "Sequence", "feature": classes}}
    facts = {"huggingface": json.dumps({"info": {"features": features}})}
    columns = {"text": ["t"] * 3, "label": [1, 0, -1], "tags": [[0, 1], [], [1]]}
    pq.write_table(pa.table(columns, metadata=facts), "a.parquet")
    labels = [label for _, label in pairs("a.parquet")]
    assert labels == ["dog", "cat", None]
    assert [tags for _, tags in pairs("a.parquet", label_field="tags")] == [
        ("cat", "dog"),
        (),
        ("dog",),
    ]
    assert LabelIndex([0, 1]).find(labels[0]) == as_number(labels[0], "t") == 1
    assert LabelIndex(["0", "1"]).find(labels[0]) == 1
    assert classes_of([*labels[:2], 0, "1"]).label_counts(np.arange(4)).tolist() == [2, 2]


@pytest.mark.parametrize("kind", ["jsonl", "csv", "parquet"])
def test_augment_keeps_the_names_of_classes(command, kind):
    features = {"label": {"_type": "ClassLabel", "names": ["cat", "dog"]}}
    facts = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table({"text": ["a b"] * 2, "label": [1, -1]}, metadata=facts), "a.parquet")
    command(f"augment a.parquet -o b.{kind}")
    assert {label for _, label in pairs(f"b.{kind}")} == {"dog", None}


def test_parquet_batches_stay_small_where_long_rows_follow_short_ones():
    pq.write_table(pa.table({"text": ["a"] * 100 + ["long " * 2000] * 3000}), "a.parquet")
    source, request = find_sources([Path("a.parquet")], ReadSettings())[0], Request(ReadSettings())
    counts = [len(batch.texts) for batch in read_source(source, request)]
    assert sum(counts) == 3100
    assert max(counts) <= 32
