"""Scores texts with a model."""

import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastcbm import architecture, cpu
from fastcbm.config import Precision, RunSettings
from fastcbm.runtime.layers import Floats, NativeLayers
from fastcbm.runtime.model import Model
from fastcbm.text.batch import Batch

# Each text holds some 15 KB of features while it is scored, however short it is.
RUN_TEXTS = 1024

# One batch at a time: it uses all the threads, and the next would evict its rows from the cache.
# Holding the lock across a fork hands the child a cache that nobody was changing.
_scoring = threading.Lock()
os.register_at_fork(
    before=_scoring.acquire, after_in_parent=_scoring.release, after_in_child=_scoring.release
)


@dataclass(slots=True)
class Scores:
    logits: Floats
    """One row a text. For a text with no tokens they stand for the training set's class shares."""
    has_tokens: NDArray[np.bool_]

    def probabilities(self) -> Floats:
        powers: Floats = np.exp(self.logits - self.logits.max(axis=1, keepdims=True))
        powers /= powers.sum(axis=1, keepdims=True)
        return powers

    def best(self) -> tuple[NDArray[np.intp], Floats]:
        """Each text's likeliest class, and its probability."""
        return self.logits.argmax(axis=1), self.probabilities().max(axis=1)


def resolve_precision(model: Model, settings: RunSettings) -> Precision:
    if settings.precision == "auto":
        return next(filter(model.is_faithful, cpu.fast_precisions()))
    return settings.precision


class Engine:
    def __init__(self, model: Model, settings: RunSettings) -> None:
        self.model = model
        self.precision = resolve_precision(model, settings)
        self.threads = settings.thread_count
        self.layers = NativeLayers(model.config, model.weights, self.precision, self.threads)
        self._prior_logits = np.log(np.array(model.label_counts, np.float32))

    def score(self, texts: Sequence[str]) -> Scores:
        return self.score_tokens(self.model.tokenizer.encode(texts, self.threads))

    def score_tokens(self, texts: Batch) -> Scores:
        parts = []
        for run in texts.runs(self.layers.run_tokens, RUN_TEXTS):
            with _scoring:
                parts.append(architecture.logits(self.layers, run))
        scores = Scores(self.layers.concatenate(parts), texts.offsets[1:] > texts.offsets[:-1])
        if np.count_nonzero(scores.has_tokens) < len(texts):
            scores.logits[~scores.has_tokens] = self._prior_logits
        return scores
