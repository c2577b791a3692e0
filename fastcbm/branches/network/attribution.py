"""Records the network's forward pass, and from it attributes a logit to the tokens.

A token's attribution is its input times the gradient there. The gradient runs through the
convolutions down to the token's row, and through the attention or the mean down to the Bi-LSTM's
state at that token.
"""

import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcbm import _C, architecture
from fastcbm.branches.network.layers import NativeLayers, States, Tokens
from fastcbm.text.batch import Batch, Floats, owners_of

KEPT_TOKENS = 1 << 17  # At 1 KB each. A longer text's windows are run again instead.


@dataclass
class _Run:
    """This holds what the layers computed for some windows."""

    windows: Batch
    pooled: Floats = field(init=False)
    winners: NDArray[np.int32] = field(init=False)
    log_sums: Floats = field(init=False)
    states: States = field(init=False)
    received: Floats = field(init=False)


@dataclass
class _Pass:
    texts: Batch
    peaks: Floats | None
    features: Floats
    runs: list[_Run | Batch]


class Transposes:
    """This holds the weights of some `layers`, laid out for the backward pass."""

    def __init__(self, layers: NativeLayers) -> None:
        weights, config = layers.weights, layers.config

        def packed(weight: Floats) -> tuple[_C.Linear, int]:
            return _C.Linear(layers.table_kernels, weight.T, None, 1), weight.shape[1]

        names = (name for name in ("fuse", "dense", "output") if f"{name}_weight" in weights)
        self._linears = {name: packed(weights[f"{name}_weight"]) for name in names}
        if config.attends:
            values = np.split(weights["attention_weight"][2], config.heads)
            self._linears |= {f"value {head}": packed(part) for head, part in enumerate(values)}

    def through(self, name: str, gradient: Floats, threads: int) -> Floats:
        linear, width = self._linears[name]
        result = np.empty((len(gradient), width), np.float32)
        linear.apply(gradient, result, threads)
        return result


