"""Tests fusion, calibration and the cascade."""

import json

import numpy as np
import pytest
from synthetic import COLOURS, keyword_texts, write

import fastcbm
from fastcbm.branches.base import Outputs
from fastcbm.branches.fitting import HeldOut
from fastcbm.config import SIZES
from fastcbm.data.objective import Objective
from fastcbm.data.split import Fold, Split
from fastcbm.data.targets import Classes
from fastcbm.evaluation.metrics import evaluate
from fastcbm.probabilities import softmax
from fastcbm.text.batch import Batch
from fastcbm.training import calibration


def riddles(count, seed):
    """Most texts name their label. In the rest only the order of two distant words tells it."""
    rng, texts, labels = np.random.default_rng(seed), [], []
    for hard, first in zip(rng.random(count) < 0.3, rng.random(count) < 0.5, strict=True):
        left, right = ("x", "y") if first else ("y", "x")
        middle = " ".join(f"w{n}" for n in rng.integers(30, size=3))
        labels.append("red" if first else "blue")
        texts.append(f"a {left} a {middle} a {right} a ." if hard else f"{middle} {labels[-1]} .")
    return texts, labels


@pytest.fixture(scope="module")
def path(tiny, tmp_path_factory):
    path = tmp_path_factory.mktemp("cascade") / "model.fcbm"
    fastcbm.Classifier(**tiny).fit(*riddles(1500, 0), valid=riddles(800, 1)).save(path)
    return path


def measure(path, **settings):
    result = evaluate(fastcbm.load(path, **settings).engine, [riddles(1000, 2)])
    return result.figures["accuracy"], result.by_network / result.records


def test_fast_sends_on_the_texts_that_need_the_network(path):
    assert measure(path) == (1, 1)
    assert measure(path, fast=True) == (pytest.approx(1, abs=0.005), pytest.approx(0.3, abs=0.05))
    assert measure(path, network_share=0) == (pytest.approx(0.85, abs=0.03), 0)


@pytest.mark.parametrize("share", [0.1, 0.6, 1])
def test_network_share_sends_that_share(path, share):
    assert measure(path, network_share=share)[1] == pytest.approx(share, abs=0.05)


def test_the_decision_depends_on_the_text_alone(path):
    texts = riddles(60, 3)[0]
    whole, quick, fast = (
        fastcbm.load(path, **settings).predict_proba(texts)
        for settings in ({}, {"network_share": 0}, {"fast": True})
    )
    as_whole, as_quick = (fast == whole).all(axis=1), (fast == quick).all(axis=1)
    assert (as_whole | as_quick).all()
    assert not as_whole.all()
    assert not as_quick.all()
    alone = fastcbm.load(path, fast=True, threads=1)
    assert (
        np.concatenate([alone.predict_proba([text]) for text in texts]).tobytes() == fast.tobytes()
    )


def test_a_text_of_unknown_words_always_goes_on(path):
    engine = fastcbm.load(path, network_share=0).engine
    texts = ["жук", "Nein. . . .", "red .", ""]
    assert [engine.score([text]).by_network for text in texts] == [1, 1, 0, 0]
    assert engine.score(texts).has_tokens.tolist() == [True, True, True, False]


def test_the_commands_give_the_share_really_sent(run, path, tmp_path):
    write(tmp_path / "in.jsonl", ["red .", "жук", "", "blue ."], ["red"] * 4)
    arguments = "in.jsonl", "-m", path, "--network-share", 0
    assert "The network took 1 of 3 texts (33.3%)" in run("classify", *arguments).stderr
    assert json.loads(run("evaluate", *arguments, "--json").stdout)["by_network"] == 1
    assert "or --network-share" in run("classify", *arguments, "--fast", status=2).stderr


def test_a_small_validation_set_gives_the_network_every_text(model_path, example):
    fast = fastcbm.load(model_path, fast=True)
    assert fast.engine.score(example[0]).by_network == len(example[0])


