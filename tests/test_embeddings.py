import gzip
import json

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

from fastcbm.errors import InputError
from fastcbm.text import embeddings
from fastcbm.text.hub_table import read_hub_table
from fastcbm.text.tokenizer import UNKNOWN, TokenRules
from fastcbm.text.vector_file import read_vectors

VECTORS = {"the": [1, 2, 3], "Café": [4, 5, 6], "7": [0.5, -1e-3, 0]}
GLOVE = "".join(f"{word} {' '.join(map(str, row))}\n" for word, row in VECTORS.items()).encode()
BINARY = b"3 3\n" + b"".join(
    f"{w} ".encode() + np.array(r, "<f4").tobytes() + b"\n" for w, r in VECTORS.items()
)


def start(source, texts):
    return embeddings.starting_embeddings(
        str(source), lambda: [texts], TokenRules(), np.random.default_rng(0)
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("glove.txt", GLOVE),
        ("glove.840B.txt", GLOVE + b". . . 9 9 9\nat name@domain.com 8 8 8\n.\xc2\xa0. 7 7 7\n"),
        ("spaces_first.txt", b". . . 9 9 9\n" + GLOVE),
        ("fasttext.vec", b"3 3\n" + GLOVE.replace(b"\n", b" \n")),
        ("windows.txt", b"\xef\xbb\xbf" + GLOVE.replace(b"\n", b"\r\n") + b"\r\n"),
        ("blank_first.txt", b"\n" + GLOVE),
        ("tabs.txt", GLOVE.replace(b" ", b"\t")),
        ("fasttext.vec.gz", gzip.compress(b"3 3\n" + GLOVE)),
        ("word2vec.bin", BINARY),
        ("word2vec.bin.gz", gzip.compress(BINARY)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_vector_formats(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    words, table = read_vectors(tmp_path / name, set(), 10, TokenRules())
    assert words == ["the", "café", "7"]
    np.testing.assert_allclose(table, list(VECTORS.values()))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("short.txt", GLOVE + b"cut 1 2\n", "line 4: expected a word and 3 numbers"),
        ("long.txt", GLOVE + b"more 1 2 3 4\n", "line 4: expected a word and 3 numbers"),
        ("nan.txt", GLOVE + b"bad nan 1 2\n", "not finite"),
        ("cut.vec", b"9 3\n" + GLOVE, "has 3 of its 9 words"),
        ("empty.txt", b"", "not a vector file"),
        ("short.bin", BINARY[:-8], "cut short"),
        ("fasttext.bin", b"\xba\x16\x4f\x2f\x0c\x00\x00\x00 , \n", r"fastText's \.vec"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_vector_files(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_vectors(tmp_path / name, set(), 10, TokenRules())


def test_a_huge_file_gives_the_training_words_and_its_commonest(tmp_path):
    (tmp_path / "v.txt").write_text("Apple 1 1\na 2 2\nb 3 3\nrare 4 4\napple 5 5\nAPPLE 6 6\n")
    words, table = read_vectors(tmp_path / "v.txt", {"rare"}, 2, TokenRules())
    assert dict(zip(words, table[:, 0], strict=True)) == {"apple": 5, "a": 2, "rare": 4}


def test_words_that_a_file_lacks_get_rows(tmp_path):
    (tmp_path / "v.txt").write_bytes(GLOVE)
    tokenizer, table = start(tmp_path / "v.txt", ["the novel", "a novel"])
    assert tokenizer.tokens == ["the", "café", "7", UNKNOWN, "novel"]
    assert table.shape == (5, 3)
    with pytest.raises(InputError, match="none of the training set's words"):
        start(tmp_path / "v.txt", ["ein Roman"])


def test_none_is_the_words_of_two_texts_or_more():
    tokenizer, table = start("none", ["b a c c", "A!", "a b!"])
    assert tokenizer.tokens == [UNKNOWN, "a", "!", "b"]
    assert table.shape == (4, 300)


def test_a_bert_folder_is_centred_and_gains_missing_characters(tmp_path):
    (tmp_path / "vocab.txt").write_text(f"{UNKNOWN}\nA\n##b\n")
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": False}))
    weights = {"bert.embeddings.word_embeddings.weight": np.arange(12, dtype="f2").reshape(3, 4)}
    safetensors.numpy.save_file(weights, tmp_path / "model.safetensors")
    tokenizer, table = start(tmp_path, ["Ab😀 жb", "ж A😀 я я"])
    assert tokenizer.tokens == [UNKNOWN, "A", "##b", "##😀", "ж"]
    np.testing.assert_allclose(table[:3].mean(0), 0, atol=1e-6)
    assert table[:3].std() == pytest.approx(embeddings.PRETRAINED_STD)


@pytest.mark.parametrize("lowercase", [True, False])
def test_a_bert_folder_may_have_only_tokenizer_json_and_bf16_weights(tmp_path, lowercase):
    from tokenizers import Tokenizer, models, normalizers

    theirs = Tokenizer(models.WordPiece({"a": 1, UNKNOWN: 0, "##b": 2}))
    theirs.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    theirs.save(str(tmp_path / "tokenizer.json"))
    weights = {"embeddings.word_embeddings.weight": torch.arange(6).view(3, 2).bfloat16()}
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    tokenizer, table = read_hub_table(str(tmp_path))
    assert tokenizer.tokens == [UNKNOWN, "a", "##b"]
    assert tokenizer.rules == TokenRules(True, lowercase, lowercase)
    assert table.tolist() == [[0, 1], [2, 3], [4, 5]]
    Tokenizer(models.BPE()).save(str(tmp_path / "tokenizer.json"))
    with pytest.raises(InputError, match="no input table that fits"):
        read_hub_table(str(tmp_path))


def test_minilm(minilm):
    tokenizer, table = minilm
    assert table.shape == (30522, 384)
    assert [tokenizer.tokens[i] for i in tokenizer.encode(["Tokenizing"]).ids] == [
        "token",
        "##izing",
    ]


def test_an_unreachable_hub_names_the_way_out(run, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    run("train", "--size", "small", "--epochs", 1, "-o", "default.fcbm", env=offline)
    message = run("train", "--encoder", "none", status=1, env=offline).stderr
    assert "Cannot reach the Hugging Face hub" in message
    assert "--embeddings none" in message


@pytest.mark.parametrize("source", ["vectors/glove.6B.300d.txt", "./a/b/c"])
def test_a_missing_file_is_not_taken_for_a_hub_model(source, monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    with pytest.raises(InputError, match="does not exist"):
        start(source, ["a"])
