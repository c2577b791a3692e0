"""Which texts the n-gram branch answers, and which go on to the network."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastcbm.runtime.blend import Blend
from fastcbm.runtime.layers import Floats
from fastcbm.text.ngram import Margins

# Under this, what the branch knows of a text is no more than its punctuation.
LEAST_FAMILIARITY = 0.04


def sureness(margins: Margins) -> Floats:
    """The lead of the best class over the next, or -1 for an unfamiliar text."""
    top = np.partition(margins.values, -2, axis=1)
    return np.where(margins.familiarity >= LEAST_FAMILIARITY, top[:, -1] - top[:, -2], -1)


@dataclass(frozen=True)
class Cascade:
    blend: Blend
    """Of the n-gram branch alone."""
    thresholds: list[float]
    """The sureness under which evenly spaced shares of the validation texts lie, from 0 to 1."""
    safe_share: float
    """What `--fast` sends."""

    def threshold(self, share: float) -> float:
        if share in (0, 1):
            return math.inf if share else 0
        return max(0, np.interp(share, np.linspace(0, 1, len(self.thresholds)), self.thresholds))

    def sends(self, margins: Margins, threshold: float) -> NDArray[np.bool_]:
        if not threshold:  # The fastest setting need not rank the classes.
            return ~(margins.familiarity >= LEAST_FAMILIARITY)
        return sureness(margins) < threshold
