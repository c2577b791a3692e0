"""Says which records a filter keeps: by which outputs, and from which threshold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcbm.probabilities import rounded
from fastcbm.records.packed import take_texts
from fastcbm.runtime.model import Model
from fastcbm.runtime.scores import Scores

Values = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class Cut:
    """A record passes if its score, as it is written, is at least `threshold`."""

    outputs: tuple[int, ...]
    """The score is that of these labels, or for regression that of the one output."""
    threshold: float
    if_given: bool = False
    """This says whether a label counts only if the record is given it."""
    tie_share: float = 1
    """This share of the texts that score exactly the threshold passes."""

    def scores_of(self, scores: Scores, values: Values | None = None) -> NDArray[np.float64]:
        """Return what is compared with the threshold, which is -inf where nothing can pass.

        `values` are the `written_values` of the `scores`, for a caller that has them already.
        """
        values = scores.written_values() if values is None else values
        task, outputs, counts = scores.model.task, list(self.outputs), scores.has_tokens
        if task == "regression":
            chosen = values[:, 0]
        elif task == "classification" and self.if_given:
            best = scores.best()
            chosen = rounded(values[np.arange(len(best)), best])
            counts = counts & np.isin(np.arange(values.shape[1]), outputs)[best]
        elif task == "classification":
            chosen = rounded(values[:, outputs].sum(axis=1))
        else:
            given = scores.given()[:, outputs] if self.if_given else True
            chosen = rounded(np.where(given, values[:, outputs], -np.inf).max(axis=1))
        return np.where(counts, chosen, -np.inf)

    def passes(
        self, scores: Scores, texts: Sequence[str], values: Values | None = None
    ) -> NDArray[np.bool_]:
        """Tell which of the `texts` pass, given their `scores`. `values` is as in `scores_of`."""
        compared = self.scores_of(scores, values)
        passes = (compared >= self.threshold) & (compared > -np.inf)
        if self.tie_share < 1 and len(tied := np.flatnonzero(compared == self.threshold)):
            passes[tied] &= tie_breakers(scores.model, take_texts(texts, tied)) < self.tie_share
        return passes


def tie_breakers(model: Model, texts: Sequence[str]) -> NDArray[np.float64]:
    """Hash each of the `texts` to a number from 0 to 1, which is the same in every shard."""
    return (model.rules.digests(texts) >> np.uint64(32)) / 2**32