def test_validation_rows_that_were_trained_on_fit_nothing(tiny):
    data = riddles(600, 0)
    model = fastcbm.Classifier(**tiny | {"epochs": 1}).fit(*data, valid=data).model
    assert model.blend.scales["network"] == 0.6
    assert model.cascade.safe_share == 1


@pytest.mark.parametrize("arch", ["cbm", "ngram"])
@pytest.mark.parametrize("dial", [{"fast": True}, {"network_share": 0}])
def test_a_model_with_one_branch_answers_as_it_always_does(tiny, arch, dial):
    texts = list("abcdefgh")
    classifier = fastcbm.Classifier(**tiny | dial, arch=arch).fit(texts, [1, 2] * 4)
    chances = classifier.predict_proba(texts)
    classifier.set_params(fast=False, network_share=None)
    assert classifier.predict_proba(texts).tobytes() == chances.tobytes()


def test_the_blend_finds_the_scales_that_made_the_labels(model_path):
    rng, rows = np.random.default_rng(0), np.arange(5000)
    network, ngram = rng.normal(size=(2, len(rows), 4)).astype(np.float32)
    classes = (softmax(2 * network + 0.5 * ngram).cumsum(1) < rng.random((len(rows), 1))).sum(1)
    ones, branches = np.ones(len(rows)), fastcbm.load(model_path).model.branches
    targets = Classes("classification", list("abcd"), ones, Batch(classes, np.arange(5001)))
    fitted = [
        HeldOut(type(branches["network"]), Outputs(network, ones), are_margins=False),
        HeldOut(type(branches["ngram"]), Outputs(ngram, ones), are_margins=True),
    ]
    objective = Objective.of(targets, rows, balanced=False)
    blend = calibration.fit_blend(objective, Split(rows, [Fold(rows, rows)], rows), fitted)[0]
    assert blend.scales == pytest.approx({"network": 2, "ngram": 0.5}, rel=0.1)


@pytest.mark.parametrize("arch", ["cbm+ngram", "cbm", "ngram"])
@pytest.mark.parametrize(("as_lists", "weights"), [(False, "none"), (True, "balanced")])
def test_scores_are_calibrated_on_noisy_labels(tiny, arch, as_lists, weights):
    def noisy(count, seed):
        rng = np.random.default_rng(seed)
        said = rng.choice(COLOURS, count)
        labels = np.where(rng.random(count) < 0.3, rng.choice(COLOURS, count), said).tolist()
        return keyword_texts(said, seed), [(label,) for label in labels] if as_lists else labels

    classifier = fastcbm.Classifier(**tiny | {"epochs": 3}, arch=arch, class_weights=weights)
    classifier.fit(*noisy(1500, 0), valid=noisy(2000, 1))
    assert evaluate(classifier.engine, [noisy(4000, 2)]).figures["ece"] < 0.04


def test_train_shows_both_branches_and_takes_a_size(run, tmp_path):
    report = run("train", "--size", "small", "--embeddings", "none", "--epochs", 1).stderr
    model = fastcbm.load(tmp_path / "model.fcbm").model
    assert (model.arch, model.branches["network"].config) == ("cbm+ngram", SIZES["small"])
    (line,) = [line for line in report.splitlines() if "n-gram branch alone" in line]
    assert f"{model.training.branch_scores['ngram']:.2%}" in line


def test_init_validates_on_nothing_that_it_was_trained_on(tmp_path):
    labels = np.random.default_rng(0).choice(COLOURS, 2000)
    texts = keyword_texts([f"id{n}" for n in range(2000)])  # To be learnt by heart, or not at all.
    fastcbm.Classifier(arch="ngram").fit(texts[:1800], labels[:1800]).save(tmp_path / "old")
    record = fastcbm.Classifier(init=tmp_path / "old").fit(texts, labels).model.training
    assert record.valid_texts > 40  # Half of the new texts match by chance, and half are kept.
    assert record.valid_score < 0.45
