"""Makes an n-gram branch fit a size, with fewer features, short keys and coarse weights."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastcbm.branches.base import TooLarge
from fastcbm.branches.ngram.branch import NgramBranch, from_bf16, shortened, to_bf16
from fastcbm.branches.ngram.features import Features
from fastcbm.text.batch import Indices, offsets_of, owners_of

FEWEST_FEATURES, _WORTH_REFITTING = 100, 0.9
_KEY_BYTES, _WEIGHT_BYTES = 4.5, 0.8
_STEP_OF_SPREAD, _FREQUENCY_POWER = 0.4, 0.75


def pruned(
    whole: NgramBranch, features: Features, room: int, refit: Callable[[Features], NgramBranch]
) -> NgramBranch:
    """Keep those of a branch's `features` that matter most in `room` bytes, and `refit` them."""
    if whole.stored_bytes() <= room:
        return whole
    kept = _fitting(room, whole, features)
    if len(kept) < _WORTH_REFITTING * len(whole.keys):
        whole = refit(features := features.take(kept))
        kept = _fitting(room, whole, features)
    return _coarse(whole, kept)


def _fitting(room: int, branch: NgramBranch, features: Features) -> Indices:
    """Return the features that move the texts' scores most for their bytes, as many as fit."""
    squares = np.square(from_bf16(branch.weights)).sum(axis=1)
    squares = (
        np.bincount(owners_of(branch.starts), squares, len(branch.keys)) * branch.idf[:-1] ** 2
    )
    sizes = _KEY_BYTES + _WEIGHT_BYTES * branch.width * np.diff(branch.starts)
    ranked = np.argsort(
        -squares * np.exp(-_FREQUENCY_POWER * features.rarity) / sizes, kind="stable"
    )
    # Of features that short keys cannot tell apart, the first stays.
    ranked = ranked[np.sort(np.unique(shortened(branch.keys[ranked]), return_index=True)[1])]

    def size(count: int) -> int:
        return _coarse(branch, np.sort(ranked[:count])).stored_bytes()

    if size(len(ranked)) <= room:
        return np.sort(ranked)
    counts = np.geomspace(FEWEST_FEATURES, max(FEWEST_FEATURES, len(ranked)), 512).astype(int)
    if not (fitting := bisect_right(counts, room, key=size)):
        raise TooLarge(size(FEWEST_FEATURES) - room)
    return np.sort(ranked[: counts[fitting - 1]])


def _coarse(branch: NgramBranch, features: Indices) -> NgramBranch:
    """Keep these `features`, with their weights on a grid, and drop the blocks that become zero."""
    owners = owners_of(branch.starts)
    entries = np.flatnonzero(np.isin(owners, features, kind="table"))
    weights = from_bf16(branch.weights[entries])
    spread = float(np.sqrt(np.square(weights).sum() / max(1, np.count_nonzero(weights)))) or 1
    step = np.float32(2 ** np.round(np.log2(_STEP_OF_SPREAD * spread)))
    weights = np.round(weights / step) * step + 0  # Adding zero turns -0 into 0.
    entries, weights = entries[used := weights.any(axis=1)], weights[used]
    counts = np.bincount(owners[entries], minlength=len(branch.keys))[features]
    return replace(
        branch,
        keys=shortened(branch.keys[features]),
        idf=branch.idf[np.append(features, -1)],
        starts=offsets_of(counts).astype(np.int32),
        blocks=branch.blocks[entries],
        weights=to_bf16(weights),
    )
