"""Weights in fewer bits: int8 with a scale for each row, or floats with a short mantissa."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcbm.architecture import Weights
from fastcbm.text.batch import Floats

SCALES = "_scales"
_SCALE_BITS = 7


def quantised(weights: Weights, suffixes: tuple[str, ...], levels: Any = 127) -> Weights:
    """Return the `weights`, with those whose names have one of the `suffixes` in int8.

    A row's largest value becomes `levels`, which may be a column. Fewer levels compress better.
    """
    stored = dict(weights)
    for name in filter(lambda name: name.endswith(suffixes), weights):
        weight = weights[name].astype(np.float32, copy=False)
        scales = np.abs(weight).max(axis=-1, keepdims=True, initial=1e-12) / np.float32(levels)
        scales = rounded(scales, _SCALE_BITS)
        values = (weight / scales).round().clip(-127, 127)
        stored[name], stored[name + SCALES] = values.astype(np.int8), scales
    return stored


def rounded(values: NDArray[Any], bits: int) -> NDArray[Any]:
    """Round floats to so many `bits` of mantissa. The zeros in their place compress to nothing."""
    dropped = np.finfo(values.dtype).nmant - bits
    integers = np.ascontiguousarray(values).view(f"u{values.itemsize}")
    return ((integers + (1 << dropped - 1)) >> dropped << dropped).view(values.dtype)


def dequantised(stored: Weights) -> Weights:
    """Undo `quantised`."""
    return {
        name: weight * stored[name + SCALES] if name + SCALES in stored else weight
        for name, weight in stored.items()
        if not name.endswith(SCALES)
    }


@dataclass(frozen=True)
class Embeddings:
    """Gives rows of a network's table as floats. Converting all of it would slow every start."""

    weights: Weights

    def __len__(self) -> int:
        return len(self.weights["embeddings"])

    def __getitem__(self, ids: NDArray[Any]) -> Floats:
        rows = self.weights["embeddings"][ids].astype(np.float32)
        scales = self.weights.get("embeddings" + SCALES)
        return rows if scales is None else rows * scales[ids]
