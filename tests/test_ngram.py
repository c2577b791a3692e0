"""Tests the n-gram branch: its features, its solver, and models that have nothing else."""

import json
import pickle
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC
from synthetic import COLOURS, keyword_texts

import fastcbm
from fastcbm import _C, presets
from fastcbm.branches.ngram import many_classes, one_vs_rest
from fastcbm.branches.ngram.branch import to_bf16
from fastcbm.branches.ngram.features import choose_features
from fastcbm.branches.ngram.one_vs_rest import BLOCK
from fastcbm.config import RunSettings
from fastcbm.data import packed
from fastcbm.errors import InputError
from fastcbm.tensor_file import write_tensors
from fastcbm.text.tokenizer import TokenRules

SPLITTER = TokenRules().splitter()
TEXTS = st.lists(st.text("ab cé.中", max_size=40), min_size=1, max_size=8)


def features(text):
    words = SPLITTER.split(text)
    stems = [("stem", word[:5]) for word in words if len(word) >= 5]
    return Counter([*words, *stems, *pairwise([0, *words, 0])] if words else [])


def character_runs(text):
    words = SPLITTER.split(text)
    gaps = ["" if {a[0], b[0]} <= set(".中") else " " for a, b in pairwise(words)]
    row = " " + "".join(word + gap for word, gap in zip(words, [*gaps, " "], strict=False))
    runs = (row[at : at + n] for n in (2, 3, 4) for at in range(len(row) - n + 1))
    return Counter(("run", run) for run in runs if " " not in run[1:-1])


def chosen(texts, originals=None, with_characters=False):
    return choose_features(lambda: texts, lambda: originals or texts, SPLITTER, with_characters)


def term_matrix(terms, offsets, width):
    terms = terms.view(np.uint32)
    return sparse.csr_matrix(
        ((terms >> 20) / 4095, terms & 0xFFFFF, offsets.astype(np.int32)), (len(offsets) - 1, width)
    )


def ngram_only(texts, labels, **settings):
    return fastcbm.Classifier(arch="ngram", **settings).fit(texts, labels)


@given(TEXTS, TEXTS, st.booleans())
def test_texts_are_as_alike_as_their_tf_idf_vectors(training, others, with_characters):
    def found(text):
        return features(text) + (character_runs(text) if with_characters else Counter())

    counts = Counter(feature for text in training for feature in found(text))
    lone = [f for f in counts if isinstance(f, tuple) and f[0] != "stem" and counts[f] == 1]
    counts -= Counter(lone)

    def vector(text):
        weights = {
            feature: (1 + np.log(count))
            * (1 + np.log((1 + len(training)) / (1 + counts[feature])))
            / (1 + (feature[0] == "run"))
            for feature, count in found(text).items()
        }
        length = np.linalg.norm([*weights.values()]) or 1
        return [weights.get(feature, 0) / length for feature in counts]

    kept, texts = chosen([training], None, with_characters), (*training, *others)
    ours = term_matrix(*kept.vectoriser().apply(SPLITTER, texts, 2), len(kept.keys))
    expected = np.array([vector(text) for text in texts])
    assert len(kept.keys) == len(counts)
    np.testing.assert_allclose((ours @ ours.T).toarray(), expected @ expected.T, atol=3e-3)


def test_a_long_text_is_counted_as_a_short_one_is():
    text = " ".join(f"w{n % 3000}" for n in range(9000))
    kept = chosen([[text]], [[text] * 2])
    terms = term_matrix(*kept.vectoriser().apply(SPLITTER, (text,), 1), len(kept.keys))
    weights = 1 + np.log(sorted(features(text).values()))
    np.testing.assert_allclose(np.sort(terms.data), weights / np.linalg.norm(weights), atol=2e-4)


@pytest.mark.parametrize("classes", [3, 19, 130])  # Weights in the table, in rows, and in pairs.
def test_margins_are_the_weights_times_the_features(example, classes):
    labels = [index % classes for index in range(len(example[0]))]
    model = ngram_only(example[0], labels).model.branches["ngram"]
    texts = (*example[0][:20], "again " * 100 + "my parcel", "жук", " ")
    vectoriser = _C.NgramVectoriser(model.keys, model.idf, model.with_characters)
    weights = np.stack([model.weights_of(output) for output in range(classes)], axis=1)
    margins = model.scorer(RunSettings(threads=2)).score(texts)
    expected = term_matrix(*vectoriser.apply(SPLITTER, texts, 1), len(model.keys)) @ weights
    np.testing.assert_allclose(margins.values, expected + model.bias, atol=5e-3)
    assert margins.familiarity[-2:].tolist() == [0, -1]
    copied = pickle.loads(pickle.dumps(model)).scorer(RunSettings(threads=1))
    alone = np.concatenate([copied.score([text]).values for text in texts])
    assert alone.tobytes() == margins.values.tobytes()


