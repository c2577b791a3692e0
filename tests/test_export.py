"""Tests the exported files, with ONNX Runtime and Hugging Face's tokenizers alone."""

import json
from dataclasses import replace
from itertools import product

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx_runs import ODD_TEXTS, exported
from synthetic import keyword_texts
from tokenizers import Tokenizer

import fastcbm
from fastcbm import presets
from fastcbm.config import Cleaning
from fastcbm.text import tokenizer as native
from fastcbm.text.export import tokenizers


@pytest.mark.parametrize("arch", [*presets.NETWORKS, "ngram"])
def test_ragged_batches_score_as_in_fastcbm(example, tiny, tmp_path, arch):
    settings = tiny | {"network": replace(tiny["network"], window_tokens=16), "epochs": 2}
    classifier = fastcbm.Classifier(**settings, arch=arch, precision="fp32").fit(*example)
    scores = exported(classifier, tmp_path / "model.onnx")
    for texts in [*example[0][:20], *ODD_TEXTS, " ".join(example[0][:9])], [""]:
        np.testing.assert_allclose(scores(texts), classifier.predict_proba(texts), atol=2e-5)


def test_a_pretrained_model_scores_as_in_fastcbm(example, tmp_path):
    texts, labels = (column[::6] for column in example)
    classifier = fastcbm.Classifier(size="small", epochs=1, precision="fp32").fit(texts, labels)
    scores = exported(classifier, tmp_path / "model.onnx")
    # The vocabulary knows only some Thai letters, and docs/export.md says that such a word differs.
    texts = [*texts[:5], *(text.replace("ไทย", "") for text in ODD_TEXTS)]
    np.testing.assert_allclose(scores(texts), classifier.predict_proba(texts), atol=2e-5)


@pytest.mark.parametrize("arch", ["ngram", "cbm+ngram", "cnn-svm", "serial"])
def test_openvino_gives_the_same_scores(example, tiny, tmp_path, monkeypatch, arch):
    monkeypatch.setenv("CI", "true")  # This turns its telemetry off.
    openvino, path = pytest.importorskip("openvino"), tmp_path / "model.onnx"
    settings = tiny | {"network": replace(tiny["network"], window_tokens=16), "epochs": 2}
    classifier = fastcbm.Classifier(**settings, arch=arch, precision="fp32").fit(*example)
    scores = exported(classifier, path, lambda inputs: compiled(inputs)["scores"])
    compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    for texts in [*example[0][:20], *ODD_TEXTS], ["a"], ["жук"], [""]:
        np.testing.assert_allclose(scores(texts), classifier.predict_proba(texts), atol=1e-4)


@pytest.mark.parametrize(("classes", "max_size"), [(3, None), (60, None), (3, "17KB")])
def test_character_ngrams_score_as_in_fastcbm(tmp_path, monkeypatch, classes, max_size):
    monkeypatch.setattr("fastcbm.branches.ngram.fit.LEAST_TUNING_ROWS", 10**6)
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("жукиля中文ไท.,😀1  "), 30)) for _ in range(360)]
    classifier = fastcbm.Classifier(arch="ngram", max_size=max_size)
    branch = classifier.fit(texts, np.arange(360) % classes).model.branches["ngram"]
    assert (branch.with_characters, branch.has_short_keys) == (True, bool(max_size))
    monkeypatch.setenv("CI", "true")  # This turns its telemetry off.
    openvino, path = pytest.importorskip("openvino"), tmp_path / "openvino.onnx"
    runs = [exported(classifier, tmp_path / "model.onnx")]
    runs.append(exported(classifier, path, lambda inputs: compiled(inputs)["scores"]))
    compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    for scores, some in product(runs, [[*texts[:20], *ODD_TEXTS], ["ж"], ["中"], [""]]):
        np.testing.assert_allclose(scores(some), classifier.predict_proba(some), atol=1e-4)


