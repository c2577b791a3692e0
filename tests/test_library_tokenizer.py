"""Tests tables whose tokenizer the `tokenizers` library runs, and the files that hold tables."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnx_runs import ODD_TEXTS, exported
from synthetic import keyword_texts
from tokenizers import Tokenizer, implementations

import fastcbm
from fastcbm.errors import InputError
from fastcbm.text import embeddings
from fastcbm.text.hub_table import read_hub_table
from fastcbm.text.library_tokenizer import LibraryTokenizer
from fastcbm.text.scripts import ids_in

LABELS = ["parcel", "invoice", "пароль"] * 40
CORPUS = [*keyword_texts(LABELS), "привет, мир! пароли", "中文 中文 <s>"] * 3
KINDS = {
    "unigram": lambda: (implementations.SentencePieceUnigramTokenizer(), {"unk_token": "<unk>"}),
    "bpe": lambda: (implementations.SentencePieceBPETokenizer(), {}),
    "bytes": lambda: (implementations.ByteLevelBPETokenizer(), {}),
}


@pytest.fixture(scope="module", params=KINDS)
def folder(request, tmp_path_factory):
    path, (tokenizer, options) = tmp_path_factory.mktemp("table"), KINDS[request.param]()
    options |= {"special_tokens": ["<unk>", "<s>"], "show_progress": False}
    tokenizer.train_from_iterator(CORPUS, 400, **options)
    tokenizer.enable_truncation(4)
    tokenizer.save(str(path / "tokenizer.json"))
    table = torch.randn(tokenizer.get_vocab_size(), 24, generator=torch.manual_seed(0))
    weights = {"model.embed_tokens.weight": table.bfloat16()}
    safetensors.torch.save_file(weights, path / "model.safetensors")
    return path


@given(words=st.lists(st.sampled_from(["parcel", "мир!", "Invoice,", "中文", "w1", "😀"])))
def test_the_ids_are_the_library_s_however_a_text_is_spaced(folder, words):
    ours = LibraryTokenizer.of((folder / "tokenizer.json").read_text())
    theirs = Tokenizer.from_file(str(folder / "tokenizer.json"))
    theirs.no_truncation()
    texts = [" ".join(words), "\r\n ".join(words) + "\ud83d\t"]
    assert ours.encode(texts).ids.tolist() == theirs.encode(texts[0]).ids * 2


def test_dropping_other_scripts_leaves_these_texts_their_pieces(folder):
    whole, texts = read_hub_table(str(folder))[0], ["привет, мир! пароли и пароль", "мир😀"]
    kept = np.array(ids_in({"CYRILLIC"}, whole))
    fewer = whole.keeping(kept.tolist())
    assert not any("parcel" in token for token in fewer.tokens)
    assert kept[fewer.encode(texts).ids].tolist() == whole.encode(texts).ids.tolist()
    assert len(fewer.encode(["parcel 中文"]).ids)


def test_a_token_that_is_kept_can_be_reached(folder):
    whole = read_hub_table(str(folder))[0]
    wanted = whole.encode(["w1 invoice"]).ids.tolist()
    singles = [at for at, token in enumerate(whole.tokens) if len(token) == 1 or "<" in token]
    kept = np.array(whole.with_parts(list({*wanted, *singles})))
    assert len(kept) < len(whole.tokens)
    assert kept[whole.keeping(kept.tolist()).encode(["w1 invoice"]).ids].tolist() == wanted


@pytest.mark.parametrize("cleaning", [{}, {"stop_words": ("w1", "my"), "drop_symbols": True}])
def test_a_model_holds_its_tokenizer(folder, tiny, tmp_path, monkeypatch, cleaning):
    monkeypatch.setattr(embeddings, "MULTILINGUAL_TOKENS", 50)
    settings = (
        tiny | cleaning | {"embeddings": folder, "arch": "cnn", "epochs": 12, "batch_size": 8}
    )
    fastcbm.Classifier(**settings).fit(keyword_texts(LABELS), LABELS).save(tmp_path / "model")
    model, texts = fastcbm.load(tmp_path / "model", precision="fp32"), keyword_texts(LABELS, seed=1)
    assert model.score(texts, LABELS) > 0.9
    spans = [answer["spans"][0]["text"] for answer in model.explain([f"<p>{x}" for x in texts])]
    assert np.mean([label in span for label, span in zip(LABELS, spans, strict=True)]) > 0.8
    asked = [*texts[:5], *ODD_TEXTS]
    expected = pickle.loads(pickle.dumps(model)).predict_proba(asked)
    np.testing.assert_allclose(exported(model, tmp_path / "m.onnx")(asked), expected, atol=2e-5)
    script = (
        "import fastcbm, sys; fastcbm.load('model').predict(['a']); exit('torch' in sys.modules)"
    )
    assert cleaning or not subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode


@pytest.mark.parametrize("layout", ["model2vec", "static", "shards", "pickle", "none", "broken"])
def test_the_table_is_found_in_each_layout(tmp_path, layout):
    model = {"type": "WordLevel", "vocab": {"a": 0, "b": 1, "?": 2}, "unk_token": "?"}
    inner = tmp_path / "0_StaticEmbedding" if layout == "static" else tmp_path
    inner.mkdir(exist_ok=True)
    model["unk_token"] += "!" * (layout == "broken")
    (inner / "tokenizer.json").write_text(json.dumps({"model": model}))
    table, name = torch.tensor([[2.0, 4], [1, 2], [3, 0]]), "model.safetensors"
    weights = {"embedding.weight" if layout != "none" else "other": table.half()}
    if layout == "model2vec":
        weights = {"embeddings": table[1:].char(), "mapping": torch.tensor([0, 0, 1])}
        weights["weights"] = torch.tensor([2.0, 1, 1], dtype=torch.float64)
    if layout == "shards":
        index = {
            "weight_map": {"head.weight": "absent", "embedding.weight": (name := "2.safetensors")}
        }
        (inner / "model.safetensors.index.json").write_text(json.dumps(index))
    if layout == "pickle":
        torch.save(weights, inner / "pytorch_model.bin")
    else:
        safetensors.torch.save_file(weights, inner / name)
    if flaw := {"none": "none of its weights is an input table", "broken": "tokenizer fails"}.get(
        layout
    ):
        with pytest.raises(InputError, match=flaw):
            read_hub_table(str(tmp_path))
    else:
        assert read_hub_table(str(tmp_path))[1].tolist() == table.tolist()
