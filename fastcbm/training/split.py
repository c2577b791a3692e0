"""Which rows are held out for validation."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fastcbm.text.batch import Indices

VALID_SHARE = 0.1
MOST_VALID_TEXTS = 5000
LEAST_SCORED_TEXTS = 2000


@dataclass(frozen=True)
class Split:
    train: Indices
    valid: Indices
    unseen: Indices
    """The places in `valid` of the texts that are not in `train` too."""

    @classmethod
    def of(cls, train: Indices, valid: Indices, digests: NDArray[np.uint64]) -> Self:
        return cls(train, valid, np.flatnonzero(~np.isin(digests[valid], digests[train])))

    @property
    def scored(self) -> Indices:
        """The validation rows, topped up with training rows for checks that need no labels."""
        return np.append(self.valid, self.train[: max(0, LEAST_SCORED_TEXTS - len(self.valid))])


def stratified_split(
    strata: Indices, digests: NDArray[np.uint64], rng: np.random.Generator
) -> tuple[Indices, Indices]:
    """Training and validation rows, shuffled. Copies of a text stay on one side.

    A stratum with two different texts or more is on both sides, and one with fewer in training.
    """
    _, first_rows, text_of = np.unique(digests, return_index=True, return_inverse=True)
    share = min(VALID_SHARE, MOST_VALID_TEXTS / len(digests))
    texts = rng.permutation(len(first_rows))
    of_texts = strata[first_rows[texts]]
    held = np.zeros(len(texts), bool)
    for stratum in np.split(
        texts[of_texts.argsort(kind="stable")], np.bincount(of_texts).cumsum()[:-1]
    ):
        held[stratum[: min(len(stratum) - 1, max(1, round(share * len(stratum))))]] = True

    # A text under two labels may have taken a stratum's only row with it.
    trained = np.bincount(strata[~held[text_of]], minlength=strata.max() + 1)
    held[text_of[trained[strata] == 0]] = False
    rows = rng.permutation(len(digests))
    return rows[~held[text_of[rows]]], rows[held[text_of[rows]]]
