"""The network's layers on the native CPU kernels, over numpy arrays."""

import copy
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastcbm import _C, architecture, cpu
from fastcbm.architecture import Weights
from fastcbm.config import NetworkConfig, Precision
from fastcbm.records.batch import BATCH_BYTES
from fastcbm.runtime.token_cache import TokenCache, empty_table
from fastcbm.text.batch import Batch

Floats = NDArray[np.float32]


RUN_TOKENS_PER_THREAD = 4096


class Tokens(NamedTuple):
    rows: NDArray[np.int32]
    offsets: NDArray[np.int64]


class States(NamedTuple):
    x: Floats
    offsets: NDArray[np.int64]


class NativeLayers:
    run_texts = 1024  # Each holds some 15 KB of features, however short it is.
    batch_bytes = BATCH_BYTES  # Under a tenth of a second for one thread.

    def __init__(
        self,
        config: NetworkConfig,
        weights: Weights,
        precision: Precision,
        threads: int,
        cache_bytes: int,
    ) -> None:
        self.config = config

        self._threads = threads
        self._local_width = len(config.conv_windows) * config.channels
        self._attended_width = config.heads * config.head_width
        self._classes = len(weights["output_bias"])
        kernels = cpu.kernels(precision)

        embeddings = weights["embeddings"]
        taps = weights["conv_first_weight"].reshape(-1, embeddings.shape[1])
        gates = weights["lstm_input_weight"].reshape(-1, embeddings.shape[1])
        bias = np.concatenate([np.zeros(len(taps), np.float32), weights["lstm_bias"].ravel()])
        # In int8 this layer would cause most of the error, and the cache hides its cost.
        first = cpu.kernels("bf16") if precision == "int8" else kernels
        projection = _C.Linear(first, np.concatenate([taps, gates]), bias, threads)
        capacity = max(cache_bytes // (len(bias) * kernels.table_item_bytes), config.window_tokens)
        self.run_tokens = min(RUN_TOKENS_PER_THREAD * threads, capacity)
        table = empty_table(kernels, min(len(embeddings), capacity), len(bias))
        self._cache = TokenCache(embeddings, projection, table)
        self._conv_table, self._lstm_table = table[:, : len(taps)], table[:, len(taps) :]

        conv = (
            weights["conv_first_bias"],
            weights["conv_second_weight"],
            weights["conv_second_bias"],
        )
        attention = (
            weights["attention_weight"],
            weights["attention_bias"],
            weights["attention_mixing"],
        )
        self._conv = _C.Conv(kernels, config.conv_windows, *conv, threads)
        self._lstm = _C.Lstm(kernels, weights["lstm_recurrent_weight"], threads)
        self._attention = _C.MixAttention(kernels, *attention, threads)
        self._fuse = _C.Linear(kernels, weights["fuse_weight"], weights["fuse_bias"], threads)
        # The last layer is small, and its error would reach the scores undamped.
        exact = cpu.kernels("fp32")
        self._output = _C.Linear(exact, weights["output_weight"], weights["output_bias"], threads)

    def on_one_thread(self) -> Self:
        """The same weights and cache, for callers that bring their own threads."""
        single = copy.copy(self)
        single._threads, single.run_tokens = 1, min(RUN_TOKENS_PER_THREAD, self.run_tokens)
        return single

    def logits(self, texts: Batch) -> Floats:
        try:
            return architecture.logits(self, texts)
        finally:
            self._cache.release()

    def embed(self, windows: Batch) -> Tokens:
        return Tokens(self._cache.hold(windows.ids, self._threads), windows.offsets)

    def conv(self, tokens: Tokens) -> Floats:
        pooled = np.empty((len(tokens.offsets) - 1, self._local_width), np.float32)
        self._conv.apply(self._conv_table, *tokens, pooled, self._threads)
        return pooled

    def lstm(self, tokens: Tokens) -> States:
        x = np.empty((len(tokens.rows), self.config.hidden), np.float32)
        self._lstm.apply(self._lstm_table, *tokens, x, self._threads)
        return States(x, tokens.offsets)

    def mix_attention(self, states: States) -> Floats:
        pooled = np.empty((len(states.offsets) - 1, self._attended_width), np.float32)
        self._attention.apply(*states, pooled, None, self._threads)
        return pooled

    def fuse(self, local: Floats, attended: Floats) -> Floats:
        fused = np.empty_like(attended)
        self._fuse.apply(local, fused, self._threads)
        fused += attended
        return fused

    def output(self, fused: Floats) -> Floats:
        logits = np.empty((len(fused), self._classes), np.float32)
        self._output.apply(fused, logits, self._threads)
        return logits

    def concatenate(self, parts: Sequence[Floats]) -> Floats:
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def segment_max(self, rows: Floats, offsets: NDArray[np.int64]) -> Floats:
        return _reduce_segments(np.maximum, rows, offsets)

    def segment_sum(
        self, rows: Floats, weights: NDArray[np.float64], offsets: NDArray[np.int64]
    ) -> Floats:
        return _reduce_segments(np.add, rows * weights.astype(np.float32)[:, None], offsets)


def _reduce_segments(operation: np.ufunc, rows: Floats, offsets: NDArray[np.int64]) -> Floats:
    # Most texts are one window, and need only the copy.
    reduced = rows[offsets[:-1]]
    for segment in np.flatnonzero(np.diff(offsets) > 1):
        operation.reduce(rows[offsets[segment] : offsets[segment + 1]], out=reduced[segment])
    return reduced