@pytest.mark.parametrize("loss", ["hinge", "logistic", "square"])
def test_the_solver_finds_scikit_learn_s_optimum(example, loss):
    rng, texts = np.random.default_rng(0), tuple(example[0])
    keys = (kept := chosen([texts])).keys
    terms, offsets = kept.vectoriser().apply(SPLITTER, texts, 1)
    targets = rng.normal(size=(len(texts), BLOCK)).astype(np.float32)
    coefficients = np.zeros((len(keys) + 1, 2, BLOCK), np.float32)
    coefficients[:, 1] = rng.uniform(0.2, 2, (len(keys) + 1, BLOCK))
    duals, costs = np.zeros_like(targets), rng.uniform(0.2, 2, targets.shape).astype(np.float32)
    if loss != "square":
        targets = np.sign(targets)
    kind = getattr(_C.Loss, loss)
    for _ in range(300):
        rows = rng.permutation(len(texts))
        _C.descend(terms, offsets, rows, targets, costs, duals, coefficients, 0.7, kind)

    x = np.c_[term_matrix(terms, offsets, len(keys)).toarray(), np.ones(len(texts))]
    for lane in (0, BLOCK - 1):
        spread, target = np.sqrt(coefficients[:, 1, lane]), targets[:, lane]
        if loss == "hinge":
            peer = LinearSVC(C=0.7, fit_intercept=False, tol=1e-8, dual=False)
            peer.fit(x * spread, target > 0, costs[:, lane])
        elif loss == "logistic":
            peer = LogisticRegression(C=0.7, fit_intercept=False, tol=1e-8, max_iter=1000)
            peer.fit(4 * x * spread, target > 0, costs[:, lane])
        else:
            peer = Ridge(1 / 1.4, fit_intercept=False).fit(x * spread, target, costs[:, lane])
        np.testing.assert_allclose(coefficients[:, 0, lane], peer.coef_.ravel() * spread, atol=2e-3)


def test_a_feature_s_weights_may_be_far_apart(example):
    model, outputs = ngram_only(*example).model.branches["ngram"], [99_000, 3, 40_000]
    starts = np.minimum(np.arange(len(model.starts)), 1).astype(np.int32) * 3
    arrays = {"blocks": np.array(outputs, np.int32), "weights": to_bf16(np.ones((3, 1), "f"))}
    far = replace(model, starts=starts, bias=np.zeros(100_000, "f"), **arrays)
    values = far.scorer(RunSettings()).score(example[0]).values
    assert np.flatnonzero(values.any(axis=0)).tolist() == sorted(outputs)


def test_arrays_that_do_not_fit_together_are_refused(example):
    model = ngram_only(*example).model.branches["ngram"]
    for name, wrong in [
        ("blocks", model.blocks + 1),
        ("starts", model.starts * 2),
        ("idf", model.idf * 0),
        ("weights", model.weights[1:]),
    ]:
        with pytest.raises(ValueError, match="must"):
            replace(model, **{name: wrong}).scorer(RunSettings())


@pytest.mark.parametrize("head", [None, "svm"])
def test_many_classes_keep_to_the_limit_and_stay_right(monkeypatch, head):
    monkeypatch.setattr(one_vs_rest, "MOST_ENTRIES", 4000)
    monkeypatch.setattr(many_classes, "MOST_WEIGHTS", 12_000)
    labels = [f"k{index}" for index in range(500)] * 6
    classifier = ngram_only(keyword_texts(labels), labels, head=head)
    assert classifier.model.head == (head or "softmax")
    assert len(classifier.model.branches["ngram"].weights) <= (4000 if head else 12_000)
    assert (classifier.predict(keyword_texts(labels, seed=1)) == labels).mean() > 0.98


