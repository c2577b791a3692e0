"""Tests what a run learns, and the settings that change it."""

import json
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score
from synthetic import COLOURS, keyword_texts, write

import fastcbm
from fastcbm.branches.epoch import Epoch
from fastcbm.branches.losses import Loss
from fastcbm.branches.network import loop, trainer
from fastcbm.branches.network.recipes import RECIPES
from fastcbm.config import NO_CLEANING, NetworkConfig
from fastcbm.data import batches, corpus, packed
from fastcbm.data.split import Fold, Split
from fastcbm.data.thresholds import tune_thresholds
from fastcbm.errors import FastcbmError, InputError
from fastcbm.nn.network import Network
from fastcbm.training.fidelity import measure_changed_labels


def test_train_with_no_arguments(run, minilm, tmp_path):
    report = run("train").stderr
    assert "Validation accuracy" in report
    assert [path.name for path in tmp_path.iterdir()] == ["model.fcbm"]
    texts = ["You charged my credit card twice.", "My parcel has not been delivered yet."]
    assert fastcbm.load(tmp_path / "model.fcbm").predict(texts).tolist() == ["billing", "delivery"]
    assert "--overwrite" in run("train", status=2).stderr


def test_a_seed_gives_one_model(example, tiny, tmp_path):
    for name, seed in enumerate([1, 1, 2]):
        before = torch.get_rng_state()
        fastcbm.Classifier(**tiny | {"epochs": 2}, seed=seed).fit(*example).save(
            tmp_path / str(name)
        )
        assert torch.equal(torch.get_rng_state(), before)
    first, again, other = ((tmp_path / name).read_bytes() for name in "012")
    assert first == again != other


def test_a_file_sorted_by_label_trains_as_well(tiny):
    labels = sorted(COLOURS * 300)
    classifier = fastcbm.Classifier(**tiny | {"epochs": 3}).fit(keyword_texts(labels), labels)
    assert (classifier.predict(keyword_texts(labels, seed=1)) == labels).mean() > 0.99


def test_training_stops_early_and_keeps_the_best_weights(example, tiny, monkeypatch):
    def fit(epochs):
        scores = iter([0.5, 0.8, 0.7, 0.8, 0.6, 0.9])
        losses = iter([0.9, 0.4, 0.3999, 0.6, 0.7, 0.1])
        monkeypatch.setattr(
            loop, "Epoch", lambda number, loss, *_: Epoch(number, loss, next(losses), next(scores))
        )
        return fastcbm.Classifier(**tiny | {"epochs": epochs}).fit(*example).model

    stopped, at_best = fit(50), fit(2)
    assert (stopped.training.best, len(stopped.training.epochs)) == (2, 5)
    for name, weight in at_best.branches["network"].weights.items():
        assert np.array_equal(stopped.branches["network"].weights[name], weight)


def test_several_passes_and_a_file_on_disk_change_nothing(example, tiny, monkeypatch):
    monkeypatch.setenv("FASTCBM_ISA", "portable")  # It trains in fp32.

    def probabilities():
        return fastcbm.Classifier(**tiny | {"epochs": 1}).fit(*example).predict_proba(example[0])

    expected = probabilities()
    monkeypatch.setattr(trainer, "PASS_TOKENS", 100)
    monkeypatch.setattr(packed, "RESIDENT_BYTES", 0)
    monkeypatch.setattr(corpus, "CHUNK_CHARACTERS", 1000)
    np.testing.assert_allclose(probabilities(), expected, atol=2e-3)


def test_a_huge_text_gives_stretches_from_all_over(monkeypatch):
    monkeypatch.setattr(batches, "MOST_TEXT_TOKENS", 4)
    texts, rng = (
        batches.Batch(np.arange(12, dtype=np.int32), np.array([0, 2, 12])),
        np.random.default_rng(0),
    )
    drawn = {tuple(batches.bounded(texts, rng).ids) for _ in range(100)}
    assert drawn == {(0, 1, *range(start, start + 4)) for start in range(2, 9)}


