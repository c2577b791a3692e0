"""How many labels a lower precision changes."""

import numpy as np

from fastcbm.config import Precision, RunSettings
from fastcbm.data.corpus import Corpus
from fastcbm.data.split import Split
from fastcbm.probabilities import to_logits
from fastcbm.runtime.engine import Engine
from fastcbm.runtime.model import Model
from fastcbm.text.batch import Floats

SAMPLE_TEXTS, SAMPLE_CHARACTERS = 2000, 900_000
_TEXT_CHARACTERS = 4500  # Only a text's start counts, so that a few cannot be the whole sample.
# In regression a score counts as changed when it moves by this share of the scores' spread.
CHANGED_SCORE = 0.05
_MAGNIFICATION = 8


def changed_share(model: Model, exact: Floats, rough: Floats) -> float:
    """Estimate from a sample's logits the share of texts whose answer rounding changes.

    A sample holds too few changed labels to count. So count the decisions whose lead is within a
    few times their error: near a tie leads are evenly spread, and half of all errors are harmless.
    """
    if model.task == "regression":
        return float(np.mean(~(np.abs(rough - exact) <= CHANGED_SCORE * exact.std())))
    if model.task == "multi-label":
        lead, error = np.abs(exact - to_logits(model.thresholds)), np.abs(rough - exact)
    else:
        rows = np.arange(len(exact))
        second, first = np.argpartition(exact, -2, axis=1)[:, -2:].T
        lead = exact[rows, first] - exact[rows, second]
        error = np.abs(rough[rows, first] - rough[rows, second] - lead)
    near_ties = np.count_nonzero(~(lead >= _MAGNIFICATION * error))  # So written that NaN counts.
    return float(near_ties / (2 * _MAGNIFICATION * len(exact)))


def measure_changed_labels(
    model: Model, corpus: Corpus, split: Split, threads: int
) -> dict[Precision, float]:
    """Compare the precisions on the validation rows, topped up with training rows."""
    rows = np.array(list(dict.fromkeys([*split.valid, *split.train[:SAMPLE_TEXTS]]))[:SAMPLE_TEXTS])
    starts = corpus.starts(rows, _TEXT_CHARACTERS)
    sample = starts[: np.cumsum(list(map(len, starts))).searchsorted(SAMPLE_CHARACTERS)]

    def logits(precision: Precision) -> Floats:
        settings = RunSettings(precision, threads, "cpu", cache_megabytes=32)
        return Engine(model, settings).score(sample).logits

    exact = logits("fp32")
    lower: tuple[Precision, ...] = ("bf16", "int8")
    return {precision: changed_share(model, exact, logits(precision)) for precision in lower}
