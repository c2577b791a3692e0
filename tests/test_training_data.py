"""Tests labels as people write them, the validation split, and what `train` says of the data."""

from contextlib import ExitStack
from itertools import chain

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastcbm
from fastcbm.config import Cleaning, RunSettings, TrainSettings
from fastcbm.data.corpus import Corpus
from fastcbm.data.split import are_among, stratified_split
from fastcbm.errors import InputError
from fastcbm.progress import Progress
from fastcbm.training.reading import TrainingData
from fastcbm.training.run import train


@pytest.fixture
def fit(tiny):
    def fit(labels, texts=None, **settings):
        texts = [f"text {index}" for index in range(len(labels))] if texts is None else texts
        return fastcbm.Classifier(**tiny | {"epochs": 1} | settings).fit(texts, labels)

    return fit


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["007", "NA", "Billing issue", "7"] * 2, ["007", "7", "Billing issue", "NA"]),
        (["café", " cafe\u0301\u00a0", "b ", "b"], ["b", "café"]),
        ([10, 2, 10.0, 2], [2, 10]),
        (np.array([3, 1, 3, 1]), [1, 3]),
        ([True, False] * 2, [False, True]),
        ([1, "1", "x", "x"], ["1", "x"]),
        ([True, 2] * 2, [True, 2]),
        ([1, 2.5] * 2, [1, 2.5]),
        ([2**63 + 1, -1] * 2, [-1, 2**63 + 1]),
        (["a", None, "b", float("nan"), "a", " ", "b"], ["a", "b"]),
    ],
)
def test_labels_come_back_as_typed(fit, tmp_path, labels, classes):
    fit(labels).save(tmp_path / "model.fcbm")
    loaded = fastcbm.load(tmp_path / "model.fcbm")
    assert repr(loaded.classes_.tolist()) == repr(classes)
    assert loaded.predict(["text"]).tolist()[0] in classes


@pytest.mark.parametrize(
    ("labels", "texts", "settings", "message"),
    [
        ([], None, {}, "is empty"),
        (["a", "b"], ["", None], {}, "is empty"),
        (["a", "a ", "a"], None, {}, r"same label \(a\).*at least two"),
        ([[], []], None, {}, "same label"),
        ([2.5] * 4, None, {"task": "regression"}, "same label"),
        (np.linspace(0, 1, 50), None, {}, "task=.regression"),
        ([["a", "b"], ["a"]], None, {"task": "classification"}, "task=.multi-label"),
        (["a", "b", []], None, {}, r"'text 2' has the label \[\].*task=.multi-label"),
        ([["a"], "b"], None, {}, "Others have lists"),
        ([[0, 1, 0], [1, 0, 1], [0, 0, 0]], None, {}, "rows of 0 and 1"),
        (2 * np.eye(3), None, {}, "item 0 of labels.*0 or 1"),
        (["a", "b"], None, {"batch_size": 4.0}, "whole number"),
        (["a", "b"], None, {"embeddings": 300}, "must be a string"),
        (["a", "b"], ["x"], {}, "fewer texts than labels"),
        (["a", "b"], "xy", {}, "must be a list"),
        (["a", "b"], None, {"epochs": 0}, "`epochs` must be at least 1"),
    ],
)
def test_data_that_cannot_be_learnt_is_a_clear_error(fit, labels, texts, settings, message):
    with pytest.raises(InputError, match=message):
        fit(labels, texts, **settings)


def test_an_empty_text_gets_the_class_shares(fit):
    classifier = fit(["a"] * 10 + ["b"] * 30)
    assert classifier.predict_proba(["", None, " "]) == pytest.approx(np.array([[0.25, 0.75]] * 3))
    assert classifier.predict([]).shape == (0,)
    assert classifier.predict_proba([]).shape == (0, 2)


def test_numpy_values_are_plain_ones(fit):
    classifier = fit(
        ["a", "b"] * 2, seed=np.int64(1), learning_rate=np.float32(0.01), threads=np.int8(1)
    )
    given, meant = [np.float32("nan"), np.True_, np.str_("text")], ["", "True", "text"]
    assert np.array_equal(classifier.predict_proba(given), classifier.predict_proba(meant))


