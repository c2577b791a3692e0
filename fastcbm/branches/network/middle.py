"""A cascade's middle stage: a last layer on the convolutions and on the mean of the embeddings.

A pretrained network keeps most of what it knows in its Bi-LSTM. The embeddings, which cost next to
nothing, give back much of that.
"""

import copy
from collections.abc import Sequence
from functools import cache, partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fastcbm import _C, cpu
from fastcbm.branches.base import Outputs, Scorer
from fastcbm.branches.network.branch import NetworkBranch
from fastcbm.branches.network.quantised import Embeddings
from fastcbm.branches.network.scorer import NetworkScorer
from fastcbm.records.packed import take_texts
from fastcbm.text.batch import Batch, Floats, owners_of

_TOKENS_AT_ONCE = 2048


class MiddleScorer(Scorer):
    """Estimates the outputs of a `network` without its Bi-LSTM, on the CPU.

    It shares the cache of that network's `scorer`. The columns of `weight` are for the
    convolutions' features, and then for the embeddings. `bias` has a number for each output.
    """

    def __init__(
        self, network: NetworkBranch, scorer: NetworkScorer, weight: Floats, bias: Floats
    ) -> None:
        of_peaks, of_tokens = map(
            np.ascontiguousarray, np.hsplit(weight, [network.config.conv_width])
        )
        self.threads, self.tokenizer = scorer.threads, network.tokenizer
        self._convolutions = scorer.with_conv_head(of_peaks, bias)
        self._table = cache(partial(_token_outputs, Embeddings(network.weights), of_tokens))

    def score(self, texts: Sequence[str]) -> Outputs:
        return self.score_with_peaks(self.tokenizer.encode(texts, self.threads))[0]

    def score_with_peaks(self, tokens: Batch) -> tuple[Outputs, Floats]:
        """Score some `tokens`, and return the convolutions' features too."""
        outputs, peaks = self._convolutions.score_with_features(tokens)
        texts, lengths = owners_of(tokens.offsets), np.maximum(tokens.lengths, 1)
        for values, row in zip(outputs.values.T, self._table(), strict=True):
            values += np.bincount(texts, row.take(tokens.ids), len(tokens)) / lengths
        return outputs, peaks

    def attribute(
        self, texts: tuple[str, ...], directions: Floats, scored: NDArray[np.bool_]
    ) -> object:
        tokens = self.tokenizer.encode(take_texts(texts, np.flatnonzero(scored)), self.threads)
        owners, parts = owners_of(tokens.offsets), np.zeros(len(tokens.ids), np.float32)
        for along, row in zip(directions[scored].T, self._table(), strict=True):
            parts += along[owners] * row.take(tokens.ids)
        parts /= tokens.lengths[owners]
        return self._convolutions.attribute(texts, directions, scored, parts)

    def for_attribution(self) -> Self:
        recording = copy.copy(self)
        recording._convolutions = self._convolutions.for_attribution()
        return recording

    def on_one_thread(self) -> Self:
        single = super().on_one_thread()
        single._convolutions = self._convolutions.on_one_thread()
        return single


def _token_outputs(embeddings: Embeddings, weight: Floats) -> Floats:
    """Return the `weight` times each of the `embeddings`, as [outputs, tokens]."""
    linear = _C.Linear(cpu.kernels("fp32"), weight, None, 1)
    table = np.empty((len(embeddings), len(weight)), np.float32)
    for start in range(0, len(table), _TOKENS_AT_ONCE):
        rows = table[start : start + _TOKENS_AT_ONCE]
        linear.apply(embeddings[start + np.arange(len(rows))], rows, 1)
    return table.T.copy()
