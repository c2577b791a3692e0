import random

import numpy as np
import pytest

from fastcbm.records.packed import PackedTexts, take_texts
from fastcbm.text.tokenizer import TokenRules

PIECES = [
    "plain words ",
    "a",
    " ",
    "é",
    "e\u0301",
    "Ж",
    "中",
    "😀",
    "\ud83d",
    "\0",
    "<b>",
    "x" * 17,
]


def random_texts(seed):
    draw = random.Random(seed)
    return ["".join(draw.choices(PIECES, k=draw.randrange(30))) for _ in range(400)]


def test_packed_texts_are_a_sequence_of_the_same_strings():
    texts = random_texts(0)
    packed = PackedTexts.of(texts)
    assert list(packed) == texts
    assert (packed[-1], list(packed[7:1:-2])) == (texts[-1], texts[7:1:-2])
    for places in ([], [5, 0, 5]):
        assert list(take_texts(packed, places)) == take_texts(texts, places)


@pytest.mark.parametrize("threads", [1, 2])
def test_native_code_reads_packed_texts_as_it_reads_strings(threads):
    texts, rules = random_texts(threads), TokenRules(ignore_markup=True)
    places = np.arange(len(texts))[::-3]
    found = rules.digests(PackedTexts.of(texts).take(places), threads)
    assert found.tolist() == rules.digests(texts)[places].tolist()


def test_native_code_keeps_inside_the_bytes():
    noise = np.random.default_rng(0).integers(256, size=4000).astype(np.uint8)
    starts = np.arange(3990)
    assert len(TokenRules().digests(PackedTexts(noise, starts, starts + 11))) == 3990
    with pytest.raises(ValueError, match="inside the bytes"):
        TokenRules().digests(PackedTexts(noise, starts, starts + 12))
