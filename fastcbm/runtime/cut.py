"""Says which records a filter keeps: by which outputs, and from which threshold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastcbm.probabilities import rounded, to_answers, to_logits
from fastcbm.records.packed import take_texts
from fastcbm.runtime.cascade import Intervals
from fastcbm.runtime.model import Model
from fastcbm.runtime.scores import Scores
from fastcbm.text.batch import Doubles, Floats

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
    ranks_passing: bool = False
    """This says whether a cascade must give the whole model's score to every text that passes."""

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

    def log_odds(self, model: Model, logits: Floats) -> Doubles:
        """Return each text's score on the scale of `bar`, whichever labels the text is given."""
        chosen = to_answers(model.task, logits)[:, self.outputs].astype(np.float64)
        adds = model.task == "classification" and not self.if_given
        return on_linear_scale(model, chosen.sum(axis=1) if adds else chosen.max(axis=1))

    def bar(self, model: Model) -> float:
        """Return the threshold as log odds, or as a regression's logit."""
        if model.labels and self.threshold <= 0:
            return -np.inf
        return float(on_linear_scale(model, np.array(self.threshold - model.offset)))

    def for_ranking(self, model: Model, rough: float, intervals: Intervals) -> Self:
        """Return the cut under which a cascade can rank the best texts as the whole `model` does.

        `rough` is where its first stage, which has these `intervals`, would put the threshold.
        """
        bar = replace(self, threshold=rough).bar(model)
        middle = float(np.mean(intervals.around(np.array(bar))))
        threshold = (1 + math.tanh(middle / 2)) / 2 if model.labels else middle + model.offset
        return replace(self, threshold=threshold, ranks_passing=True)

    def shortfall(self, model: Model, logits: Floats) -> Floats:
        """Return by how much a text's `logits` miss giving it one of the labels."""
        is_multi = model.task == "multi-label"
        needed = to_logits(model.thresholds) if is_multi else logits.max(axis=1, keepdims=True)
        return (needed - logits)[:, self.outputs].min(axis=1)


def on_linear_scale(model: Model, answers: Values) -> Doubles:
    """Turn probabilities into log odds, where errors are more alike, and leave numbers so."""
    answers = answers.astype(np.float64)
    return to_logits(answers).astype(np.float64) if model.labels else answers


def tie_breakers(model: Model, texts: Sequence[str]) -> NDArray[np.float64]:
    """Hash each of the `texts` to a number from 0 to 1, which is the same in every shard."""
    return (model.rules.digests(texts) >> np.uint64(32)) / 2**32
