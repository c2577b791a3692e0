"""The native tokenizer, for training and for every inference path."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastcbm import _C
from fastcbm.config import NO_CLEANING, Cleaning
from fastcbm.text.batch import Batch, Indices

UNKNOWN = "[UNK]"
INSIDE_WORD = "##"
VOWEL_POINTS = "[\u05b0-\u05bd\u05c1\u05c2\u0640\u064b-\u0652\u0670]"  # As in csrc/text/unicode.h.
VOCABULARY_RULES = "wordpiece", "lowercase", "strip_accents", "pieces_anywhere"


@dataclass(frozen=True)
class TokenRules:
    """How text is normalised and split. The defaults suit a vocabulary of whole words.

    The `VOCABULARY_RULES` belong to a vocabulary, and the others to a training set. A new rule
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
    pieces_anywhere: bool = False
    """Whether in WordPiece any token may also stand inside a word, or span several ideographs.

    Such a vocabulary also reads Arabic and Hebrew without their `VOWEL_POINTS`.
    """

    @property
    def of_vocabulary(self) -> dict[str, Any]:
        """The `VOCABULARY_RULES` by name."""
        return {name: getattr(self, name) for name in VOCABULARY_RULES}

    def reading_as(self, other: Self) -> Self:
        """Return this vocabulary's rules for another training set, given its `Corpus.rules`."""
        return replace(other, **self.of_vocabulary)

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
            ideographs_alone=not self.pieces_anywhere,
            strip_vowel_points=self.pieces_anywhere,
            plain_forms=self.plain_forms,
            ignore_markup=self.ignore_markup,
            **vars(self.cleaning),
        )


@dataclass(frozen=True)
class Tokenizer:
    """A vocabulary with its rules. A token's id is its place in `tokens`."""

    tokens: list[str]
    rules: TokenRules

    def reading_as(self, rules: TokenRules) -> Self:
        """Return this vocabulary for another training set, given its `Corpus.rules`."""
        return replace(self, rules=self.rules.reading_as(rules))

    def with_parts(self, ids: Sequence[int]) -> list[int]:
        """Add to some `ids` those that a text must pass through to reach them, and sort them."""
        return sorted(ids)

    def keeping(self, ids: Sequence[int]) -> Self:
        """Return a tokenizer of only the tokens with these ascending `ids`, numbered afresh."""
        return replace(self, tokens=[self.tokens[at] for at in ids])

    def spellings(self) -> list[str]:
        """Return the characters of a text that each token stands for."""
        return [token.removeprefix(INSIDE_WORD) or token for token in self.tokens]

    def stored(self) -> dict[str, NDArray[Any]]:
        """Return its tensors in a file. `restored_tokenizer` reads them."""
        return {"vocabulary": np.frombuffer("\n".join(self.tokens).encode(), np.uint8)}

    @cached_property
    def unknown_id(self) -> int:
        return self.tokens.index(UNKNOWN)

    @cached_property
    def _native(self) -> tuple[_C.Splitter, _C.Vocabulary]:
        rules, lines = self.rules, "\n".join(self.tokens)
        vocabulary = _C.Vocabulary(lines, self.unknown_id, rules.wordpiece, rules.pieces_anywhere)
        return rules.splitter(), vocabulary

    def encode(self, texts: Iterable[str], threads: int = 1) -> Batch:
        return Batch(*_C.encode(*self._native, texts, threads))

    def weigh_words(
        self, texts: tuple[str, ...], weights: NDArray[np.float32], offsets: Indices, threads: int
    ) -> object:
        """From a weight for each token to one for each word, as `_C.top_spans` takes them."""
        return _C.weigh_words(*self._native, texts, weights, offsets, threads)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), tuple(getattr(self, field.name) for field in fields(self))
