"""Probabilities that were made elsewhere serve as labels."""

import json
from pathlib import Path

import files
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from synthetic import COLOURS, keyword_texts, write

import fastcbm
from fastcbm.columns import examples
from fastcbm.config import ReadSettings
from fastcbm.data.collector import TargetCollector
from fastcbm.errors import InputError
from fastcbm.records.labels import JoinedLabels, SoftLabel
from fastcbm.records.reader import read_labelled

LABELS = COLOURS * 20
TEXTS = keyword_texts(LABELS)
MATRIX = 0.1 + 0.7 * (np.array(LABELS)[:, None] == COLOURS)
SOFT = SoftLabel(("a", "b"), (0.25, 0.75))


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(name, **settings):
    return [label for _, label in read_labelled([Path(name)], ReadSettings(**settings))]


def collected(labels, task="auto", valid=()):
    collector = TargetCollector(task, [])
    for text, target in examples(["t"] * len(labels), labels):
        collector.add(target, text)
    collector.close()
    for text, target in examples(["v"] * len(valid), valid):
        collector.add(target, text)
    return collector.targets()


@pytest.mark.parametrize(
    ("name", "label"),
    [
        *((f"a.{kind}", {"a": 0.25, "b": 0.75}) for kind in ("jsonl", "json", "parquet")),
        ("a.jsonl", {"a": "25%", " b": "0.75", "c": None}),
        ("a.parquet", [{"label": "a", "score": 0.25}, {"label": "b", "score": 0.75}]),
        ("a.csv", [{"label": "a", "score": 0.25}, {"label": "b", "score": 0.75}]),
        ("a.csv", "{'a': np.float32(0.25), 'b': np.float64(0.75)}"),
        ("a.xlsx", '{"a": 0.25, "b": 0.75}'),
    ],
)
def test_one_field_holds_the_probabilities(name, label):
    assert read(files.save(name, [{"text": "t", "label": label}])) == [SOFT]


def test_maps_and_columns():
    column = pa.array([{"a": 0.25, "b": 0.75}], pa.map_(pa.string(), pa.float32()))
    pq.write_table(pa.table({"text": ["t"], "label": column}), "a.parquet")
    assert read("a.parquet") == [SOFT]
    assert list(examples(["t"], column)) == [("t", SOFT)]
    Path("a.csv").write_text("text;a;b\nt;0,25;0,750\nu;1,000;0\nv;;\n")
    assert read("a.csv", label_field=("a", "b")) == [SOFT, "a", None]


@pytest.mark.parametrize("value", ["1.5", "-0.1", "NaN", "nan", "'high'", "[0.5]", "Infinity"])
def test_a_value_that_is_no_probability_is_named(value):
    files.save("a.csv", [{"text": "t", "label": f'{{"a": 0.5, "b": {value}}}'}])
    with pytest.raises(InputError, match=r'a.csv, line 2: in "label", .*"b"'):
        read("a.csv")


@pytest.mark.parametrize("kind", ["jsonl", "json", "csv", "tsv", "xlsx", "parquet"])
def test_the_scores_that_classify_writes_are_labels(kind, label, model_path, example):
    texts = [*example[0][::30], ""]
    files.save("in.jsonl", [{"id": 1, "text": text} for text in texts])
    label("in.jsonl", f"out.{kind}", all_scores=True)
    *found, blank = read(f"out.{kind}", label_field="predicted_scores")
    teacher, targets = fastcbm.load(model_path), collected(found)
    assert (blank, targets.task) == (None, "classification")
    assert targets.labels == teacher.classes_.tolist()
    assert targets.probabilities == pytest.approx(teacher.predict_proba(texts[:-1]), abs=1e-5)


