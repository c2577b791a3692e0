"""Learning from class names, and from texts that have no label."""

import json
import pickle
from pathlib import Path

import files
import numpy as np
import pytest
from synthetic import COLOURS, keyword_texts

import fastcbm
from fastcbm.errors import InputError
from fastcbm.training.labelling import guessing
from fastcbm.training.labelling.self_training import SelfTraining, probe_of_names

FIXTURE = Path(__file__).parent / "fixtures" / "format-3.fcbm"
QUICK = {"size": "small", "epochs": 1}
NEW = ["Pasta with cheese and tomatoes", "Tennis players at Wimbledon", "Heavy snow, strong winds"]
SHADES = [["red", "ruby"], ["green", "jade"], ["blue", "navy"]]


def few_of(example, count):
    texts, labels = example
    kept = [i for i, label in enumerate(labels) if labels[:i].count(label) < count]
    return texts, [label if i in kept else None for i, label in enumerate(labels)]


def test_names_alone_need_no_text_and_no_download(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    fastcbm.Classifier(classes=["food", "sport", "weather"]).fit().save(tmp_path / "model.fcbm")
    loaded = fastcbm.load(tmp_path / "model.fcbm", fast=True)
    assert loaded.predict(NEW).tolist() == ["food", "sport", "weather"]
    assert loaded.predict_proba(NEW).max(axis=1).min() > 0.5
    assert loaded.model.training.valid_score is None


def test_descriptions_stand_in_for_names_that_are_codes():
    classes = {7: "Cooking and meals", 8: "Games and athletes", 9: "Rain and sunshine"}
    assert fastcbm.Classifier(classes=classes, **QUICK).fit().predict(NEW).tolist() == [7, 8, 9]


def test_unlabelled_texts_improve_on_the_names(example):
    names = {"classes": sorted(set(example[1]))} | QUICK
    alone = fastcbm.Classifier(**names).fit().score(*example)
    model = fastcbm.Classifier(**names).fit(iter(example[0]))
    assert model.score(*example) > max(0.7, alone)
    assert sum(one.share for one in model.overview_) == pytest.approx(1)
    assert all(text in example[0] for one in model.overview_ for text in one.texts)
    assert model.overview_[0].texts[0].encode() not in pickle.dumps(model)


def test_the_command_reports_no_accuracy_but_shows_the_classes(command, example):
    files.save("inbox.csv", [{"text": text} for text in example[0]])
    said = command("train inbox.csv --classes billing,delivery,account,bug --arch ngram").err
    assert "unknown, since no labelled text" in said
    assert "Validation" not in said
    assert sum(text in said for text in example[0]) >= 4
    assert json.loads(command("info -m model.fcbm --json").out)["validation"] is None
    stored = Path("model.fcbm").read_bytes()
    assert not any(text.encode() in stored for text in example[0])


def test_validation_rows_measure_a_model_of_names(example):
    texts, labels = example
    model = fastcbm.Classifier(classes=sorted(set(labels)), arch="ngram")
    record = model.fit(texts[::2], valid=(texts[1::2], labels[1::2])).model.training
    assert record.metric == "accuracy"
    assert record.valid_score == pytest.approx(model.score(texts[1::2], labels[1::2]))


def test_blank_rows_are_learnt_from(example):
    texts, labels = few_of(example, 3)
    known = [(text, label) for text, label in zip(texts, labels, strict=True) if label]
    alone = fastcbm.Classifier(arch="ngram").fit(*zip(*known, strict=True))
    model = fastcbm.Classifier(arch="ngram").fit(texts, labels)
    assert model.score(*example) > alone.score(*example) + 0.2
    record = model.model.training
    assert (record.unlabelled_texts, record.valid_texts) == (len(texts) - 18, 18)
    assert record.first_score == alone.model.training.valid_score


def test_too_few_blank_rows_change_nothing(example):
    texts, labels = example
    with pytest.warns(UserWarning, match="no label: 2. They are too few"):
        model = fastcbm.Classifier(arch="ngram").fit([*texts, *NEW[:2]], [*labels, None, None])
    plain = fastcbm.Classifier(arch="ngram").fit(texts, labels)
    assert np.array_equal(model.predict_proba(NEW), plain.predict_proba(NEW))


@pytest.mark.parametrize("known", [{"billing": 1}, {"billing": 40}, {"billing": 9, "bug": 9}])
def test_labels_for_some_classes_do_not_hide_the_others(example, known):
    texts, labels = example
    given = [x if labels[:i].count(x) < known.get(x, 0) else None for i, x in enumerate(labels)]
    model = fastcbm.Classifier(classes=sorted(set(labels)), arch="ngram")
    from_names = model.fit(texts).score(texts, labels)
    with pytest.warns(UserWarning, match="cannot score the model"):
        model.fit(texts, given)
    assert model.score(texts, labels) > from_names - 0.03
    assert model.model.training.valid_score is None


def test_only_the_ratios_of_weights_matter(example):
    texts, labels = few_of(example, 3)
    light, heavy = (
        fastcbm.Classifier(arch="ngram").fit(texts, labels, [weight] * len(texts))
        for weight in (1, 1024)
    )
    assert heavy.predict_proba(texts) == pytest.approx(light.predict_proba(texts), abs=1e-4)


def test_validation_rows_do_not_count_as_labels(example):
    texts, labels = few_of(example, 3)
    valid = [f"{text} Thanks, {n}." for n in range(6) for text in texts], example[1] * 6
    model = fastcbm.Classifier(arch="ngram").fit(texts, labels, valid=valid)
    assert model.model.training.unlabelled_texts == len(texts) - 18


def test_the_variance_explained_is_that_of_the_true_numbers(example):
    texts, numbers = example[0], [float(label == "billing") for label in example[1]]
    model = fastcbm.Classifier(arch="ngram", task="regression")
    model.fit(texts[::5], numbers[::5], valid=(texts[1::5], numbers[1::5]), unlabelled=texts)
    assert model.model.training.unlabelled_texts
    error = np.mean((model.predict(texts[1::5]) - numbers[1::5]) ** 2)
    assert model.model.training.valid_score == pytest.approx(1 - error / np.var(numbers[::5]))


def test_an_empty_text_among_blank_rows_is_skipped(example):
    model = fastcbm.Classifier(classes="billing,bug", arch="ngram")
    with pytest.warns(UserWarning, match="no text: 2"):
        model.fit(["", *example[0], ""], [None] * 272)


def test_described_codes_keep_their_type(tmp_path):
    (tmp_path / "classes.csv").write_text("label,description\n0,Red\n1,Green\n2,Blue\n")
    model = fastcbm.Classifier(classes=tmp_path / "classes.csv", arch="ngram")
    model.fit(keyword_texts(COLOURS * 9), [0, 1, 2] * 9)
    assert model.predict(keyword_texts(COLOURS)).tolist() == [0, 1, 2]


def test_a_long_validation_text_is_not_learnt_as_unlabelled():
    long = [f"{colour} " * 8000 for colour in COLOURS]
    model = fastcbm.Classifier(arch="ngram", encoder="none")
    with pytest.warns(UserWarning, match="a validation text: 3"):
        model.fit(keyword_texts(COLOURS * 9), COLOURS * 9, valid=(long, COLOURS), unlabelled=long)


def test_words_that_go_together_teach_in_any_language():
    labelled = keyword_texts(COLOURS * 20), COLOURS * 20
    new = keyword_texts([shades[1] for shades in SHADES] * 20, 2), COLOURS * 20
    model = fastcbm.Classifier(arch="ngram", encoder="none")
    assert model.fit(*labelled).score(*new) < 0.6
    assert model.fit(*labelled, unlabelled=keyword_texts(SHADES * 200, 1)).score(*new) > 0.9


@pytest.mark.parametrize("rows", [20, 400])
def test_guesses_that_do_harm_are_left_out(rows, monkeypatch):
    """Cross-validation drops a labeller. A held-out tenth also drops the model that it taught."""
    honest = guessing.probe_labeller

    def wrong(name, embed, job, pool):
        found = honest(name, embed, job, pool)
        held_out = np.roll(found.held_out, len(job.split.folds) > 1, axis=1)
        return guessing.Labeller(name, held_out, lambda: 99 * np.roll(found.of_pool(), 1, axis=1))

    monkeypatch.setattr(guessing, "probe_labeller", wrong)
    labelled = keyword_texts(COLOURS * rows), COLOURS * rows
    model = fastcbm.Classifier(arch="ngram", encoder="none")
    with pytest.warns(UserWarning, match="Left out the unlabelled texts"):
        model.fit(*labelled, unlabelled=keyword_texts(COLOURS * 900, 1))
    assert model.model.training.unlabelled_texts == 0
    assert model.score(keyword_texts(COLOURS * 20, 2), COLOURS * 20) == 1


def test_no_labeller_learns_the_rows_that_judge_the_last_model():
    """Each text is a word of its own with a random label, which only a leak could tell."""
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("bcdfghjklmnp"), 9)) for _ in range(1200)]
    model = fastcbm.Classifier(arch="ngram", encoder="none")
    model.fit(words, rng.choice(["a", "b"], 1200), unlabelled=[f"{word} too" for word in words])
    assert model.model.training.valid_score < 0.65


