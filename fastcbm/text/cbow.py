"""Word vectors trained on the corpus itself, by word2vec's continuous bag of words."""

import numpy as np

from fastcbm import _C
from fastcbm.text.batch import Floats, Texts
from fastcbm.text.tokenizer import UNKNOWN, Tokenizer, TokenRules

WIDTH = 64
WINDOW, RATE = 3, 0.1  # At word2vec's defaults, a small corpus leaves rare words all alike.
# A small corpus needs many passes, and a large one repeats itself.
ENOUGH_WORDS, MOST_PASSES = 5_000_000, 40


def train_cbow(texts: Texts, rules: TokenRules, words: list[str], seed: int) -> Floats:
    """Return a vector for each of these `words` of the `texts`. Other words are skipped."""
    if not words:
        return np.empty((0, WIDTH), np.float32)
    tokenizer, counts = Tokenizer([*words, UNKNOWN], rules), np.zeros(len(words) + 1, np.int64)
    for batch in texts():
        counts += np.bincount(tokenizer.encode(batch).ids, minlength=len(counts))
    passes = min(MOST_PASSES, -(-ENOUGH_WORDS // int(counts[:-1].sum())))
    left = total = passes * int(counts.sum())
    counts[-1] = 0
    model = _C.Cbow(counts, WIDTH, WINDOW, seed)
    for _ in range(passes):
        for tokens in map(tokenizer.encode, texts()):
            first_rate, left = RATE * left / total, left - len(tokens.ids)
            model.learn(tokens.ids, tokens.offsets, first_rate, RATE * left / total)
    return model.vectors()[:-1]
