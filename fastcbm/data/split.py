"""Which rows are held out for validation."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcbm.data.targets import Targets
from fastcbm.text.batch import Indices

Digests = NDArray[np.uint64]

VALID_SHARE = 0.1
MOST_VALID_TEXTS = 5000
MOST_VALID_SCORES = 1 << 23  # Rows times classes.
LEAST_TUNING_ROWS = 50  # Fewer held-out rows cannot tell similar settings apart.
FOLDS, FEWER_FOLDS, ROWS_FOR_FEWER_FOLDS = 5, 3, 400  # Three take half the time of five.
# A larger set has enough rows to hold a tenth out, and would take long to train on five times.
MOST_CROSS_VALIDATED_ROWS, MOST_CROSS_VALIDATED_CHARACTERS = 2500, 1_000_000


class Fold(NamedTuple):
    """Rows to train on, and others on which that training is validated."""

    train: Indices
    valid: Indices


@dataclass(frozen=True)
class Split:
    """How a run uses its rows."""

    train: Indices
    """The rows that the finished model has learnt."""
    folds: list[Fold]
    unseen: Indices
    """The places in `valid` of the texts that their fold's weights were not trained on."""

    @cached_property
    def valid(self) -> Indices:
        """The validation rows of all folds."""
        return np.concatenate([fold.valid for fold in self.folds])

    @property
    def learns_held_out(self) -> bool:
        """Whether the validation rows are learnt in the end."""
        return len(self.train) > len(self.folds[0].train)

    def shows_better(self, loss: float, than: float, nats: float = 1.0) -> bool:
        """Tell whether a mean `loss` on the unseen rows is lower by so many `nats` in all.

        A choice that mostly helps then stands, unless those rows speak against it.
        """
        return loss + nats / max(1, len(self.unseen)) < than


def are_among(digests: Digests, others: Digests) -> NDArray[np.bool_]:
    """Tell which `digests` the `others` have. `np.isin` is many times slower on a million."""
    others = np.sort(others)
    return others.searchsorted(digests) < others.searchsorted(digests, "right")


def most_valid_rows(targets: Targets) -> int:
    """Return how many rows can be validated on in bounded memory."""
    return max(1000, MOST_VALID_SCORES // max(1, len(targets.labels)))


def stratified_split(
    strata: Indices,
    digests: Digests,
    rng: np.random.Generator,
    seen: NDArray[np.bool_] | None = None,
) -> tuple[Indices, Indices]:
    """Return training and validation rows, shuffled. Copies of a text stay on one side.

    A stratum with two different texts or more is on both sides, and one with fewer in training.
    Rows that an earlier model may have `seen` are trained on, as are half of the others at least.
    """
    first_rows, text_of, groups = _shuffled_strata(strata, digests, rng)
    share = min(VALID_SHARE, MOST_VALID_TEXTS / len(digests))
    held = np.zeros(len(first_rows), bool)
    for stratum in groups:
        free = stratum if seen is None else stratum[~seen[first_rows[stratum]]]
        wanted = max(1, round(share * len(stratum)))
        held[free[: min(len(stratum) - 1, wanted, (len(free) + 1) // 2)]] = True

    # A text under two labels may have taken a stratum's only row with it.
    trained = np.bincount(strata[~held[text_of]], minlength=strata.max() + 1)
    held[text_of[trained[strata] == 0]] = False
    rows = rng.permutation(len(digests))
    return rows[~held[text_of[rows]]], rows[held[text_of[rows]]]


def stratified_folds(
    strata: Indices, digests: Digests, rng: np.random.Generator, count: int = FOLDS
) -> list[Fold]:
    """Deal each stratum's texts out to the folds, so that classes of equal size stay so in each.

    Copies of a text stay together, and a stratum's only text is always trained on.
    """
    first_rows, text_of, groups = _shuffled_strata(strata, digests, rng)
    fold_of = np.full(len(first_rows), -1)
    for stratum in filter(lambda texts: len(texts) > 1, groups):
        fold_of[stratum] = np.arange(len(stratum)) % count
    rows = rng.permutation(len(digests))
    folds = (fold_of[text_of[rows]] == number for number in range(fold_of.max() + 1))
    return [Fold(rows[~held], rows[held]) for held in folds]


def _shuffled_strata(
    strata: Indices, digests: Digests, rng: np.random.Generator
) -> tuple[Indices, Indices, list[Indices]]:
    """Number the distinct texts. Return each one's first row, each row's text, and the strata."""
    _, first_rows, text_of = np.unique(digests, return_index=True, return_inverse=True)
    texts = rng.permutation(len(first_rows))
    of_texts = strata[first_rows[texts]]
    ends = np.bincount(of_texts).cumsum()[:-1]
    return first_rows, text_of, np.split(texts[of_texts.argsort(kind="stable")], ends)