@pytest.mark.parametrize("task", ["multi-label", "regression"])
def test_the_other_tasks_take_unlabelled_texts(task):
    wanted = [[colour] for colour in COLOURS] if task == "multi-label" else [1e6, 1e6 + 1, 1e6 + 2]
    model = fastcbm.Classifier(arch="ngram", task=task, encoder="none")
    model.fit(
        keyword_texts(COLOURS * 400), wanted * 400, unlabelled=keyword_texts(COLOURS * 200, 1)
    )
    answers = model.predict(keyword_texts(COLOURS, 2))
    assert (answers.round() if task == "regression" else answers).tolist() == wanted


def test_the_budget_bounds_the_sample(example):
    model = fastcbm.Classifier(classes="billing,delivery", arch="ngram", budget=120)
    assert model.fit(example[0]).model.training.unlabelled_texts == 120


def test_a_finished_run_is_known_by_its_unlabelled_texts_and_classes(command, example):
    files.save("a.jsonl", [{"text": text} for text in example[0]])
    files.save("b.jsonl", [{"text": text} for text in example[0][1:]])
    line = "train --arch ngram --resume --classes billing,{} --unlabelled {}.jsonl".format
    command(line("bug", "a"))
    assert "already the finished result" in command(line("bug", "a")).err
    for other in line("bug", "b"), line("delivery", "a"):
        assert "of another run" in command(other, status=2).err


