"""Tests what a model keeps of its training texts, and what it does not."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from synthetic import COLOURS, keyword_texts, write

import fastcbm
from fastcbm import _C
from fastcbm.evaluation.metrics import evaluate, in_batches
from fastcbm.runtime.model_file import FORMAT_VERSION
from fastcbm.tensor_file import read_tensors
from fastcbm.text.sketch import MOST_FILTERS, TextSketch

SECRET = "my pin is 4821 or hunter2000 or ٤٨٢١ quorvexmandrill"
COPIES = [SECRET, SECRET.upper(), f" {SECRET}".replace("pin", "\uff50in"), f"<p>{SECRET}</p>"]


def with_secret(example):
    return [*example[0], *COPIES], [*example[1], *["bug"] * len(COPIES)]


def digests(seed, count):
    return np.random.default_rng(seed).integers(2**64, size=count, dtype=np.uint64)


@pytest.mark.parametrize("augment", [False, True])
def test_ngrams_keep_only_the_plain_words_of_one_text(example, augment):
    shared = ["code 9034 zorp blick", "again code 9034 zorp blick"]
    texts, labels = with_secret(example)
    classifier = fastcbm.Classifier(arch="ngram", augment=augment)
    model = classifier.fit(texts + shared, [*labels, "bug", "bug"], valid=example).model.branches[
        "ngram"
    ]

    def stored(text, revealing=True):
        group = _C.NgramGroup.revealing if revealing else _C.NgramGroup.plain
        keys = _C.ngram_keys(model.rules.splitter(), (text,), group, 1)[0]
        return np.isin(keys, model.keys).tolist()

    assert stored("4821 or hunter2000 or ٤٨٢١ quorvexmandrill") == [False] * 11
    assert stored("quorvexmandrill", revealing=False) == [True, True]
    assert stored("9034 zorp blick") == [True, False, True, True, True]


def test_no_character_ngram_of_one_text_is_kept():
    texts = ["пароль 4821", "пароль забыт", "счёт забыт", "счёт пришёл"]
    model = fastcbm.Classifier(arch="ngram").fit(texts, list("aabb")).model.branches["ngram"]
    for text, is_kept in ("4821", False), ("пароль", True):
        keys = _C.ngram_keys(model.rules.splitter(), (text,), _C.NgramGroup.characters, 1)[0]
        assert set(np.isin(keys, model.keys)) == {is_kept}


@pytest.mark.parametrize("embeddings", ["none", "cbow", "vectors.txt"])
def test_no_word_of_one_text_is_in_the_file(example, tiny, tmp_path, monkeypatch, embeddings):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fastcbm.text.cbow.MOST_PASSES", 1)
    monkeypatch.setattr("fastcbm.text.embeddings.MAX_OTHER_WORDS", 1)
    Path("vectors.txt").write_text("zebra 1 2\nparcel 3 1\nquorvexmandrill 2 2\n")
    quick = tiny | {"embeddings": embeddings, "epochs": 1, "augment": embeddings == "none"}
    fastcbm.Classifier(**quick).fit(*with_secret(example), valid=example).save("first")
    fastcbm.Classifier(init="first", epochs=1).fit(*with_secret(example)).save("second")
    for name in "first", "second":
        header, tensors = read_tensors(Path(name), FORMAT_VERSION, "model", "")
        content = b"".join([str(header).encode(), *(one.tobytes() for one in tensors.values())])
        assert b"parcel" in content
        assert b"quorvexmandrill" not in content
        assert b"hunter2000" not in content


@pytest.mark.parametrize("embeddings", ["none", "cbow"])
def test_texts_that_share_nothing_still_train(tiny, embeddings):
    classifier = fastcbm.Classifier(**tiny | {"embeddings": embeddings, "epochs": 1})
    model = classifier.fit(["11", "22", "33", "44"], list("abab")).model
    assert (len(model.branches["ngram"].keys), len(model.branches["network"].tokenizer.tokens)) == (
        0,
        1,
    )
    assert np.isfinite(classifier.predict_proba(["11"])).all()


@pytest.mark.parametrize("count", [200, 20_000])
def test_a_sketch_matches_its_texts_and_half_of_all_others(count):
    sketch, others = TextSketch().with_texts(digests(0, count)), digests(1, 20_000)
    assert sketch.matches(digests(0, count)).all()
    assert sketch.matches(others).mean() == pytest.approx(0.49, abs=0.05)
    assert sketch.overlap(digests(0, count)) == pytest.approx(1)
    assert sketch.overlap(others) == sketch.overlap(others[:20].repeat(500)) == 0
    mixed = np.append(digests(0, count), others[:count])
    assert sketch.overlap(mixed) == 0.5
    assert sketch.overlap(mixed[count // 2 :]) == pytest.approx(1 / 3, abs=2 / count**0.5)


def test_a_sketch_of_many_runs_matches_the_last_and_leaves_texts_to_validate_on():
    sketch = TextSketch()
    for run in range(8):
        sketch = sketch.with_texts(digests(run, 1000))
        assert sketch.matches(digests(run, 1000)).all()
    assert len(sketch.filters) == MOST_FILTERS
    assert sketch.matches(digests(99, 5000)).mean() < 0.9


def test_evaluate_estimates_the_records_that_were_trained_on(run, tmp_path):
    labels = np.resize(COLOURS, 3000).tolist()
    texts = keyword_texts(labels)
    classifier = fastcbm.Classifier(arch="ngram")
    classifier.fit(texts[:1000], labels[:1000], valid=(texts[-99:], labels[-99:]))
    assert evaluate(classifier.engine, in_batches(texts[1000:], labels[1000:])).trained_on == 0
    classifier.save(tmp_path / "model.fcbm")
    write(tmp_path / "test.jsonl", texts, labels)
    estimate = json.loads(run("evaluate", "test.jsonl", "--json").stdout)["trained_on"]
    assert estimate == pytest.approx(1000, abs=150)
    assert f"About {estimate:,} of the 3,000" in run("evaluate", "test.jsonl").stderr


@pytest.mark.parametrize("name", ["format-1.fcbm", "format-2.fcbm"])
def test_an_old_model_is_saved_with_a_sketch_in_place_of_its_hashes(tmp_path, example, name):
    path = Path(__file__).with_name("fixtures") / name
    hashes = safetensors.numpy.load_file(path)["trained_on"]
    fastcbm.load(path).save(tmp_path / "new")
    assert hashes[:2].tobytes() not in (tmp_path / "new").read_bytes()
    model = fastcbm.load(tmp_path / "new").model
    assert model.trained_on.matches(hashes.astype(np.uint64) << 32).all()
    assert model.trained_on.overlap(model.rules.digests(example[0])) > 0.4
