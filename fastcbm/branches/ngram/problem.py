"""What a solver of the n-gram branch is given."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcbm import _C
from fastcbm.branches.ngram.branch import NgramBranch
from fastcbm.branches.ngram.features import Features
from fastcbm.data.objective import Objective
from fastcbm.data.packed import PackedFile
from fastcbm.text.batch import Batch, Floats, Indices, offsets_of
from fastcbm.text.tokenizer import TokenRules

_FEATURE_MASK = (1 << _C.NGRAM_FEATURE_BITS) - 1
_LEAST_PASSES = 2


class Start(NamedTuple):
    """The branch of `init`."""

    branch: NgramBranch
    outputs: dict[int, int]
    """It maps our outputs to those of the `branch` that mean the same."""
    centre: float


@dataclass(frozen=True)
class Problem:
    """The `terms` of all rows, of which the `train` rows are to be learnt."""

    features: Features
    rules: TokenRules
    terms: PackedFile
    train: Indices
    objective: Objective
    start: Start | None
    seed: int

    def features_in(self, rows: Indices) -> Batch:
        """Return the numbers of the features that each of the `rows` has."""
        terms = self.terms.all.take(rows)
        return Batch(terms.ids & _FEATURE_MASK, terms.offsets)

    def count_texts(self, rows: Indices) -> Indices:
        """Count the `rows` that have each feature."""
        counts = np.zeros(len(self.features.keys), np.int64)
        for some in self.terms.visits(rows):
            np.add.at(counts, self.features_in(some).ids, 1)
        return counts

    def passes(self, most: int, enough_steps: int) -> int:
        """Return how often to visit each row. A large set repeats itself, and needs few passes."""
        return min(most, max(_LEAST_PASSES, enough_steps // len(self.train)))

    @cached_property
    def inherited_places(self) -> Indices:
        """The place of each feature of `start` among ours, or -1."""
        assert self.start
        ours, places = self.features.keys, np.full(len(self.start.branch.keys), -1)
        _, at, theirs = np.intersect1d(ours, self.start.branch.keys, return_indices=True)
        places[theirs] = at
        return places

    def branch(
        self, features: Indices, blocks: Indices, weights: NDArray[np.uint16], bias: Floats
    ) -> NgramBranch:
        """Return the branch in which each row of `weights` is for that feature and that block."""
        keys, idf, with_characters, _ = self.features
        order = features.argsort(kind="stable")
        starts = offsets_of(np.bincount(features, minlength=len(keys))).astype(np.int32)
        arrays = (
            starts,
            blocks[order].astype(np.int32),
            weights[order].copy("C"),
            bias.astype(np.float32),
        )
        return NgramBranch(keys, idf, *arrays, self.rules, with_characters)