def test_regression_keeps_a_small_signal_on_a_large_offset(tiny, tmp_path):
    texts, numbers = keyword_texts(["low", "high"] * 100), 1e9 + np.array([2, 12] * 100)
    fastcbm.Classifier(**tiny, task="regression").fit(texts, numbers).save(tmp_path / "first")
    more = fastcbm.Classifier(init=tmp_path / "first", epochs=1, precision="fp32")
    more.fit(keyword_texts(["low", "high"] * 100, seed=1)[:199], numbers[:199])
    assert more.score(texts, numbers) > 0.95
    asked = [*texts[:2], ""]
    assert more.predict(asked) - 1e9 == pytest.approx([2, 12, 7], abs=1)
    assert [answer["score"] for answer in more.explain(texts[:2])] == more.predict(
        texts[:2]
    ).tolist()
    assert [answer["spans"][0]["text"] for answer in more.explain(texts[:2])] == ["low", "high"]
    scores = exported(more, tmp_path / "m.onnx")(asked)
    np.testing.assert_allclose(scores[:, 0], more.predict(asked), rtol=0, atol=1e-3)


@pytest.mark.parametrize("task", ["multi-label", "regression"])
def test_the_other_tasks_with_preprocessing(tiny, tmp_path, task):
    numbers = list(range(20)) * 9
    labels = [[n, (n + 1) % 20] for n in numbers] if task == "multi-label" else numbers
    cleaning = {"stop_words": ("w1", "my"), "drop_symbols": True, "mask_digits": True}
    classifier = fastcbm.Classifier(**tiny | {"epochs": 1}, **cleaning, task=task, precision="fp32")
    classifier.fit(keyword_texts(numbers), labels)
    texts = [*keyword_texts(numbers[:20], seed=1), *ODD_TEXTS]
    expected = classifier.engine.score(texts).values()
    np.testing.assert_allclose(
        exported(classifier, tmp_path / "m.onnx")(texts), expected, atol=5e-5
    )


@pytest.fixture(
    scope="module",
    params=[Cleaning(), Cleaning(("the", "É", "12"), True, True)],
    ids=["plain", "cleaned"],
)
def pairs(request, minilm):
    pieces = [*minilm[0].tokens, "###"]
    words = ["[UNK]", "the", "##", "é", "a##", "#", "😀", "中", "ไ", "parcel", "ab"]
    rules = [
        replace(minilm[0].rules, cleaning=request.param),
        native.TokenRules(True, False, False, request.param),
    ]
    ours = [native.Tokenizer(pieces, one) for one in rules]
    ours.append(native.Tokenizer(words, native.TokenRules(cleaning=request.param)))
    today = native.TokenRules(cleaning=request.param, plain_forms=True, ignore_markup=True)
    ours += [replace(tokenizer, rules=tokenizer.rules.reading_as(today)) for tokenizer in ours]
    return [
        (tokenizer, Tokenizer.from_str(json.dumps(tokenizers.network_tokenizer(tokenizer))))
        for tokenizer in ours
    ]


PIECES = [
    *"aB#1 2\n.'$éÉ中ไ©😀\u0301\u200b\ufe0f\ue000한",
    *"İﬁ\uff21½",
    *["<p>", "</b>", "&amp;", "&#39;", "<!--", "-->"],
    "the",
    "The ",
    "parcel",
    "unaffable",
    " " + "x" * 101 + " ",
]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_the_exported_tokenizer_gives_our_ids(pairs, text):
    for ours, theirs in pairs:
        assert theirs.encode(text).ids == ours.encode([text]).ids.tolist(), ours.rules


MARKUP = [*"<>/='\" a-", "<b", "<td", "</p", " x", "<!--", "-->", "<style>", "</style>", "&lt;"]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(MARKUP), max_size=10).map("".join))
def test_the_exported_tokenizer_finds_the_same_markup(pairs, text):
    ours, theirs = pairs[3]
    assert theirs.encode(text).ids == ours.encode([text]).ids.tolist()


def test_the_command_keeps_what_is_there(run, model_path, tmp_path):
    (tmp_path / "model.tokenizer.json").write_text("mine")
    assert "--overwrite" in run("export", "-m", model_path, status=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["model.tokenizer.json"]
    run("export", "-m", model_path, "-o", "model.onnx", "--overwrite")
    facts = {
        entry.key: json.loads(entry.value)
        for entry in onnx.load(tmp_path / "model.onnx").metadata_props
    }
    assert facts["labels"] == fastcbm.load(model_path).classes_.tolist()
    assert (
        "also an input"
        in run("export", "-m", model_path, "-o", model_path, "--overwrite", status=2).stderr
    )
