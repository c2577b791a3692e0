"""Tests fusion, calibration and the cascade."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from files import load, save
from synthetic import COLOURS, keyword_texts, write

import fastcbm
from fastcbm.branches.base import Outputs
from fastcbm.branches.fitting import HeldOut
from fastcbm.config import SIZES, RunSettings
from fastcbm.data.objective import Objective
from fastcbm.data.split import Fold, Split
from fastcbm.data.targets import Classes
from fastcbm.errors import InputError
from fastcbm.evaluation.metrics import evaluate
from fastcbm.probabilities import softmax
from fastcbm.runtime import engine as engines
from fastcbm.runtime.cut import Cut
from fastcbm.runtime.engine import Engine
from fastcbm.runtime.explanation import explained
from fastcbm.runtime.model_file import load_model, save_model
from fastcbm.runtime.scores import FIRST, MIDDLE, WHOLE
from fastcbm.runtime.stages import Stage, margins
from fastcbm.text.batch import Batch
from fastcbm.training import calibration
from fastcbm.training.middle import _ridge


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
    assert measure(path, fast=True) == (pytest.approx(1, abs=0.005), pytest.approx(0.33, abs=0.05))
    assert measure(path, network_share=0) == (pytest.approx(0.85, abs=0.03), 0)


@pytest.mark.parametrize("share", [0.1, 0.6, 1])
def test_network_share_sends_that_share(path, share):
    assert measure(path, network_share=share)[1] == pytest.approx(share, abs=0.05)


def test_the_convolutions_answer_what_they_can(path):
    result = evaluate(fastcbm.load(path, fast=True).engine, [riddles(1000, 2)])
    assert result.by_convolutions > 0.9 * result.by_network


def with_middle(model, **changes):
    middle = replace(model.cascade.middle, **changes)
    return replace(model, cascade=replace(model.cascade, middle=middle))


@pytest.fixture(scope="module")
def three_stages(path):
    """Give a model and some texts, long ones among them, of which each stage answers some."""
    model, texts = load_model(path), [*riddles(60, 3)[0], "", "жук"]
    texts += [" ".join([text] * 150) for text in texts[:12]]
    engine = Engine(model, RunSettings(fast=True))
    outputs = {"ngram": engine.scorers["ngram"].score(texts), "network": engine.middle.score(texts)}
    leads = margins(model, model.cascade.middle.blend, outputs)[engine.score(texts).stages > FIRST]
    return with_middle(model, threshold=float(np.median(leads))), texts


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_the_decision_depends_on_the_text_alone(three_stages, precision, monkeypatch, tmp_path):
    model, texts = three_stages
    whole, quick, fast = (
        Engine(model, RunSettings(precision, 2, **settings)).score(texts)
        for settings in ({}, {"network_share": 0}, {"fast": True})
    )
    assert np.bincount(fast.stages).min() > 3
    for stage, alone in (FIRST, quick), (WHOLE, whole):
        assert np.array_equal(fast.logits[fast.stages == stage], alone.logits[fast.stages == stage])
    save_model(model, tmp_path / "model.fcbm")
    single = Engine(load_model(tmp_path / "model.fcbm"), RunSettings(precision, 1, fast=True))
    assert np.array_equal(np.vstack([single.score([text]).logits for text in texts]), fast.logits)
    monkeypatch.setattr(engines, "_MIDDLE_TEXTS", 7)
    assert np.array_equal(single.on_one_thread().score(texts).logits, fast.logits)


def test_a_text_is_explained_by_the_stage_that_answered(three_stages):
    model, texts = three_stages

    def spans(model, stage, **settings):
        found = explained(Engine(model, RunSettings(**settings)), texts).spans
        return [one for one, at in zip(found, scores.stages, strict=True) if at == stage]

    scores = explained(engine := Engine(model, RunSettings(fast=True)), texts)
    assert np.array_equal(scores.logits, engine.score(texts).logits)
    assert spans(model, FIRST, fast=True) == spans(model, FIRST, network_share=0)
    assert spans(model, WHOLE, fast=True) == spans(model, WHOLE)
    assert spans(model, MIDDLE, fast=True) != spans(model, MIDDLE)
    assert all(spans(model, MIDDLE, fast=True))


def test_the_embeddings_parts_add_up_to_their_output(three_stages):
    model, texts = three_stages[0], ("x", "w1 red", "a x y")
    weight = model.cascade.middle.weight.copy()
    weight[:, : model.branches["network"].config.conv_width] = 0
    model = with_middle(model, weight=weight, bias=np.zeros(2, np.float32))
    scorer = Engine(model, RunSettings(fast=True)).middle.for_attribution()
    values, directions = scorer.score(texts).values, np.float32([[1, -1], [0, 2], [1, 0]])
    words, offsets = scorer.attribute(texts, directions, np.ones(3, bool))
    sums = np.add.reduceat(words["weight"], offsets[:-1])
    assert sums == pytest.approx((values * directions).sum(axis=1), rel=1e-3)


@pytest.mark.parametrize(
    "changes", [{"weight": np.zeros((2, 3), np.float32)}, {"threshold": "1"}, {"share": -1}]
)
def test_a_flawed_middle_stage_is_refused(path, tmp_path, changes):
    save_model(with_middle(load_model(path), **changes), tmp_path / "model.fcbm")
    with pytest.raises(InputError, match="middle"):
        load_model(tmp_path / "model.fcbm")


def test_the_head_s_errors_are_those_of_texts_left_out(monkeypatch):
    monkeypatch.setattr("fastcbm.training.middle._RIDGES", [1e-9])
    x, y = np.hsplit(np.random.default_rng(0).normal(size=(30, 7)), [5])
    x[:, 2] = 1
    weight, bias, _ = _ridge(x[1:], y[1:])
    assert _ridge(x, y)[2][0] == pytest.approx(weight @ x[0] + bias - y[0])


@pytest.fixture(scope="module")
def few():
    labels = COLOURS * 50
    return fastcbm.Classifier(size="small", epochs=1, fast=True).fit(keyword_texts(labels), labels)


def test_a_small_easy_set_needs_little_of_the_network_and_no_middle(few):
    result = evaluate(few.engine, [(keyword_texts(labels := COLOURS * 50, 1), labels)])
    assert (result.figures["accuracy"], few.model.training.folds) == (1, 5)
    assert result.by_network < 0.2 * len(labels)
    assert few.model.cascade.middle is None


def test_fast_serves_multi_label(tiny):
    def tagged(count, seed):
        texts, labels = riddles(count, seed)
        return texts, [
            (one, *["w1"] * ("w1 " in text)) for text, one in zip(texts, labels, strict=True)
        ]

    classifier = fastcbm.Classifier(**tiny).fit(*tagged(1500, 0), valid=tagged(800, 1))
    whole, fast, quick = (
        evaluate(engine, [tagged(1000, 2)])
        for engine in (classifier.engine, *map(classifier.engine.at_share, [None, 0]))
    )
    assert quick.figures["micro_f1"] + 0.05 < whole.figures["micro_f1"]
    assert fast.figures["micro_f1"] == pytest.approx(whole.figures["micro_f1"], abs=0.005)
    assert fast.by_network < 500


def rated(count, seed):
    """Each word adds a little to a text's number, and so does the riddle that it ends in."""
    texts, labels = riddles(count, seed)
    words = np.random.default_rng(seed).integers(40, size=(count, 6))
    texts = [
        " ".join([*map("v{}".format, row), text]) for row, text in zip(words, texts, strict=True)
    ]
    return texts, (1e6 + words.sum(axis=1) / 30 + 0.5 * np.equal(labels, "red")).tolist()


