"""Finds how many texts the n-gram branch can answer at no cost worth having."""

import numpy as np

from fastcbm.runtime.blend import Blend
from fastcbm.runtime.cascade import Cascade, sureness
from fastcbm.runtime.layers import Floats
from fastcbm.runtime.scores import softmax
from fastcbm.text.ngram import Margins

LEAST_ROWS = 400
MOST_LOST = 0.001  # Of the validation score.
_SHARES = np.linspace(0, 1, 101)


def fit_cascade(blend: Blend, margins: Margins, whole: Floats, credit: Floats) -> Cascade:
    """`whole` is the whole model's logits, and `credit` what each answer to a row would score."""
    sure = sureness(margins)
    rows, quick, slow = np.arange(len(sure)), margins.values.argmax(axis=1), whole.argmax(axis=1)
    # The labels show too few differences to be trusted alone. The whole model's probabilities
    # give a steadier estimate, of what it expects to lose.
    expected = softmax(whole) * credit.max(axis=1, keepdims=True)
    surest_first = np.argsort(-sure, kind="stable")
    lost = np.maximum(
        *(
            (gain[rows, slow] - gain[rows, quick])[surest_first].cumsum()
            for gain in (credit, expected)
        )
    )
    kept = np.count_nonzero(np.maximum.accumulate(lost) <= MOST_LOST)
    # However it went, the least sure twentieth is where a small sample hides its losses.
    share = max(0.05, 1 - kept / len(sure)) if len(sure) >= LEAST_ROWS else 1.0
    return Cascade(blend, np.quantile(sure, _SHARES).tolist(), float(share))
