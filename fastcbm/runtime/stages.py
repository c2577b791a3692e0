"""Decides which texts a cheap stage of the cascade answers, and which go on."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastcbm.branches.base import Outputs
from fastcbm.config import RunSettings
from fastcbm.probabilities import to_logits
from fastcbm.runtime.blend import Blend
from fastcbm.runtime.cascade import Intervals
from fastcbm.runtime.cut import Cut
from fastcbm.runtime.model import Model
from fastcbm.text.batch import Floats


def margins(model: Model, blend: Blend, outputs: Mapping[str, Outputs]) -> Floats:
    """Return how far each text's answer under a `blend` is from another, or -1 if it is unknown.

    A number has no rival, so in regression this is how familiar the text is.
    """
    familiarity = _familiarity(outputs)
    if model.task == "classification":
        second, first = np.partition(blend.summed(outputs), -2, axis=1)[:, -2:].T
        found = first - second
    elif model.task == "multi-label":
        found = np.abs(blend.of(outputs) - to_logits(model.thresholds)).min(axis=1)
    else:
        found = familiarity
    return np.where(familiarity > 0, found, -1)


def _familiarity(outputs: Mapping[str, Outputs]) -> Floats:
    return np.minimum.reduce([one.familiarity for one in outputs.values()])


@dataclass(frozen=True)
class Stage:
    """A stage answers by its `blend`, for the texts whose margin is at least its `threshold`.

    With `intervals`, it also answers those that surely fail a filter, and no text that may or not.
    """

    blend: Blend
    threshold: float
    intervals: Intervals | None = None

    def sends(
        self, model: Model, outputs: Mapping[str, Outputs], logits: Floats, cut: Cut | None
    ) -> NDArray[np.bool_]:
        """Tell which texts go on, given the branches' `outputs` and the `logits` of their blend."""
        unknown = _familiarity(outputs) <= 0
        # The fastest setting need not rank the classes.
        unsure = margins(model, self.blend, outputs) < self.threshold if self.threshold else unknown
        if not (cut and self.intervals):
            return unsure
        low, high = self.intervals.around(cut.log_odds(model, logits))
        fails, passes = high < (bar := cut.bar(model)), (low >= bar) & (not cut.ranks_passing)
        if cut.if_given:
            fails |= cut.shortfall(model, logits) > self.threshold
        # The label of a record that passes is written, and so has to be sure too.
        return unknown | ~(fails | passes & ~(unsure & bool(model.labels)))


def stages_of(model: Model, settings: RunSettings) -> list[Stage]:
    """List the stages that the `settings` put before the whole `model`."""
    if not (cascade := model.cascade) or not settings.cascades:
        return []
    if settings.network_share is not None:
        return [Stage(cascade.blend, cascade.threshold(settings.network_share))]
    stages = [Stage(cascade.blend, cascade.threshold(cascade.safe_share), cascade.intervals)]
    if middle := cascade.middle:
        threshold = math.inf if middle.threshold is None else middle.threshold
        stages.append(Stage(middle.blend, threshold, middle.intervals))
    return stages