@pytest.fixture(scope="module")
def rater(tiny, tmp_path_factory):
    path = tmp_path_factory.mktemp("cascade") / "rater.fcbm"
    fastcbm.Classifier(**tiny, task="regression").fit(*rated(1500, 0)).save(path)
    return path


@pytest.mark.parametrize("cut", [{"keep_top": "10%"}, {"min_score": 1e6 + 3}])
def test_a_regression_s_filter_needs_the_network_only_near_its_cut(label, rater, cut):
    save("in.jsonl", [{"text": text} for text in rated(2000, 1)[0]])
    label("in.jsonl", "whole.jsonl", model=rater, **cut)
    tally = label("in.jsonl", "fast.jsonl", model=rater, fast=True, **cut)
    whole, fast = ({row["text"] for row in load(f"{name}.jsonl")} for name in ("whole", "fast"))
    assert len(whole ^ fast) <= 0.04 * len(whole)
    assert 0 < tally.by_network < 0.3 * tally.read
    assert label("in.jsonl", "all.jsonl", model=rater, fast=True).by_network > 0.8 * tally.read


def test_a_regression_keeps_the_mean_that_validation_saw(rater):
    texts, numbers = rated(2000, 1)
    assert np.mean(fastcbm.load(rater).predict(texts) - numbers) == pytest.approx(0, abs=0.03)


@pytest.mark.parametrize("if_given", [False, True])
@pytest.mark.parametrize("least", [0.3, 0.9])
def test_a_label_s_filter_keeps_what_the_whole_model_does(path, least, if_given):
    texts, cut = riddles(1000, 2)[0], Cut((0,), least, if_given)
    whole, fast = (fastcbm.load(path, fast=one).engine.score(texts, cut) for one in (False, True))
    assert np.mean(cut.passes(whole, texts) != cut.passes(fast, texts)) <= 0.01
    assert fast.by_network < 400


def test_a_record_that_is_surely_not_kept_needs_no_sure_label(few):
    logits = np.float32([[0, 3, 2.9], [2.9, 3, 0], [5, 0, 0], [0, 5, 0]])
    outputs = {"ngram": Outputs(logits, np.float32([1, 1, 1, 0]))}
    blend = replace(few.model.cascade.blend, scales={"ngram": 1}, bias=[0, 0, 0])
    sends = partial(Stage(blend, 1, few.model.cascade.intervals).sends, few.model, outputs, logits)
    assert sends(None).tolist() == [True, True, False, True]
    assert sends(Cut((0,), 0, if_given=True)).tolist() == [False, True, False, True]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_stored_model_s_cascade_takes_no_notice_of_a_filter(example, version):
    engine = fastcbm.load(
        Path(__file__).parent / f"fixtures/format-{version}.fcbm", fast=True
    ).engine
    filtered = engine.score(example[0], Cut((0,), 0.9))
    if cascade := engine.model.cascade:
        engine = engine.at_share(cascade.safe_share)
    assert np.array_equal(filtered.logits, engine.score(example[0]).logits)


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


def test_a_small_validation_set_gives_the_network_every_text(tiny):
    texts = keyword_texts(labels := COLOURS * 20)
    fast = fastcbm.Classifier(**tiny | {"epochs": 1}, fast=True).fit(texts, labels)
    assert fast.engine.score(texts).by_network == len(texts)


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
