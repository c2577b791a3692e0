"""Tests reading JSON, JSON Lines and lines of text."""

import gzip
import json
import os
import threading
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from reading import PAIRS, ROWS, pairs, put, scratch, texts

import fastcbm
from fastcbm.config import ReadSettings, Shard
from fastcbm.errors import InputError
from fastcbm.records import streams
from fastcbm.records.batch import Request
from fastcbm.records.formats import json_array
from fastcbm.records.reader import read_source
from fastcbm.records.sources import find_sources, shard_of

pytestmark = pytest.mark.usefixtures(scratch.__name__)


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
        piece
        for i in range(count)
        for piece in shard_of(sources, Shard(i, count), request.settings)
    ]
    found = [
        text for piece in shards for batch in read_source(piece, request) for text in batch.texts
    ]
    assert found == [text for text, _ in lines]


def test_fasttext_lines_are_multi_label_if_any_has_several():
    content = "__label__a one\n\n__label__b __label__a two words\nthree __label__b\n"
    examples = pairs(put("a.train", content))
    assert examples == [("one", "a"), ("two words", ("b", "a")), ("three", "b")]
    for rows, task in (examples, "multi-label"), (examples[::2], "classification"):
        assert fastcbm.Classifier(arch="ngram").fit(*zip(*rows, strict=True)).model.task == task


def test_an_endless_line_is_refused(monkeypatch):
    for module in streams, json_array:
        monkeypatch.setattr(module, "MAX_RECORD_BYTES", 1 << 20)
    endless = gzip.compress(b"a" * (1 << 20)) * 100 + b"never reached"
    for name in "a.jsonl", "a.csv", "a.txt", "a.json":
        with pytest.raises(InputError, match="line 1: longer than the limit"):
            texts(put(name, gzip.compress(b'["') + endless))


def test_indented_objects_and_arrays_under_any_name():
    for name in "a.json", "a.jsonl", "a":
        assert pairs(put(name, "\n".join(json.dumps(row, indent=2) for row in ROWS))) == PAIRS
        assert pairs(put(name, json.dumps(ROWS))) == PAIRS


def test_a_pipe_may_start_without_a_text(tmp_path):
    def produce():
        with open(tmp_path / "pipe", "wb", buffering=0) as pipe:
            for line in b"\n", b'{"id": 1}\n', b'{"Text": "hi"}\n':
                pipe.write(line)
                time.sleep(0.05)

    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=produce, daemon=True).start()
    assert texts(tmp_path / "pipe") == ["", "hi"]
