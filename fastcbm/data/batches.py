"""Which tokens each step sees. It follows from the seed alone, so a resumed run sees the same."""

import numpy as np
from numpy.typing import NDArray

from fastcbm.text.batch import Batch, Indices

BATCHES_SORTED_TOGETHER = 32
MOST_TEXT_TOKENS = 16384


def epoch_batches(
    rows: Indices, lengths: Indices, size: int, rng: np.random.Generator
) -> list[Indices]:
    """Return shuffled batches, each of texts of similar length."""
    batches = []
    pool_size = size * BATCHES_SORTED_TOGETHER
    for pool in np.split(rng.permutation(rows), range(pool_size, len(rows), pool_size)):
        by_length = pool[lengths[pool].argsort(kind="stable")]
        batches += np.split(by_length, range(size, len(pool), size))
    return [batches[index] for index in rng.permutation(len(batches))]


def bounded(texts: Batch, rng: np.random.Generator) -> Batch:
    """Cut a random stretch out of each text that is so long that it would take gigabytes."""
    excess = np.maximum(texts.lengths - MOST_TEXT_TOKENS, 0)
    return texts.spans(rng.integers(excess + 1), texts.lengths - excess) if excess.any() else texts


def token_uses(rows: NDArray[np.int32], count: int) -> NDArray[np.int32]:
    """Return where the uses of each of `count` rows end, and then the tokens in order of `rows`."""
    # numpy sorts values with vector instructions, ten times as fast as its stable `argsort`.
    keys = np.sort(rows.astype(np.int64) << 32 | np.arange(len(rows)))
    ends = np.bincount(rows, minlength=count).cumsum()
    return np.concatenate([ends, keys & 0xFFFFFFFF], dtype=np.int32)