@pytest.mark.parametrize(
    ("settings", "texts", "labels", "message"),
    [
        ({}, NEW, None, "No text has a label"),
        ({}, NEW, [None] * 3, "No text has a label"),
        ({"classes": "food"}, NEW, None, "two classes or more"),
        ({"classes": "0,1"}, NEW, None, '"0" does not say'),
        ({"classes": "food,sport", "task": "multi-label"}, NEW, None, "cannot teach multi-label"),
        ({"classes": "food,sport", "arch": "ngram"}, NEW, None, "whole pretrained network"),
        ({"classes": "food,sport"}, NEW, ["food", "sport", "Sport"], 'lacks: "Sport"'),
        ({"classes": "еда,спорт"}, [f"чайник {n} остыл" for n in range(200)], None, "language"),
        ({"classes": "еда,спорт"}, [], None, "language"),
        ({"classes": "food,sport"}, NEW, ["food"] * 3, 'No row has the label "sport"'),
        ({"classes": "food"}, NEW, ["food"] * 3, "same label"),
        ({"classes": "food,sport", "init": FIXTURE}, NEW, None, "overrule"),
        ({"prompt": "Is it red?"}, NEW, NEW, "`teacher_url`"),
        ({"teacher_url": "http://127.0.0.1:1"}, NEW, NEW, "needs `teacher`"),
    ],
)
def test_what_cannot_be_learnt_is_refused(settings, texts, labels, message):
    with pytest.raises(InputError, match=message):
        fastcbm.Classifier(**settings).fit(texts, labels)


@pytest.mark.parametrize("seed", range(5))
def test_self_training_finds_skewed_classes(seed):
    rng = np.random.default_rng(seed)
    true, means = rng.choice(3, 2000, p=[0.85, 0.1, 0.05]), np.eye(3, 40)
    x = means[true] + rng.normal(0, 0.2, (2000, 40))
    x = ((x - x.mean(axis=0)) / x.var(axis=0).sum() ** 0.5).astype(np.float32)
    names = means - means.mean(axis=0) + rng.normal(0, 0.15, means.shape)
    none = x[:0], np.zeros((0, 3))
    start = probe_of_names(x, names / np.linalg.norm(names, axis=1, keepdims=True), *none)
    found = SelfTraining(x)(start, *none)
    assert np.mean(found.of(x).argmax(axis=1) == true) > 0.98
