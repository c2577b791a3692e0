"""What a model stores of its cascade: the cheap stages, and how far each can be trusted.

The n-grams come first. Then may come the network's convolutions, and last the whole model.
"""

import math
from dataclasses import dataclass

import numpy as np

from fastcbm.runtime.blend import Blend
from fastcbm.text.batch import Doubles, Floats


@dataclass(frozen=True)
class Intervals:
    """How far `below` and `above` a stage's `scores` the whole model's can be expected.

    A score here is a label's log odds, or a regression's logit.
    """

    scores: list[float]
    below: list[float]
    above: list[float]

    def around(self, scores: Doubles) -> tuple[Doubles, Doubles]:
        """Return the lower and the upper end of each score's interval."""
        below, above = (np.interp(scores, self.scores, side) for side in (self.below, self.above))
        return scores - below, scores + above


@dataclass(frozen=True, eq=False)
class Middle:
    """The last layer of a `MiddleScorer`, whose outputs stand in for the network's in a `blend`."""

    weight: Floats
    bias: Floats
    blend: Blend
    threshold: float | None
    """The margin from which it answers, or None if it settles only filters."""
    share: float
    """The share of all validation texts that went on to the whole model."""
    intervals: Intervals


@dataclass(frozen=True)
class Cascade:
    """The first stage of a model, the margins under which it hands a text on, and any middle."""

    blend: Blend
    """It calibrates the cheapest branch alone."""
    thresholds: list[float]
    """The margins under which evenly spaced shares of the validation texts lie, from 0 to 1."""
    safe_share: float
    """The share of texts that `fast` sends on."""
    intervals: Intervals | None = None
    """Without these, `fast` takes no notice of a filter."""
    middle: Middle | None = None

    @property
    def branch(self) -> str:
        return next(iter(self.blend.scales))

    def threshold(self, share: float) -> float:
        """Return the margin under which this `share` of the validation texts lie."""
        if share in (0, 1):
            return math.inf if share else 0
        return max(0, np.interp(share, np.linspace(0, 1, len(self.thresholds)), self.thresholds))
