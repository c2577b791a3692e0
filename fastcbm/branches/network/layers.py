"""The network's layers on the native CPU kernels, over numpy arrays."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastcbm import _C, architecture, cpu
from fastcbm.architecture import Weights
from fastcbm.branches.base import Outputs
from fastcbm.branches.network.familiarity import MEANS
from fastcbm.branches.network.quantised import Embeddings
from fastcbm.branches.network.token_cache import TokenCache, empty_table
from fastcbm.config import NetworkConfig, Precision
from fastcbm.records import BATCH_BYTES
from fastcbm.text.batch import Batch, Floats

RUN_TOKENS_PER_THREAD = 4096


class Tokens(NamedTuple):
    """`rows` has each token's row of the table, and `offsets` says where each text starts."""

    rows: NDArray[np.int32]
    offsets: NDArray[np.int64]


class States(NamedTuple):
    """`x` has the Bi-LSTM's state at each token, and `offsets` says where each text starts."""

    x: Floats
    offsets: NDArray[np.int64]


class NativeLayers:
    """These are the layers that `architecture` combines, on the CPU's kernels.

    Parameters
    ----------
    config : NetworkConfig
        The shape of the network.
    weights : dict of ndarray
        Its weights, as a branch holds them.
    precision : {"fp32", "bf16", "int8"}
        The arithmetic.
    threads : int
        The number of threads.
    cache_bytes : int
        The memory for the tokens' projections.
    """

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
        self.config, self.weights, self._threads = config, weights, threads
        self._kernels = kernels = cpu.kernels(precision)
        # In int8 the first layer would cause most of the error, and the cache hides its cost.
        self.table_kernels = cpu.kernels("bf16") if precision == "int8" else kernels
        self._start_cache(cache_bytes)

        def of(layer: str, *names: str) -> list[Floats]:
            return [weights[f"{layer}_{name}"] for name in names or ("weight", "bias")]

        if "conv_second_weight" in weights:
            first_bias, weight, bias = of("conv", "first_bias", "second_weight", "second_bias")
            self._conv = _C.Conv(kernels, config.conv_windows, first_bias, weight, bias, threads)
        if config.recurrent == "serial":
            taps = weights["conv_first_weight"].reshape(-1, config.hidden)
            self._state_taps = _C.Linear(kernels, taps, None, threads)
        if config.recurrent != "none":
            self._lstm = _C.Lstm(kernels, weights["lstm_recurrent_weight"], threads)
        if config.attends:
            mixing = weights.get("attention_mixing", np.eye(config.heads, dtype=np.float32))
            weight, bias = of("attention")
            self._attention = _C.MixAttention(kernels, weight, bias, mixing, threads)
        means = weights.get(MEANS)
        self._means = None if means is None else _C.Linear(cpu.kernels("fp32"), means, None, 1)
        # The last layer is small, and its error would reach the scores undamped.
        linears = {"fuse": kernels, "dense": kernels, "output": cpu.kernels("fp32")}
        self._linears = {
            name: _C.Linear(chosen, weights[f"{name}_weight"], weights[f"{name}_bias"], threads)
            for name, chosen in linears.items()
            if f"{name}_weight" in weights
        }

    def _start_cache(self, cache_bytes: int) -> None:
        """A row holds all that depends on its token alone: conv taps, and then LSTM gates."""
        config, embeddings = self.config, self.weights["embeddings"]
        names = ["conv_first_weight"] * (config.recurrent != "serial") + ["lstm_input_weight"]
        parts = [self.weights[name] for name in names if name in self.weights]
        weight = np.concatenate([part.reshape(-1, embeddings.shape[1]) for part in parts])
        gates = self.weights.get("lstm_bias", np.zeros(0, np.float32)).ravel()
        taps = len(weight) - len(gates)
        bias = np.concatenate([np.zeros(taps, np.float32), gates])
        # Without instructions for it, bf16 is slower than fp32.
        kernels = self.table_kernels if cpu.build().has_bf16_dot else cpu.kernels("fp32")
        projection = _C.Linear(kernels, weight, bias, self._threads)
        row_bytes = len(bias) * self._kernels.table_item_bytes
        capacity = max(cache_bytes // row_bytes, config.window_tokens)
        self.run_tokens = min(RUN_TOKENS_PER_THREAD * self._threads, capacity)
        rows = min(len(embeddings), capacity)
        table = empty_table(rows, len(bias), self._kernels.table_item_bytes)
        self._cache = TokenCache(Embeddings(self.weights), projection, table)
        self._conv_table, self._lstm_table = table[:, :taps], table[:, taps:]

    def on_one_thread(self) -> Self:
        """Return layers with the same weights and cache, for callers that bring threads."""
        single = copy.copy(self)
        single._threads, single.run_tokens = 1, min(RUN_TOKENS_PER_THREAD, self.run_tokens)
        return single

    def with_conv_head(self, weight: Floats, bias: Floats) -> Self:
        """Return the convolutions alone, with this last layer. They share our cache."""
        alone = copy.copy(self)
        alone.config = replace(self.config, recurrent="none")
        alone.weights = {name: one for name, one in self.weights.items() if "conv" in name}
        alone.weights |= {"output_weight": weight, "output_bias": bias}
        alone._linears = {"output": _C.Linear(cpu.kernels("fp32"), weight, bias, self._threads)}
        alone._means = None
        return alone

    def logits(self, texts: Batch) -> Floats:
        return self.output(self.features(texts))

    def outputs(self, texts: Batch) -> Outputs:
        return self.outputs_of(self.features(texts))

    def outputs_of(self, features: Floats) -> Outputs:
        if not self._means:
            return Outputs(self.output(features), np.ones(len(features), np.float32))
        # Unlike BLAS's, our product of a row does not depend on the rows beside it.
        products = np.empty((len(features), len(self.weights[MEANS])), np.float32)
        self._means.apply(features, products, 1)
        lengths = np.sqrt(np.add.reduce(np.square(features), 1) + 1e-20)
        return Outputs(self.output(features), np.maximum.reduce(products, 1) / lengths)

    def features(self, texts: Batch, peaks: Floats | None = None) -> Floats:
        """Return what the last layer reads. Any `peaks` are the convolutions' features."""
        found, means = self._pooled(texts, with_conv=peaks is None)
        return architecture.join(self, found if peaks is None else peaks, means)

    def _pooled(self, texts: Batch, with_conv: bool = True) -> tuple[Floats | None, Floats | None]:
        try:
            return architecture.pooled(self, texts, with_conv)
        finally:
            self._cache.release()

    def embed(self, windows: Batch) -> Tokens:
        return Tokens(self._cache.hold(windows.ids, self._threads), windows.offsets)

    def conv(self, tokens: Tokens) -> Floats:
        return self._max_pooled(self._conv_table, tokens)

    def conv_over(self, states: States) -> Floats:
        return self._max_pooled(*self._taps_of_states(states))

    def _taps_of_states(self, states: States) -> tuple[NDArray[Any], Tokens]:
        rows = np.arange(len(states.x), dtype=np.int32)
        width = sum(self.config.conv_windows) * self.config.channels
        table = empty_table(len(rows), width, self._kernels.table_item_bytes)
        self._state_taps.fill_table(states.x, table, rows, self._threads)
        return table, Tokens(rows, states.offsets)

    def _max_pooled(
        self, table: NDArray[Any], tokens: Tokens, winners: NDArray[np.int32] | None = None
    ) -> Floats:
        pooled = np.empty((len(tokens.offsets) - 1, self.config.conv_width), np.float32)
        self._conv.apply(table, *tokens, pooled, self._threads, winners)
        return pooled

    def conv_attention(self, tokens: Tokens) -> Floats:
        return self._attention_pooled(tokens)[0]

    def _attention_pooled(self, tokens: Tokens) -> tuple[Floats, Floats]:
        texts, (window,) = len(tokens.offsets) - 1, self.config.conv_windows
        pooled = np.empty((texts, self.config.channels), np.float32)
        log_sums = np.empty(texts, np.float32)
        given = (
            self._conv_table,
            *tokens,
            self.weights["conv_first_bias"],
            self.weights["conv_query"],
        )
        _C.conv_attention(self._kernels, window, *given, pooled, log_sums, self._threads)
        return pooled, log_sums

    def lstm(self, tokens: Tokens) -> States:
        x = empty_table(len(tokens.rows), self.config.hidden, 4)
        self._lstm.apply(self._lstm_table, *tokens, x, self._threads)
        return States(x, tokens.offsets)

    def mix_attention(self, states: States, received: Floats | None = None) -> Floats:
        pooled = np.empty((len(states.offsets) - 1, self.config.joined_width), np.float32)
        self._attention.apply(*states, pooled, received, self._threads)
        return pooled

    def mean(self, states: States) -> Floats:
        x, offsets = states
        means = np.zeros((len(offsets) - 1, x.shape[1]), np.float32)
        for mean, (start, end) in zip(means, pairwise(offsets.tolist()), strict=True):
            np.add.reduce(x[start:end], out=mean)
        means /= np.maximum(np.diff(offsets), 1).astype(np.float32)[:, None]
        return means

    def fuse(self, peaks: Floats, means: Floats) -> Floats:
        fused = self._linear("fuse", peaks)
        fused += means
        return fused

    def dense(self, joined: Floats) -> Floats:
        return np.maximum(self._linear("dense", joined), 0)

    def output(self, features: Floats) -> Floats:
        return self._linear("output", features)

    def _linear(self, name: str, x: Floats) -> Floats:
        out = np.empty((len(x), len(self.weights[f"{name}_bias"])), np.float32)
        self._linears[name].apply(x, out, self._threads)
        return out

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
