"""How many labels a lower precision changes."""

import numpy as np

from fastcbm.config import DeviceChoice, Precision, RunSettings
from fastcbm.runtime.blend import Branch
from fastcbm.runtime.layers import Floats
from fastcbm.runtime.model import Model
from fastcbm.runtime.network import RunningNetwork
from fastcbm.runtime.scores import to_logits
from fastcbm.text.batch import Indices
from fastcbm.training.packed import PackedFile

SAMPLE_TEXTS = 2000
SAMPLE_TOKENS = 200_000
# In regression a score counts as changed when it moves by this share of the scores' spread.
CHANGED_SCORE = 0.05
_MAGNIFICATION = 8


def small_network(
    model: Model, precision: Precision, threads: int, device: DeviceChoice = "cpu"
) -> RunningNetwork:
    """One that adds little to the memory that training already holds."""
    return RunningNetwork(model, RunSettings(precision, threads, device, cache_megabytes=32))


def changed_share(model: Model, exact: Floats, rough: Floats) -> float:
    """The share of texts whose answer rounding is expected to change, from a sample's logits.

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
    model: Model, tokens: PackedFile, rows: Indices, margins: Floats | None, threads: int
) -> dict[Precision, float]:
    """`margins` are the n-gram branch's, for `rows`."""
    texts = tokens.take(rows[:SAMPLE_TEXTS])
    # The start of each text, so that a few long ones cannot be the whole sample.
    starts = texts.spans(
        np.zeros(len(texts), np.int64), np.minimum(texts.lengths, 2 * model.config.window_tokens)
    )
    sample = next(starts.runs(SAMPLE_TOKENS, SAMPLE_TEXTS))

    def logits(precision: Precision) -> Floats:
        outputs: dict[Branch, Floats] = {} if margins is None else {"ngram": margins[: len(sample)]}
        outputs["network"] = small_network(model, precision, threads).logits(sample)
        return model.blend.of(outputs)

    exact = logits("fp32")
    lower: tuple[Precision, ...] = ("bf16", "int8")
    return {precision: changed_share(model, exact, logits(precision)) for precision in lower}
