"""Which rows are held out for validation."""

import numpy as np
from numpy.typing import NDArray

from fastcbm.text.batch import Indices

VALID_SHARE = 0.1
MOST_VALID_TEXTS = 5000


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