class AttributingLayers(NativeLayers):
    """These layers record what `attribution` needs while they score.

    Parameters
    ----------
    layers : NativeLayers
        The layers whose weights and cache they share, and whose scores they give.
    transposes : Transposes
        Those layers' weights for the backward pass.
    """

    def __init__(self, layers: NativeLayers, transposes: Transposes) -> None:
        vars(self).update(vars(layers))
        self._transposes = transposes
        self._passes: list[_Pass] = []
        self._runs: list[_Run | Batch] = []
        self._keeps = True

    def features(self, texts: Batch, peaks: Floats | None = None) -> Floats:
        """Run the convolutions even if their `peaks` are known, to see which tokens win."""
        self._runs, self._keeps = [], len(texts.ids) <= KEPT_TOKENS
        peaks, means = self._pooled(texts)
        features = architecture.join(self, peaks, means)
        self._passes.append(_Pass(texts, peaks, features, self._runs.copy()))
        return features

    def embed(self, windows: Batch) -> Tokens:
        self._run = _Run(windows)
        self._runs.append(self._run if self._keeps else windows)
        return super().embed(windows)

    def _max_pooled(self, table: NDArray[Any], tokens: Tokens, winners: Any = None) -> Floats:
        run = self._run
        run.winners = np.empty((len(run.windows), self.config.conv_width), np.int32)
        run.pooled = super()._max_pooled(table, tokens, run.winners)
        return run.pooled

    def conv_attention(self, tokens: Tokens) -> Floats:
        self._run.pooled, self._run.log_sums = self._attention_pooled(tokens)
        return self._run.pooled

    def lstm(self, tokens: Tokens) -> States:
        self._run.states = super().lstm(tokens)
        return self._run.states

    def mix_attention(self, states: States, received: Any = None) -> Floats:
        self._run.received = np.empty((len(states.x), self.config.heads), np.float32)
        return super().mix_attention(states, self._run.received)

    def attribution(self, directions: Floats) -> tuple[Floats, NDArray[np.int64]]:
        """Return each token's part in `directions` . logits, and how many tokens each text has.

        `directions` has a row for every text that was scored, in that order.
        """
        parts: list[Floats] = []
        self._keeps = False  # What is run again is used at once.
        try:
            for forward in self._passes:
                parts += self._of_pass(forward, directions[: len(forward.texts)])
                directions = directions[len(forward.texts) :]
        finally:
            self._cache.release()
        lengths = [forward.texts.lengths for forward in self._passes]
        return np.concatenate(parts), np.concatenate(lengths)

    def _of_pass(self, forward: _Pass, directions: Floats) -> list[Floats]:
        config = self.config
        d_means = self._back("output", directions)
        if config.dense_units:
            d_means = self._back("dense", d_means * (forward.features > 0))
        d_peaks = self._back("fuse", d_means) if "fuse_weight" in self.weights else d_means

        peaks, texts = copy.copy(forward.peaks), None
        if len(forward.texts.ids) > config.window_tokens:
            windows, owners = architecture.cut_windows(forward.texts, config.window_tokens)
            if len(windows) > len(forward.texts):
                texts = owners_of(owners)
                shares = architecture.window_shares(windows, owners).astype(np.float32)[:, None]
                d_means, d_peaks = d_means[texts] * shares, d_peaks[texts]
        parts, done = [], 0
        for run in forward.runs:
            if isinstance(run, Batch):
                architecture.branches(self, self.embed(run))
                run = self._run
            rows, done = slice(done, done + len(run.windows)), done + len(run.windows)
            attribution = np.zeros(len(run.windows.ids), np.float32)
            if peaks is not None:
                won = run.pooled > 0
                for window, text in enumerate(() if texts is None else texts[rows].tolist()):
                    won[window] &= run.pooled[window] == peaks[text]
                    peaks[text, won[window]] = -1  # A window that repeats this one gets none of it.
                attribution += self._through_max(run, d_peaks[rows] * won)
            if config.conv_pooling == "attention":
                attribution += self._through_conv_attention(run, d_means[rows])
            elif config.attends or config.recurrent == "mean":
                attribution += self._through_states(run, d_means[rows])
            parts.append(attribution)
        return parts

    def _back(self, name: str, gradient: Floats) -> Floats:
        return self._transposes.through(name, gradient, self._threads)

    def _taps(self, run: _Run) -> tuple[NDArray[Any], Tokens]:
        if self.config.recurrent == "serial":
            return self._taps_of_states(run.states)
        return self._conv_table, super().embed(run.windows)

    def _through_max(self, run: _Run, d_pooled: Floats) -> Floats:
        table, tokens = self._taps(run)
        bias, weight = self.weights["conv_first_bias"], self.weights["conv_second_weight"]
        attribution = np.zeros((len(bias), len(tokens.rows)), np.float32)
        unused = np.empty((len(d_pooled), *bias.shape), np.float32), np.empty_like(weight)
        arrays = d_pooled, run.winners, table, *tokens, bias, weight, attribution.ravel(), *unused
        _C.conv_backward(self.table_kernels, self.config.conv_windows, *arrays, self._threads)
        return attribution.sum(axis=0)

    def _through_conv_attention(self, run: _Run, d_pooled: Floats) -> Floats:
        table, tokens = self._taps(run)
        weights = self.weights["conv_first_bias"], self.weights["conv_query"]
        attribution = np.zeros(len(tokens.rows), np.float32)
        unused = np.empty_like(d_pooled)[:, None], np.empty_like(d_pooled)
        arrays = d_pooled, table, *tokens, *weights, run.pooled, run.log_sums, attribution, *unused
        (window,) = self.config.conv_windows
        _C.conv_attention_backward(self.table_kernels, window, *arrays, self._threads)
        return attribution

    def _through_states(self, run: _Run, d_pooled: Floats) -> Floats:
        if self.config.attends:
            by_head = d_pooled.reshape(len(d_pooled), self.config.heads, -1).swapaxes(0, 1)
            parts = [self._back(f"value {head}", part) for head, part in enumerate(by_head)]
            directions = np.concatenate(parts, axis=1).reshape(len(d_pooled), len(parts), -1)
            shares = run.received
        else:
            lengths = run.windows.lengths
            directions = d_pooled[:, None]
            shares = np.reciprocal(np.repeat(lengths.astype(np.float32), lengths))[:, None]
        attribution = np.empty(len(shares), np.float32)
        arrays = *run.states, shares, directions, attribution
        _C.state_attribution(self.table_kernels, *arrays, self._threads)
        return attribution