def test_only_the_rows_that_a_step_touches_move():
    network, embeddings = Network(NetworkConfig(), 8, 2), torch.randn(6, 8)
    stepper = trainer.Trainer(network, embeddings, RECIPES["default"], trainer.Ranks())
    for number, ids in enumerate([[0, 1, 2], [2, 4]], 1):
        before, texts = embeddings.clone(), batches.Batch(np.int32(ids), np.array([0, len(ids)]))
        stepper.step(
            number,
            1e-3,
            texts,
            lambda _: Loss(lambda logits: logits[:, 0].sum(), []),
            np.random.default_rng(0),
            with_fgm=True,
        )
        assert (embeddings != before).any(1).nonzero().ravel().tolist() == ids


def test_a_scaled_loss_that_overflows_is_tried_again_with_less():
    def weights_after_a_step(*scales):
        torch.manual_seed(0)
        network = Network(NetworkConfig(channels=16, hidden=16), 8, 2)
        recipe = replace(RECIPES["paper"], fgm_size=0.1)
        stepper = trainer.Trainer(network, torch.randn(6, 8), recipe, trainer.Ranks())
        stepper._loss_scales, texts = scales, batches.Batch(np.int32([0, 1, 2]), np.array([0, 3]))
        loss = Loss(lambda logits: logits[:, 0].sum(), [])
        stepper.step(1, 0.1, texts, lambda _: loss, np.random.default_rng(0), with_fgm=True)
        return stepper.optimiser.weights

    torch.testing.assert_close(weights_after_a_step(np.inf, 64, 1), weights_after_a_step(1))


def test_a_nan_loss_stops_with_advice(example, tiny, monkeypatch):
    monkeypatch.setattr(loop, "task_loss", lambda *_: Loss(lambda x: x.sum() * np.nan, []))
    with pytest.raises(FastcbmError, match=r"nothing was saved.*`learning_rate`"):
        fastcbm.Classifier(**tiny).fit(*example)


def test_init_keeps_what_was_learnt_and_adds_labels(tiny, tmp_path):
    old = fastcbm.Classifier(**tiny).fit(keyword_texts(COLOURS * 60), COLOURS * 60)
    old.save(tmp_path / "old.fcbm")
    labels = ["amber", *COLOURS] * 60
    frozen = fastcbm.Classifier(init=tmp_path / "old.fcbm", epochs=1, learning_rate=1e-9)
    assert (
        frozen.fit(keyword_texts(labels), labels).predict(keyword_texts(COLOURS)).tolist()
        == COLOURS
    )
    assert frozen.model.branches["network"].config == tiny["network"]

    with pytest.raises(InputError, match="its own embeddings"):
        fastcbm.Classifier(init=tmp_path / "old.fcbm", embeddings="cbow").fit(labels, labels)
    new = fastcbm.Classifier(init=tmp_path / "old.fcbm", learning_rate=5e-3).fit(
        keyword_texts(labels), labels
    )
    assert new.classes_.tolist() == ["amber", "blue", "green", "red"]
    assert (new.predict(keyword_texts(labels, seed=1)) == labels).mean() > 0.97


def test_balanced_weights_favour_the_rare_class(tiny):
    # Among texts with "maybe", a quarter are rare: a minority, until the classes count alike.
    labels = ["rare"] * 40 + ["common"] * 760
    texts = [
        f"{word} {'!' * (n // 30)}{'?' * (n % 30)}"
        for word, count in (("maybe", 160), ("no", 640))
        for n in np.random.default_rng(0).permutation(640)[:count]
    ]
    answers = [
        fastcbm.Classifier(**tiny | {"epochs": 2}, class_weights=weights)
        .fit(texts, labels)
        .predict(texts[:160])
        for weights in ("none", "balanced")
    ]
    assert (answers[0] == "rare").mean() < 0.2
    assert (answers[1] == "rare").mean() > 0.8