@pytest.mark.parametrize("is_softmax", [True, False])
def test_a_sparse_step_follows_the_gradient_of_the_whole_loss(is_softmax):
    rng = np.random.default_rng(0)
    layout = sparse.random_array((6, 9), density=0.3, format="csr", rng=rng)
    weights = np.c_[rng.normal(size=layout.nnz), np.full(layout.nnz, 1e4)].astype(np.float32)
    bias, costs = np.full(9, -1.0 * (not is_softmax), "f"), rng.uniform(1, 2, 9).astype("f")
    terms = (np.arange(6) | rng.integers(1, 2048, 6) << 20).astype(np.int32)
    x = term_matrix(terms, np.array([0, 6]), 6).toarray()[0]
    label, layout.data = layout.indices[:1].astype(np.int32), weights[:, 0].copy()
    true = np.arange(9) == label
    logits = x @ layout + bias - 2 * true
    errors = (softmax(logits) if is_softmax else expit(logits)) - true
    errors *= 3 * (costs[label] if is_softmax else np.where(true, costs, 1))

    arrays = layout.indptr.astype(np.int32), layout.indices.astype(np.int32), weights, bias, costs
    lists = terms, np.array([0, 6]), label, np.array([0, 1])
    _C.SparseTrainer(*arrays, is_softmax, 2).train(
        *lists, np.full(1, 3, "f"), np.zeros(1, int), 100
    )
    expected = np.outer(x, errors)[layout.nonzero()]
    np.testing.assert_allclose(layout.data - weights[:, 0], expected, atol=2e-3)


def test_many_labels_of_a_text_and_init(monkeypatch, tmp_path):
    monkeypatch.setitem(presets.MANY_LABELS, "multi-label", 50)
    rng = np.random.default_rng(0)
    lists = [[f"k{n}" for n in rng.choice(60, 2, replace=False)] for _ in range(1500)]
    ngram_only(keyword_texts(lists), lists).save(tmp_path / "old")
    more = [["k1", "new"], ["k2"], ["new"]] * 30
    model = fastcbm.Classifier(init=tmp_path / "old").fit(keyword_texts(more), more)
    assert model.model.branches["ngram"].width == 1
    with pytest.raises(InputError, match="are no SVM"):
        fastcbm.Classifier(init=tmp_path / "old", head="svm").fit(keyword_texts(more), more)
    wanted = [*lists[:200], *more[:3]]
    found = model.predict_proba(keyword_texts(wanted, seed=1)).argmax(axis=1)
    assert np.mean([model.model.labels[i] in x for i, x in zip(found, wanted, strict=True)]) > 0.95


def test_many_classes_heed_the_rows_weights():
    right = [f"k{index}" for index in range(60)] * 4
    wrong = (right[1:] + right[:1]) * 5
    classifier = fastcbm.Classifier(arch="ngram")
    weights = [1] * len(right) + [1e-4] * len(wrong)
    classifier.fit(keyword_texts(right * 6), right + wrong, sample_weight=weights)
    assert classifier.score(keyword_texts(right, seed=1), right) > 0.95


def misspelt(words, seed):
    rng = np.random.default_rng(seed)
    return ["".join(rng.choice(list("qxz")) if rng.random() < 0.3 else c for c in w) for w in words]


def test_validation_takes_character_ngrams_only_where_they_pay():
    labels = ["delivery", "password", "invoices"] * 100
    frame = "please help me with the {} as soon as you can".format
    clean = ngram_only([frame(f"{label} {n}") for n, label in enumerate(labels)], labels)
    assert not clean.model.branches["ngram"].with_characters
    typos = ngram_only(list(map(frame, misspelt(labels, 0))), labels)
    assert typos.model.branches["ngram"].with_characters
    texts = list(map(frame, misspelt(labels, 1)))
    assert typos.score(texts, labels) > 0.9 > clean.score(texts, labels)
    spans = [answer["spans"][0]["text"] for answer in typos.explain(texts[:30])]
    assert np.mean(np.array(spans) == misspelt(labels, 1)[:30]) > 0.9


def test_threads_chunks_and_a_file_on_disk_change_nothing(monkeypatch):
    labels = [f"k{index}" for index in range(30)] * 40
    expected = ngram_only(keyword_texts(labels), labels, threads=1).model.branches["ngram"]
    monkeypatch.setattr(packed, "RESIDENT_BYTES", 0)
    monkeypatch.setattr("fastcbm.data.corpus.CHUNK_CHARACTERS", 1000)
    monkeypatch.setattr(
        "fastcbm.branches.ngram.features._MOST_COUNTED", 6000
    )  # Enough for every pair.
    found = ngram_only(keyword_texts(labels), labels, threads=3).model.branches["ngram"]
    for name, array in expected.stored()[1].items():
        assert np.array_equal(found.stored()[1][name], array), name


