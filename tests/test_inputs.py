"""Every command reads a model's fields, and notices an input that changes under it."""

import os
from pathlib import Path

import pyarrow as pa
import pytest
from files import save
from synthetic import COLOURS, keyword_texts

from fastcbm.config import ReadSettings
from fastcbm.errors import InputError
from fastcbm.jobs import BatchClassifier
from fastcbm.records import reader

LABELS = COLOURS * 20
TEXTS = keyword_texts(LABELS)
ROWS = [{"text": text, "label": label} for text, label in zip(TEXTS, LABELS, strict=True)]


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet", "a.jsonl.gz"])
@pytest.mark.parametrize("words", ["train --arch ngram -o new.fcbm", "evaluate"])
def test_a_change_during_the_reading_stops_the_command(command, monkeypatch, name, words):
    command(f"train {save('rows.jsonl', ROWS)} --arch ngram")
    save(name, ROWS)
    fill = reader._Cleaner.filled

    def shorten_and_fill(cleaner, labelled):
        os.truncate(name, 100)
        return fill(cleaner, labelled)

    monkeypatch.setattr(reader._Cleaner, "filled", shorten_and_fill)
    assert f"{name} changed during the run" in command(f"{words} {name}", 2).err
    assert not Path("new.fcbm").exists()


def test_a_file_that_changes_before_its_turn_is_noticed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = reader.read_texts([Path(save(n, ROWS)) for n in ("a.csv", "b.csv")], ReadSettings())
    assert next(texts) == TEXTS[0]
    save("b.csv", ROWS[:5])
    with pytest.raises(InputError, match=r"b\.csv changed during the run"):
        list(texts)


def test_a_batch_is_read_by_the_model_s_fields(command):
    rows = [{"body": row["text"], "label": row["label"]} for row in ROWS]
    command(f"train {save('a.jsonl', rows)} --arch ngram --text-field body")
    for columns in {"text": ["blue"] * len(TEXTS), "body": TEXTS}, {"text": TEXTS}:
        labelled = BatchClassifier("model.fcbm")(pa.table(columns))
        assert labelled["predicted_label"].to_pylist() == LABELS