def test_multi_label_end_to_end(run, tiny, tmp_path):
    rng = np.random.default_rng(0)
    labels = [[colour for colour in COLOURS if rng.random() < 0.4] for _ in range(900)]
    classifier = fastcbm.Classifier(**tiny).fit(keyword_texts(labels), labels)
    classifier.save(tmp_path / "model.fcbm")
    assert [
        sorted(found) for found in classifier.predict(["w1 red w2 blue w3", "w1 w2 w3 w4"])
    ] == [["blue", "red"], []]

    texts, truth = keyword_texts(labels[:200], seed=1), labels[:150] + labels[:50]
    write(tmp_path / "test.jsonl", [*texts, ""], [*truth, None])
    *rows, empty = map(json.loads, run("classify", "test.jsonl").stdout.splitlines())
    assert [row["predicted_label"] for row in rows] == classifier.predict(texts).tolist()
    assert all(len(row["predicted_score"]) == len(row["predicted_label"]) for row in rows)
    assert all(
        row["predicted_score"] == sorted(row["predicted_score"], reverse=True) for row in rows
    )
    assert empty["predicted_label"] is empty["predicted_score"] is None

    figures = json.loads(run("evaluate", "test.jsonl", "--json").stdout)
    true, given = (
        [[colour in row for colour in COLOURS] for row in side]
        for side in (truth, classifier.predict(texts))
    )
    assert 0.7 < figures["micro_f1"] < 0.95
    for average in ("micro", "macro"):
        assert figures[f"{average}_f1"] == pytest.approx(f1_score(true, given, average=average))


def test_thresholds_are_the_best_cut_or_the_shared_one():
    logits = np.linspace(-4, 4, 200, dtype=np.float32)[:, None].repeat(3, 1)
    first, second, rare = tune_thresholds(logits, logits > [-2, 1, 3.9], np.ones(len(logits)))
    assert [first, second] == pytest.approx(1 / (1 + np.exp([2, -1])), abs=0.01)
    assert rare < 0.9


def test_regression_end_to_end(run, tiny, model_path, tmp_path):
    colours = np.random.default_rng(0).integers(3, size=600)
    write(
        tmp_path / "data.jsonl",
        keyword_texts(np.take(COLOURS, colours)),
        (5000 + 100.5 * colours).tolist(),
    )
    run(
        "train",
        "data.jsonl",
        "--task",
        "regression",
        "--init",
        model_path,
        "--epochs",
        5,
        "--learning-rate",
        5e-3,
    )
    figures = json.loads(run("evaluate", "data.jsonl", "--json").stdout)
    assert figures["rmse"] < 20
    assert figures["spearman"] > 0.9
    row = json.loads(run("classify", "-", stdin=b'{"text": "w1 w2 blue w3 w4 w5"}').stdout)
    assert row.keys() == {"text", "predicted_score"}
    assert row["predicted_score"] == pytest.approx(5201, abs=40)
    assert fastcbm.load(tmp_path / "model.fcbm").predict([""])[0] == pytest.approx(5100, abs=10)
    with pytest.raises(InputError, match=r"'b' has the label 'high'.*needs numbers"):
        fastcbm.Classifier(**tiny, task="regression").fit(["a", "b"], [1, "high"])


def test_a_model_that_rounding_sways_is_not_run_in_int8(model_path, example):
    model = fastcbm.load(model_path).model

    def changed_in_int8(model):
        with ExitStack() as files:
            texts = corpus.Corpus(files, None, NO_CLEANING, 1)
            texts.extend(example[0])
            rows = np.arange(len(texts))
            return measure_changed_labels(model, texts, Split(rows, [Fold(rows, rows)], rows), 2)[
                "int8"
            ]

    assert changed_in_int8(model) < 0.004
    # One huge weight in each row leaves int8 no steps for the others, and fp32 as it was.
    network = model.branches["network"]
    weights = {name: weight.copy() for name, weight in network.weights.items()}
    weights["conv_first_bias"][0, 0], weights["fuse_weight"][:, 0] = -1e4, 1e3
    branches = model.branches | {"network": replace(network, weights=weights)}
    assert changed_in_int8(replace(model, branches=branches)) > 0.004
