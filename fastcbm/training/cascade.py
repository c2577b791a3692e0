"""Finds how many texts the n-gram branch can answer at no cost worth having."""

import numpy as np

from fastcbm.runtime.blend import Blend
from fastcbm.runtime.cascade import Cascade, sureness
from fastcbm.runtime.layers import Floats
from fastcbm.runtime.scores import softmax
from fastcbm.text.ngram import Margins

LEAST_CASCADE_ROWS = 400
MOST_LOST = 0.001  # Of the validation score.
_SHARES = np.linspace(0, 1, 101)


def fit_cascade(blend: Blend, margins: Margins, whole: Floats, credit: Floats) -> Cascade:
    """`whole` is the whole model's logits, and `credit` what each answer to a row would score."""
    sure = sureness(margins, blend)
    quick, slow = blend.summed({"ngram": margins.values}).argmax(axis=1), whole.argmax(axis=1)
    rows = np.argsort(-sure, kind="stable")
    seen = credit[rows, slow[rows]] - credit[rows, quick[rows]]
    # The labels show few differences, so their sum gets its standard error added. The whole
    # model's probabilities give a second estimate, of what it expects to lose.
    chances = softmax(whole)
    expected = (chances[rows, slow[rows]] - chances[rows, quick[rows]]) * credit.max(axis=1)[rows]
    lost = np.maximum(seen.cumsum(), expected.cumsum()) + np.sqrt((seen**2).cumsum())
    kept = np.count_nonzero(np.maximum.accumulate(lost) <= MOST_LOST)
    # However it went, the least sure twentieth is where a small sample hides its losses.
    share = max(0.05, 1 - kept / len(sure)) if len(sure) >= LEAST_CASCADE_ROWS else 1.0
    return Cascade(blend, np.quantile(sure, _SHARES).tolist(), float(share))
