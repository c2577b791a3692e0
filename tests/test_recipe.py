"""What every default run does: folds, learning all rows, skewed classes and strange texts."""

import numpy as np
import pytest
import synthetic
from hypothesis import given
from hypothesis import strategies as st

import fastcbm
from fastcbm.branches.network.branch import NetworkBranch
from fastcbm.branches.network.frozen import with_scaled_head
from fastcbm.branches.network.loop import Loop
from fastcbm.config import ReadSettings
from fastcbm.data.split import stratified_folds
from fastcbm.evaluation.metrics import evaluate, in_batches
from fastcbm.records.reader import read_labelled
from fastcbm.training.calibration import fit_trust

WORDS = {"fruit": "plum fig", "metal": "zinc iron", "tree": "oak elm", "bird": "wren owl"}


def ngram(**settings):
    return fastcbm.Classifier(arch="ngram", **settings)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(1, 12)), min_size=1, max_size=60))
def test_folds_hold_each_text_out_once_with_its_copies(rows):
    strata = np.array([stratum for stratum, _ in rows])
    digests = np.array([100 * stratum + text for stratum, text in rows], np.uint64)
    folds = stratified_folds(strata, digests, np.random.default_rng(0))
    for train, valid in folds:
        assert sorted([*train, *valid]) == list(range(len(rows)))
        assert not set(digests[train]) & set(digests[valid])
        assert set(strata[train]) == set(strata)
    splittable = [len(set(digests[strata == stratum])) > 1 for stratum in strata]
    assert (
        sorted(row for fold in folds for row in fold.valid) == np.flatnonzero(splittable).tolist()
    )


def test_every_labelled_row_is_learnt_in_the_end():
    texts = [word for words in WORDS.values() for word in words.split()]
    labels = np.repeat(list(WORDS), 2).tolist()
    model = ngram().fit(texts, labels)
    assert model.predict(texts).tolist() == labels
    assert (model.model.training.train_texts, model.model.training.folds) == (8, 2)


def test_a_network_learns_the_held_out_rows_too(tiny):
    # Each word is in two texts, so that it is in the vocabulary, and each pair is a class's only.
    texts = [f"{word} {word}s" for words in WORDS.values() for word in words.split()] * 2
    texts = [text + " ." * (place > 7) for place, text in enumerate(texts)]
    labels = np.repeat(list(WORDS), 2).tolist() * 2
    settings = tiny | {"epochs": 40, "batch_size": 2, "arch": "cbm"}
    model = fastcbm.Classifier(**settings).fit(texts, labels)
    assert model.model.training.train_texts == 16
    assert model.score(texts, labels) == 1


@pytest.mark.parametrize("task", ["classification", "multi-label", "regression"])
def test_learning_the_held_out_rows_keeps_the_calibration(tiny, monkeypatch, task):
    said = synthetic.COLOURS * 900
    targets = {"multi-label": [*zip(said)], "regression": [1e3 + len(word) for word in said]}
    texts, new = (synthetic.keyword_texts(said, seed) for seed in (0, 1))

    def scores():
        classifier = fastcbm.Classifier(**tiny | {"epochs": 1}, arch="cbm", task=task)
        return classifier.fit(texts, targets.get(task, said)).engine.score(new).logits

    def surer_and_shifted(loop):
        weights = with_scaled_head(result(loop), 1 if loop._judge else 1.5)
        return weights | {"output_bias": weights["output_bias"] + (not loop._judge)}

    result, expected = Loop.result, scores()
    monkeypatch.setattr(Loop, "result", surer_and_shifted)
    np.testing.assert_allclose(scores(), expected, atol=0.05 * expected.std())


def test_rows_given_for_validation_stay_out():
    labels = synthetic.COLOURS * 20
    texts = synthetic.keyword_texts(labels)
    model = ngram().fit(texts, labels, valid=(["zebra stripes", "a red one"], ["blue", "red"]))
    assert model.engine.scorers["ngram"].score(["zebra stripes"]).familiarity[0] == 0
    assert model.model.training.train_texts == 60


def test_the_interval_narrows_with_the_rows():
    def width(count):
        labels = synthetic.COLOURS * count
        noisy = np.random.default_rng(0).permutation(labels[: count * 3 // 2]).tolist()
        record = (
            ngram()
            .fit(synthetic.keyword_texts(labels), noisy + labels[len(noisy) :])
            .model.training
        )
        low, high = record.valid_interval
        assert low < record.valid_score < high
        return high - low

    assert 2.5 < width(20) / width(200) < 4


def test_skewed_classes_are_not_lost_to_the_commonest(shared_data):
    rows = list(read_labelled([shared_data / "web_pages" / "train.jsonl.gz"], ReadSettings()))
    order = np.random.default_rng(0).permutation(len(rows))
    texts, labels = zip(*((rows[i][0][:20_000], rows[i][1]) for i in order), strict=True)
    model = ngram().fit(texts[400:], labels[400:])
    figures = evaluate(model.engine, in_batches(texts[:400], labels[:400])).figures
    assert figures["accuracy"] > 0.8
    assert figures["ece"] < 0.08


def test_the_summary_names_a_class_that_is_never_predicted(command, tmp_path):
    labels = ["red", "green"] * 100
    texts = synthetic.keyword_texts([*labels, *labels[:6]])
    synthetic.write(tmp_path / "in.jsonl", texts, labels + ["hopeless"] * 6)
    said = command("train in.jsonl --arch ngram").err
    assert "Never predicted" in said
    assert said.split("Never predicted")[1].split()[0] == "hopeless"


@pytest.mark.parametrize("text", ["asdf qwer", "xqzv blorp wug w1", "чайник уже остыл"])
def test_unknown_words_get_chance(text):
    labels = ["red"] * 90 + ["green"] * 10
    model = ngram().fit(synthetic.keyword_texts(labels), labels)
    assert model.predict_proba([text]).max() < 0.55
    assert model.predict_proba(["w1 red w2 w3"]).max() > 0.9


@pytest.mark.parametrize(("error", "most"), [(0, 0.003), (0.06, 0.012), (0.2, 0.04)])
def test_an_accurate_model_doubts_few_texts_of_its_own_kind(error, most):
    familiarity = (1 - np.random.default_rng(0).exponential(0.2, 5000)).clip(0.001)
    trust = fit_trust(NetworkBranch, familiarity[familiarity > 0.1], error)
    trusted = np.interp(familiarity[familiarity > 0.1], [trust.none, trust.full], [0, 1])
    assert most / 2 < 1 - trusted.mean() <= most
