"""Which n-grams a model keeps, and how rare each is."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcbm import _C
from fastcbm.branches.ngram.branch import NgramBranch, shortened
from fastcbm.text.batch import Floats, Indices, Texts

MOST_FEATURES = 1 << 19
_MOST_COUNTED = 1 << 23

Keys = NDArray[np.uint64]


class Features(NamedTuple):
    """The hashes of a model's features. `idf` has one more item, for all others."""

    keys: Keys
    idf: Floats
    with_characters: bool
    rarity: Floats
    """This is the idf of each feature, even where `idf` itself is flat."""

    def flattened(self) -> "Features":
        """Weigh all features alike. What a long text's style shows in is its commonest words."""
        return self._replace(idf=np.ones_like(self.idf))

    def take(self, places: Indices) -> "Features":
        idf = self.idf[np.append(places, -1)]
        return Features(self.keys[places], idf, self.with_characters, self.rarity[places])

    def vectoriser(self) -> _C.NgramVectoriser:
        return _C.NgramVectoriser(self.keys, self.idf, self.with_characters)


def choose_features(
    texts: Texts,
    originals: Texts,
    splitter: _C.Splitter,
    with_characters: bool = False,
    inherited: NgramBranch | None = None,
    threads: int = 1,
) -> Features:
    """Return the features of the `texts`, commonest first, so that the most read lie together.

    A pair, a character n-gram or a word with a digit is kept only if two of the `originals` have
    it, which are the `texts` without their copies. Otherwise a model's scores would give away a
    secret of one text. Inherited features come before all, and keep their idf, which their weights
    were fitted to.
    """
    keys, counts, total = _count(texts(), splitter, _C.NgramGroup.plain, threads)
    shares = (1 + counts) / (1 + total)
    for group in (_C.NgramGroup.revealing, _C.NgramGroup.characters)[: 1 + with_characters]:
        others, counts, distinct = _count(originals(), splitter, group, threads)
        # A stem may be both plain and revealing.
        shared = (counts > 1) & ~np.isin(others, keys, assume_unique=True)
        keys = np.append(keys, others[shared])
        shares = np.append(shares, (1 + counts[shared]) / (1 + distinct))
    if inherited:
        room = (1 << _C.NGRAM_FEATURE_BITS) - min(len(keys), MOST_FEATURES)
        old = np.sort(inherited.idf[:-1].argsort(kind="stable")[:room])
        if inherited.has_short_keys:
            keys, first = np.unique(shortened(keys), return_index=True)
            shares = shares[first]
        new = ~np.isin(keys, inherited.keys)
        keys, shares = keys[new], shares[new]
    kept = np.argsort(-shares, kind="stable")[:MOST_FEATURES]
    keys, idf = keys[kept], (1 - np.log(np.append(shares[kept], 1 / (1 + total))))
    if inherited:
        idf[-1] = max(idf[-1], inherited.idf[-1])
        keys, idf = np.append(inherited.keys[old], keys), np.append(inherited.idf[old], idf)
    idf = idf.astype(np.float32)
    return Features(keys, idf, with_characters, idf[:-1])


def _count(
    texts: Iterable[Sequence[str]], splitter: _C.Splitter, group: _C.NgramGroup, threads: int
) -> tuple[Keys, Indices, int]:
    """Return the keys in order, how many texts have each, and how many texts there are."""
    keys, counts, total = np.zeros(0, np.uint64), np.zeros(0, np.int64), 0
    waiting: list[Keys] = []

    def merged() -> tuple[Keys, Indices]:
        new_keys, new_counts = np.unique(np.concatenate([keys[:0], *waiting]), return_counts=True)
        waiting.clear()
        places = np.atleast_1d(keys.searchsorted(new_keys))
        known = places < len(keys)
        known[known] = keys[places[known]] == new_keys[known]
        counts[places[known]] += new_counts[known]
        at = places[~known]
        return np.insert(keys, at, new_keys[~known]), np.insert(counts, at, new_counts[~known])

    for batch in texts:
        total += len(batch)
        waiting.append(_C.ngram_keys(splitter, batch, group, threads)[0])
        if sum(map(len, waiting)) >= _MOST_COUNTED // 2:
            keys, counts = merged()
            if len(keys) > _MOST_COUNTED:  # Bounds memory, at the cost of rare features only.
                common = np.sort(np.argsort(-counts, kind="stable")[: _MOST_COUNTED // 2])
                keys, counts = keys[common], counts[common]
    return *merged(), total
