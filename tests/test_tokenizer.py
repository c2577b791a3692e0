import gzip
import json
import re
import sys
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer as Library
from tokenizers import models, normalizers, pre_tokenizers

from fastcbm.text.tokenizer import UNKNOWN, Tokenizer, TokenRules

WORDS = TokenRules()
UNCASED = TokenRules(wordpiece=True, strip_accents=True)
CASED = TokenRules(wordpiece=True, lowercase=False)
SAMPLES = [
    "Unaffable naïveté, São Paulo & İstanbul's £4.50!",
    "Größere Straße ΟΔΟΣ Привет, мир",
    "中国人民 東京のタワーがすき 한국어 문장",
    "tab\tnew\nline\u00a0nbsp\u3000wide zero\u200bwidth soft\u00adhyphen \x00nul",
    "don't—“quoted” e-mail@example.com #tag 3.14 x²",
    "a" * 101 + " " + "b" * 100,
]


def pieces(tokenizer, text):
    return [tokenizer.tokens[index] for index in tokenizer.encode([text]).ids]


@pytest.fixture(scope="module")
def bert(minilm):
    ours = minilm[0]
    vocabulary = {token: index for index, token in enumerate(ours.tokens)}
    theirs = Library(models.WordPiece(vocabulary, unk_token=UNKNOWN, max_input_chars_per_word=100))
    theirs.normalizer = normalizers.BertNormalizer(lowercase=True)
    theirs.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return ours, theirs


def assert_matches_library(bert, texts):
    ours, theirs = bert
    batch, compared = ours.encode(texts, threads=2), 0
    for text, ids in zip(texts, np.split(batch.ids, batch.offsets[1:-1]), strict=True):
        # It drops a few spaces as control characters, joining the words around them.
        expected = list(theirs.encode(" ".join(text.split())).ids)
        # We keep the known parts of a word that BERT gives up on.
        if ours.unknown_id not in expected or text.isascii():
            assert ids.tolist() == expected, ascii(text)
            compared += 1
    return compared


def test_matches_the_tokenizers_library(bert, example):
    texts = [*example[0], *" ".join(SAMPLES).split(" ")]
    assert assert_matches_library(bert, texts) > len(texts) - 5


def test_matches_the_library_on_every_old_character(bert):
    # The library's tables are older than Python's.
    old = unicodedata.ucd_3_2_0
    characters = [
        character
        for character in map(chr, range(0x3400))
        if old.category(character) == unicodedata.category(character) != "Cn"
    ]
    assert assert_matches_library(bert, [f"A{c}b {c}" for c in characters]) > 2000


@pytest.mark.parametrize("name", ["ag_news", "imdb", "go_emotions", "thucnews_titles"])
def test_matches_the_library_on_real_texts(bert, shared_data, name):
    with gzip.open(shared_data / name / "train.jsonl.gz") as file:
        texts = [json.loads(line)["text"] for line in file.readlines(1 << 20)]
    if name == "thucnews_titles":
        texts = [text[start : start + 2] for text in texts for start in (0, 5)]
    assert assert_matches_library(bert, texts) > 500


MARKED = st.text(
    st.sampled_from("aeEoİ= か한\u1112\u1161\u11ab\u3099\u0301\u0323\u0338\u0344\u0bc6\u0bbeǻệ")
)


@given(st.text() | MARKED, st.sampled_from([WORDS, UNCASED, CASED]))
def test_unicode_forms_agree(text, rules):
    split = rules.splitter().split
    assert split(unicodedata.normalize("NFC", text)) == split(unicodedata.normalize("NFD", text))


@given(MARKED)
def test_words_come_out_in_nfc(text):
    assert "".join(CASED.splitter().split(text)) == unicodedata.normalize("NFC", text).replace(
        " ", ""
    )


RUNS = st.builds(
    str.__mul__, st.sampled_from([*"aZ9 .[\n\x1f\x00éя𐐨", "b\u0301", ",\u0301"]), st.integers(1, 70)
)


@given(st.lists(RUNS | st.text("aZ9 .<&@`{~", max_size=70), max_size=8).map("".join))
def test_a_word_may_end_anywhere_in_a_block_of_characters(text):
    words = re.findall(r"[\w\u0301]+|\S\u0301*", text.replace("\0", "").lower())
    assert WORDS.splitter().split(text) == words


@pytest.mark.parametrize("rules", [WORDS, UNCASED])
def test_any_white_space_splits(rules):
    for space in filter(str.isspace, map(chr, range(sys.maxunicode))):
        assert rules.splitter().split(f"a{space}b") == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Café, OK?", ["café", ",", "ok", "?"]),
        ("北京2008がんばれ", ["北", "京", "2008", "が", "ん", "ば", "れ"]),
        ("great😀❤️", ["great", "😀", "❤"]),
        ("half\ud83d emoji", ["half", "emoji"]),
        ("हिन्दी 한국어", ["हिन्दी", "한국어"]),
        (" \u200b\t", []),
    ],
)
def test_word_rules(text, words):
    assert WORDS.splitter().split(text) == words


def test_wordpiece_keeps_what_it_knows_of_a_word():
    tokenizer = Tokenizer([UNKNOWN, "great", "##est", "ก", "##ก"], UNCASED)
    assert pieces(tokenizer, "Greatest😀😀great") == ["great", "##est", UNKNOWN, "great"]
    assert pieces(tokenizer, "ก" * 300) == ["ก"] + ["##ก"] * 299


def test_word_vocabulary_has_no_pieces():
    tokenizer = Tokenizer(["play", UNKNOWN, "##ing"], WORDS)
    assert pieces(tokenizer, "play playing") == ["play", UNKNOWN]


@pytest.mark.parametrize(("unit", "tokens"), [("a", 1), ("é", 3_000_000), ("\u0301\u0323", 1)])
def test_millions_of_characters_without_a_space(unit, tokens):
    tokenizer = Tokenizer([UNKNOWN, "é", "##é"], CASED)
    assert len(tokenizer.encode([unit * 3_000_000]).ids) == tokens


@given(st.lists(st.text("ab ,é", max_size=30), max_size=8), st.integers(1, 3))
def test_a_batch_is_its_texts_in_order(texts, threads):
    tokenizer = Tokenizer([UNKNOWN, "a", "b", "##a", "##b", ","], UNCASED)
    texts = [text * 200 for text in texts]
    batch = tokenizer.encode(texts, threads)
    alone = [tokenizer.encode([text]).ids.tolist() for text in texts]
    assert batch.lengths.tolist() == list(map(len, alone))
    assert batch.ids.tolist() == [index for ids in alone for index in ids]