@pytest.mark.parametrize(
    ("labels", "task", "found", "wanted"),
    [
        ([{"b": 0.7, "a": 0.3}, "a"], "auto", "classification", [[0.3, 0.7], [1, 0]]),
        ([{"b": 0.3, "a": 0.1}, {"a": 0.4}], "classification", None, [[0.25, 0.75], [1, 0]]),
        (["a", {"a": 0.9, "b": 0.6}], "auto", "multi-label", [[1, 0], [0.9, 0.6]]),
        ([{"a": 0.2, "b": 0.1}, ["b"]], "auto", "multi-label", [[0.2, 0.1], [0, 1]]),
        ([{"a": 0.5, "b": 0.5}, {"a": 1, "b": 1}], "auto", "multi-label", [[0.5, 0.5], [1, 1]]),
        ([{"a": 0.7, "b": 0.3}], "multi-label", None, [[0.7, 0.3]]),
        ([2, {"1": 0.5, "2.0": 0.25, "2": 0.25}], "auto", "classification", [[0, 1], [0.5, 0.5]]),
    ],
)
def test_the_sums_decide_the_task(labels, task, found, wanted):
    targets = collected(labels, task)
    assert targets.task == (found or task)
    assert targets.probabilities == pytest.approx(np.array(wanted))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([{"a": 0.6, "b": 0.4}, {"a": 0.5, "b": 0.2}], "add up to 0.7.*`task="),
        ([{"a": 0.6, "b": 0.4}, {"a": 0.0, "b": 0.0}], r"add up to 0\. .*`task="),
        ([{"a": 0.6, "b": 0.5}], "add up to 1.1"),
        ([[0.2, 0.8], [0.6, 0.4]], "rows of probabilities"),
        (np.array([[0.2, 0.8], [0.6, np.nan]]), "item 1 of labels.*NaN"),
        (pd.DataFrame([[0.2, 0.8]], columns=["a", "a"]), "its own name"),
    ],
)
def test_what_is_ambiguous_is_an_error(labels, message):
    with pytest.raises(InputError, match=message):
        collected(labels)


def test_joined_labels_are_split_beside_soft_ones():
    collector = TargetCollector("auto", [])
    for target in JoinedLabels("b|a"), SOFT:
        collector.add(target, "t")
    collector.close()
    assert collector.targets().probabilities.tolist() == [[1, 1], [0.25, 0.75]]


def test_regression_takes_the_expected_value():
    assert collected([{"1": 0.25, "3": 0.75}, 4], "regression").numbers.tolist() == [2.5, 4]
    with pytest.raises(InputError, match=r"\{'a': 0.25, 'b': 0.75\}. Regression needs numbers"):
        collected([SOFT], "regression")


@given(
    st.lists(st.dictionaries(st.sampled_from("abcd"), st.integers(1, 9), min_size=1), min_size=1),
    st.sampled_from(["classification", "multi-label"]),
)
def test_training_and_validation_agree_on_the_likely_classes(rows, task):
    labels = [{name: tenths / 10 for name, tenths in row.items()} for row in rows]
    targets = collected(labels, task, valid=labels)
    trained, validated = np.split(targets.dense(np.arange(2 * len(rows))), 2)
    assert np.array_equal(trained, validated)
    assert len(targets.weights) == len(targets.probabilities) == 2 * len(rows)


def test_a_matrix_or_a_table_in_python():
    classifier = fastcbm.Classifier(arch="ngram").fit(TEXTS, MATRIX)
    assert classifier.predict(TEXTS).tolist() == MATRIX.argmax(axis=1).tolist()
    table = pd.DataFrame(MATRIX, columns=COLOURS)
    assert classifier.score(TEXTS, MATRIX) == classifier.score(TEXTS, table) == 1
    assert (
        classifier.fit(TEXTS, table, valid=(TEXTS[:9], table[:9])).predict(TEXTS).tolist() == LABELS
    )
    assert classifier.score(TEXTS, table.round()) == classifier.score(TEXTS, table) == 1
    several = np.column_stack([MATRIX, MATRIX[:, 0]])
    assert np.array_equal(classifier.fit(TEXTS, several).predict(TEXTS), several.round())


def test_the_commands_take_soft_labels(command):
    labels = [dict(zip(COLOURS, row, strict=True)) for row in MATRIX.tolist()]
    write(Path("a.jsonl"), TEXTS, labels)
    write(Path("b.jsonl"), keyword_texts(LABELS, seed=1), [labels[1], *labels[1:]])
    command("train a.jsonl --valid b.jsonl --arch ngram")
    assert json.loads(command("evaluate b.jsonl --json").out)["accuracy"] == 59 / 60
