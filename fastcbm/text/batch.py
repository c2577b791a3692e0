"""Tokenised texts, packed end to end."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Texts = Callable[[], Iterable[Sequence[str]]]
"""Gives the same texts in batches, anew at each call."""


def offsets_of(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return where each text starts and the last one ends, given their `lengths`."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def owners_of(offsets: NDArray[np.integer[Any]]) -> Indices:
    """Return the text or row that each item belongs to, given their `offsets`."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def _positions(starts: Indices, lengths: Indices) -> Indices:
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


@dataclass(frozen=True, slots=True)
class Batch:
    """Text `i` is `ids[offsets[i] : offsets[i + 1]]`."""

    ids: NDArray[np.int32]
    offsets: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> NDArray[np.int64]:
        return self.offsets[1:] - self.offsets[:-1]

    def positions(self, texts: Indices) -> Indices:
        """Return where in `ids` the tokens of the given texts are, in the given order."""
        starts = self.offsets[texts]
        return _positions(starts, self.offsets[texts + 1] - starts)

    def take(self, texts: Indices) -> Self:
        """Return the given texts, in the given order."""
        lengths = self.offsets[texts + 1] - self.offsets[texts]
        return type(self)(self.ids[self.positions(texts)], offsets_of(lengths))

    def spans(self, skipped: Indices, lengths: Indices) -> Self:
        """Return a stretch of each text."""
        positions = _positions(self.offsets[:-1] + skipped, lengths)
        return type(self)(self.ids[positions], offsets_of(lengths))

    def runs(self, max_tokens: int, max_texts: int) -> Iterator[Self]:
        """Yield consecutive texts within both limits. A text over `max_tokens` comes alone."""
        if len(self.ids) <= max_tokens and len(self) <= max_texts:
            yield self
            return
        first = 0
        while first < len(self):
            start = self.offsets[first]
            fitting = int(self.offsets.searchsorted(start + max_tokens, "right")) - 1
            last = max(first + 1, min(fitting, first + max_texts))
            offsets = self.offsets[first : last + 1]
            yield type(self)(self.ids[start : offsets[-1]], offsets - start)
            first = last
