"""The one tokenizer, for training and for every inference path."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fastcbm import _C
from fastcbm.config import NO_CLEANING, Cleaning
from fastcbm.text.batch import Batch, Indices

UNKNOWN = "[UNK]"
INSIDE_WORD = "##"


@dataclass(frozen=True)
class TokenRules:
    """How text is normalised and split. The defaults suit a vocabulary of whole words.

    The first three fields belong to a vocabulary, and the others to a training set. A new rule
    defaults to off, so that a stored model reads its texts as it always did.
    """

    wordpiece: bool = False
    lowercase: bool = True
    strip_accents: bool = False
    cleaning: Cleaning = NO_CLEANING
    plain_forms: bool = False
    """Whether text is read in NFKC, a zero-width space as a space, and a Turkish İ as an I."""
    ignore_markup: bool = False
    """Whether HTML's tags are skipped, and its entities read as their characters."""

    def reading_as(self, other: Self) -> Self:
        """Return this vocabulary's rules for another training set, given its `Corpus.rules`."""
        return replace(
            other,
            wordpiece=self.wordpiece,
            lowercase=self.lowercase,
            strip_accents=self.strip_accents,
        )

    @property
    def for_words(self) -> "TokenRules":
        """Return the same rules for whole lowercase words, which is how the n-grams read a text.

        An English WordPiece table strips the marks that other scripts need.
        """
        return TokenRules().reading_as(self)

    def digests(self, texts: Iterable[str], threads: int = 1) -> NDArray[np.uint64]:
        """Hash each text's words, so that copies are equal. A text with no words gets 0."""
        return self.for_words.splitter().digests(texts, threads)

    def splitter(self) -> _C.Splitter:
        return _C.Splitter(
            self.lowercase,
            self.strip_accents,
            symbols_alone=not self.wordpiece,
            plain_forms=self.plain_forms,
            ignore_markup=self.ignore_markup,
            **vars(self.cleaning),
        )


@dataclass(frozen=True)
class Tokenizer:
    """A vocabulary with its rules. A token's id is its place in `tokens`."""

    tokens: list[str]
    rules: TokenRules

    @cached_property
    def unknown_id(self) -> int:
        return self.tokens.index(UNKNOWN)

    @cached_property
    def _native(self) -> tuple[_C.Splitter, _C.Vocabulary]:
        vocabulary = _C.Vocabulary("\n".join(self.tokens), self.unknown_id, self.rules.wordpiece)
        return self.rules.splitter(), vocabulary

    def encode(self, texts: Iterable[str], threads: int = 1) -> Batch:
        return Batch(*_C.encode(*self._native, texts, threads))

    def weigh_words(
        self, texts: tuple[str, ...], weights: NDArray[np.float32], offsets: Indices, threads: int
    ) -> object:
        """From a weight for each token to one for each word, as `_C.top_spans` takes them."""
        return _C.weigh_words(*self._native, texts, weights, offsets, threads)

    def __reduce__(self) -> tuple[type, tuple[list[str], TokenRules]]:
        return Tokenizer, (self.tokens, self.rules)