def test_validation_rows_change_neither_the_task_nor_the_classes(tiny):
    classifier = fastcbm.Classifier(**tiny | {"epochs": 1})
    classifier.fit(["a", "b"], [1, 2], valid=(["c", "d", "e"], [["1"], "2", "x"]))
    assert (classifier.model.task, classifier.classes_.tolist()) == ("classification", [1, 2])
    with pytest.raises(InputError, match=r"none of the labels to be learnt \(x, y\)"):
        classifier.fit(["a", "b"], ["x", "y"], valid=(["c", "d"], [0, 1]))


def test_a_model_of_many_classes_takes_a_small_top_up(fit, tmp_path):
    fit(list(range(30)) * 2).save(tmp_path / "model.fcbm")
    topped_up = fastcbm.Classifier(init=tmp_path / "model.fcbm", epochs=1).fit(
        list("abcd"), [1, 2, 1, 2]
    )
    assert topped_up.classes_.tolist() == list(range(30))


def test_fit_warns_of_what_it_skips(fit):
    with pytest.warns(UserWarning, match="rows with no label: 1"):
        fit(["a", "b", None, "a", "b"])


def findings(tiny, examples, valid=None):
    notes = []
    progress = Progress()
    progress.note = notes.append
    train(
        TrainingData(examples, valid),
        TrainSettings(**tiny | {"epochs": 1}),
        RunSettings(),
        progress,
    )
    return "\n".join(notes)


def test_what_would_spoil_the_result_is_reported(tiny):
    clean = [(f"text {index}", "ab"[index % 2]) for index in range(20)]
    assert findings(tiny, clean) == ""
    flaws = [
        ("TEXT  0", "a"),
        ("text 1", "a"),
        (" ", "a"),
        ("x", None),
        ("y", None),
        ("z", "A."),
        ("w", "rare"),
    ]
    report = findings(tiny, clean + flaws)
    for expected in (
        "rows with no label: 2",
        "rows with no text: 1",
        "Duplicate rows: 2",
        "conflicting labels: 1, such as 'text 1'",
        'full stop stay separate classes: "A." and "a"',
        'too small to split, so trained on but not validated: "A.", "rare"',
    ):
        assert expected in report

    report = findings(tiny, clean, valid=[("Text 0", "a"), ("new", "b"), ("other", "c")])
    assert "duplicates of training rows: 1 of 2" in report
    assert "validation rows with a label that training lacks: 1" in report


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(1, 60)), min_size=1, max_size=80))
def test_the_split_never_leaks_and_never_takes_a_whole_class(rows):
    strata, digests = np.array(rows).T
    train_rows, valid_rows = stratified_split(
        strata, digests.astype(np.uint64), np.random.default_rng(0)
    )
    assert sorted([*train_rows, *valid_rows]) == list(range(len(rows)))
    assert not set(digests[train_rows]) & set(digests[valid_rows])
    assert set(strata[train_rows]) == set(strata)


def test_the_split_is_a_tenth_of_each_class():
    strata = np.repeat([0, 1, 2, 3], [500, 100, 2, 1])
    _, valid = stratified_split(
        strata, np.arange(len(strata), dtype=np.uint64), np.random.default_rng(0)
    )
    assert np.bincount(strata[valid], minlength=4).tolist() == [50, 10, 1, 0]


@given(st.lists(st.lists(st.text(st.characters(codec=None)))), st.randoms())
def test_a_corpus_gives_back_the_texts_of_any_rows(additions, random):
    with ExitStack() as files:
        corpus = Corpus(files, None, Cleaning(), 1)
        for texts in [["first"], *additions]:
            corpus.extend(texts)
        texts = ["first", *chain(*additions)]
        rows = random.sample(range(len(texts)), random.randint(1, len(texts)))
        assert [*chain(*corpus.texts(np.array(rows)))] == [texts[row] for row in sorted(rows)]


@given(*[st.lists(st.sampled_from([0, 1, 2**63, 2**64 - 2, 2**64 - 1]))] * 2)
def test_digests_are_found_among_others(digests, others):
    found = are_among(np.array(digests, np.uint64), np.array(others, np.uint64))
    assert found.tolist() == [digest in others for digest in digests]
