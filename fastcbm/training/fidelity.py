"""How many labels a lower precision changes."""

import numpy as np

from fastcbm.config import Precision, RunSettings
from fastcbm.runtime.engine import Engine
from fastcbm.runtime.layers import Floats
from fastcbm.runtime.model import Model
from fastcbm.text.batch import Batch

SAMPLE_TEXTS = 2000
SAMPLE_TOKENS = 200_000
_MAGNIFICATION = 8


def changed_share(exact: Floats, rough: Floats) -> float:
    """The share of labels that rounding is expected to change, from a sample's logits.

    A sample holds too few changed labels to count. So count the texts whose lead is within a few
    times their error: near a tie leads are evenly spread, and half of all errors point the safe way.
    """
    rows = np.arange(len(exact))
    second, first = np.argpartition(exact, -2, axis=1)[:, -2:].T
    lead = exact[rows, first] - exact[rows, second]
    error = np.abs(rough[rows, first] - rough[rows, second] - lead)
    near_tie = ~(lead >= _MAGNIFICATION * error)  # Written so that NaN counts.
    return float(near_tie.mean()) / (2 * _MAGNIFICATION)


def measure_changed_labels(model: Model, texts: Batch, threads: int) -> dict[Precision, float]:
    sample = next(texts.runs(SAMPLE_TOKENS, SAMPLE_TEXTS))

    def logits(precision: Precision) -> Floats:
        return Engine(model, RunSettings(precision, threads)).score_tokens(sample).logits

    exact = logits("fp32")
    return {
        "bf16": changed_share(exact, logits("bf16")),
        "int8": changed_share(exact, logits("int8")),
    }