def test_counting_in_bounded_memory_keeps_the_common_features(monkeypatch):
    monkeypatch.setattr("fastcbm.branches.ngram.features._MOST_COUNTED", 200)
    batches = [[f"the n{n % 500}"] for n in range(1000)]
    keys, idf, *_ = chosen(batches)
    groups = _C.NgramGroup.plain, _C.NgramGroup.revealing
    assert len(keys) < 400
    assert set(keys[:2]) <= {
        key for kind in groups for key in _C.ngram_keys(SPLITTER, ("the",), kind, 1)[0]
    }
    assert idf[:2].tolist() == [1, 1]


@pytest.mark.parametrize(
    "words", [("má", "mà"), ("काल", "कुल"), ("かき", "がぎ"), ("ไม่", "ไม้")], ids=range(4)
)
def test_marks_that_an_english_table_strips_tell_words_apart(words):
    labels = list(words) * 30
    assert ngram_only(keyword_texts(labels), labels).predict(words).tolist() == list(words)


def test_it_serves_multi_label_and_regression():
    rng = np.random.default_rng(0)
    lists = [[colour for colour in COLOURS if rng.random() < 0.4] for _ in range(1500)]
    texts, new = keyword_texts(lists), keyword_texts(lists, seed=1)
    found = ngram_only(texts, lists).predict(new)
    assert np.mean([set(a) == set(b) for a, b in zip(found, lists, strict=True)]) > 0.97
    numbers = np.array([7000 + 50 * len(colours) for colours in lists])
    errors = ngram_only(texts, numbers, task="regression").predict(new) - numbers
    assert errors.std() < numbers.std() / 3
    assert abs(errors.mean()) < 8


def test_init_keeps_the_words_that_the_new_data_lacks(tmp_path):
    ngram_only(keyword_texts(["red", "blue"] * 80), ["warm", "cold"] * 80).save(tmp_path / "old")
    texts, labels = keyword_texts(["amber", "ice", "grey"] * 20), ["warm", "cold", "dull"] * 20
    new = fastcbm.Classifier(init=tmp_path / "old").fit(texts, labels)
    assert new.model.arch == "ngram"
    words = keyword_texts(["red", "blue", "amber", "ice", "grey"], seed=1)
    assert new.predict(words).tolist() == ["warm", "cold", "warm", "cold", "dull"]


def test_the_commands_need_no_network_for_it(run):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": "absent"}
    assert "ngram, classification" in run("train", "--arch", "ngram", env=offline).stderr
    assert "already the finished" in run("train", "--arch", "ngram", "--resume").stderr
    lines = run("classify", "-", stdin=b'{"text": "Where is my parcel?"}\n{"text": ""}').stdout
    assert [json.loads(line)["predicted_label"] for line in lines.splitlines()] == [
        "delivery",
        None,
    ]
    assert json.loads(run("info", "-m", "model.fcbm", "--json").stdout)["network"] is None


@pytest.mark.parametrize("rows", [400, 4000])
def test_balanced_weights_find_the_rare_class(rows):
    def data(count, seed):
        rng = np.random.default_rng(seed)
        rare = rng.random(count) < 0.05
        words = rng.integers(300, size=(count, 20)) + 60 * rare[:, None]
        return [" ".join(map(str, text)) for text in words], rare

    texts, rare = data(4000, 1)
    found = ngram_only(*data(rows, 0), class_weights="balanced").predict(texts)
    assert found[rare].mean() > 0.6
    assert found[~rare].mean() < 0.3


def test_a_run_with_no_network_leaves_another_s_checkpoint_alone(command):
    (state := Path("model.fcbm.checkpoint/state-1.safetensors")).parent.mkdir()
    write_tensors(state, 2, {"kind": "checkpoint", "fingerprint": "other"}, {}, overwrite=False)
    assert "other data or settings" in command("train --arch ngram --resume", status=2).err
    assert state.exists()
    state.write_bytes(b"")
    assert "cut short" in command("train --arch ngram --resume", status=2).err
    assert state.exists()
