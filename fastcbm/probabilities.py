"""Converts between logits and probabilities."""

from functools import reduce
from operator import add
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcbm.config import Task
from fastcbm.text.batch import Floats

# numpy reduces each row by a call of its own, so short rows are faster a column at a time.
_FEW_COLUMNS = 8


def row_maxima(x: Any, arrays: ModuleType = np) -> Any:
    """Return each row's largest value as a column. `arrays` is the library that `x` is of."""
    is_narrow = x.shape[1] < _FEW_COLUMNS
    return (reduce(arrays.maximum, x.T) if is_narrow else arrays.amax(x, axis=1))[:, None]


def row_sums(x: Any) -> Any:
    """Return the sum of each row of `x`, as a column."""
    return (reduce(add, x.T) if x.shape[1] < _FEW_COLUMNS else x.sum(axis=1))[:, None]


def to_logits(probabilities: list[float] | NDArray[np.float64]) -> Floats:
    """Return the log odds of the `probabilities`, which are finite even for 0 and 1."""
    inside = np.clip(probabilities, 1e-9, 1 - 1e-9)
    return np.log(inside / (1 - inside)).astype(np.float32)


def sigmoid(logits: Floats) -> Floats:
    """Turn each of the `logits` into a probability."""
    return np.reciprocal(1 + np.exp(-logits.clip(-80, None)))


def softmax(logits: Floats) -> Floats:
    """Turn each row of `logits` into probabilities that add up to 1."""
    powers = np.exp(logits - row_maxima(logits))
    powers /= row_sums(powers)
    return powers


def to_answers(task: Task, logits: Floats) -> Floats:
    """Turn `logits` into probabilities, as the `task` has them. A regression's stay as they are."""
    if task == "regression":
        return logits
    return softmax(logits) if task == "classification" else sigmoid(logits)


def rounded(scores: NDArray[np.floating[Any]]) -> NDArray[np.float64]:
    """Round `scores` as they are written, which is how filters and thresholds must see them."""
    return scores.astype(np.float64).round(6)
