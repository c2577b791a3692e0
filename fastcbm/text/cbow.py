"""Word vectors trained on the corpus itself, by word2vec's continuous bag of words."""

import sys
from collections.abc import Iterator, Set
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastcbm.errors import InputError
from fastcbm.text.batch import Texts
from fastcbm.text.tokenizer import TokenRules

WIDTH = 64
WINDOW, RATE = 3, 0.1  # At gensim's defaults, a small corpus leaves rare words all alike.
# A small corpus needs many passes, and a large one repeats itself.
ENOUGH_WORDS, MOST_PASSES = 5_000_000, 40
_MOST_SENTENCE_WORDS = 10_000  # gensim ignores the rest.
_FIRST_WITHOUT_GENSIM = (3, 14)


@dataclass(frozen=True)
class _Sentences:
    texts: Texts
    rules: TokenRules
    words: Set[str]

    def __iter__(self) -> Iterator[list[str]]:
        split = self.rules.splitter().split
        for batch in self.texts():
            for text in batch:
                words = [word for word in split(text) if word in self.words]
                for start in range(0, len(words), _MOST_SENTENCE_WORDS):
                    yield words[start : start + _MOST_SENTENCE_WORDS]


def train_cbow(
    texts: Texts, rules: TokenRules, words: Set[str], seed: int
) -> tuple[list[str], NDArray[np.float32]]:
    """Return the given words of the texts, and their vectors. Other words are skipped."""
    if not words:
        return [], np.empty((0, WIDTH), np.float32)
    try:
        from gensim.models import Word2Vec
    except ModuleNotFoundError:
        if sys.version_info[:2] >= _FIRST_WITHOUT_GENSIM:
            raise InputError(
                '`embeddings="cbow"`, the default of `arch="cnn-svm"`, needs gensim, which has no '
                "wheel for Python 3.14 or later. Train on Python 3.13, or give `embeddings` a "
                "vector file, minilm or none."
            ) from None
        raise

    sentences = _Sentences(texts, rules, words)
    # With more workers, the result would depend on their timing.
    model = Word2Vec(
        vector_size=WIDTH,
        window=WINDOW,
        alpha=RATE,
        min_count=1,
        workers=1,
        seed=seed,
    )
    model.build_vocab(sentences)
    passes = min(MOST_PASSES, -(-ENOUGH_WORDS // model.corpus_total_words))
    model.train(sentences, total_words=model.corpus_total_words, epochs=passes)
    return model.wv.index_to_key, model.wv.vectors
