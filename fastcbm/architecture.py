"""How branches, windows and head combine, written once for torch and for the native engine."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fastcbm.config import NetworkConfig
from fastcbm.text.batch import Batch, offsets_of, owners_of

Weights = dict[str, NDArray[Any]]


class Layers[Array, Tokens, States](Protocol):
    """The ops of one back end. `Tokens` and `States` are per token, in a layout of its own."""

    config: NetworkConfig
    run_tokens: int
    """The most tokens that go through the branches at once, which bounds their memory."""

    def embed(self, windows: Batch) -> Tokens: ...
    def conv(self, tokens: Tokens) -> Array: ...
    def conv_attention(self, tokens: Tokens) -> Array: ...
    def lstm(self, tokens: Tokens) -> States: ...
    def conv_over(self, states: States) -> Array: ...
    def mean(self, states: States) -> Array: ...
    def mix_attention(self, states: States) -> Array: ...
    def fuse(self, peaks: Array, means: Array) -> Array:
        """Map the conv features to the width of the others, and add the two."""

    def dense(self, joined: Array) -> Array: ...
    def output(self, features: Array) -> Array: ...
    def concatenate(self, parts: Sequence[Array]) -> Array: ...
    def segment_max(self, rows: Array, offsets: NDArray[np.int64]) -> Array: ...
    def segment_sum(
        self, rows: Array, weights: NDArray[np.float64], offsets: NDArray[np.int64]
    ) -> Array: ...


def cut_windows(texts: Batch, limit: int) -> tuple[Batch, NDArray[np.int64]]:
    """Cut each text into the fewest windows, of equal length give or take one token.

    Returns the windows, and offsets that say which of them make up each text.
    """
    lengths = texts.lengths
    counts = np.maximum(1, -(-lengths // limit))
    owners = offsets_of(counts)
    text = owners_of(owners)
    place = np.arange(len(text)) - owners[text]
    starts = texts.offsets[text] + place * lengths[text] // counts[text]
    return Batch(texts.ids, np.append(starts, len(texts.ids))), owners


def branches[Array, Tokens, States](
    layers: Layers[Array, Tokens, States], tokens: Tokens, with_conv: bool = True
) -> tuple[Array | None, Array | None]:
    """Return each window's features: those that are maxima over time, and those that are means.

    A caller that has the maxima of the convolutions beside the Bi-LSTM can do without `with_conv`.
    """
    config = layers.config
    if config.conv_pooling == "attention":
        return None, layers.conv_attention(tokens)
    if config.recurrent == "serial":
        return layers.conv_over(layers.lstm(tokens)), None
    peaks = layers.conv(tokens) if config.conv_windows and with_conv else None
    if config.recurrent == "none":
        return peaks, None
    states = layers.lstm(tokens)
    return peaks, layers.mix_attention(states) if config.attends else layers.mean(states)


def join[Array, Tokens, States](
    layers: Layers[Array, Tokens, States], peaks: Array | None, means: Array | None
) -> Array:
    """Return what the last layer reads."""
    joined = peaks if means is None else means if peaks is None else layers.fuse(peaks, means)
    assert joined is not None
    return layers.dense(joined) if layers.config.dense_units else joined


def head[Array, Tokens, States](
    layers: Layers[Array, Tokens, States], peaks: Array | None, means: Array | None
) -> Array:
    """Return the logits for the features that `branches` or `pooled` gives."""
    return layers.output(join(layers, peaks, means))


def window_shares(windows: Batch, owners: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return each window's part of its text."""
    lengths = np.maximum(np.diff(windows.offsets[owners]), 1)
    return windows.lengths / np.repeat(lengths, np.diff(owners))


def pooled[Array, Tokens, States](
    layers: Layers[Array, Tokens, States], texts: Batch, with_conv: bool = True
) -> tuple[Array | None, Array | None]:
    """Return what `branches` does, for whole texts of any length."""
    limit = layers.config.window_tokens
    if len(texts.ids) <= limit:
        return branches(layers, layers.embed(texts), with_conv)

    windows, owners = cut_windows(texts, limit)
    runs = windows.runs(layers.run_tokens, len(windows))
    of_runs = (branches(layers, layers.embed(run), with_conv) for run in runs)
    peaks, means = (
        None if parts[0] is None else layers.concatenate(parts)
        for parts in zip(*of_runs, strict=True)
    )
    if len(windows) == len(texts):
        return peaks, means
    shares = window_shares(windows, owners)
    return (
        None if peaks is None else layers.segment_max(peaks, owners),
        None if means is None else layers.segment_sum(means, shares, owners),
    )


def logits[Array, Tokens, States](layers: Layers[Array, Tokens, States], texts: Batch) -> Array:
    """Return one row of class scores for each text."""
    return head(layers, *pooled(layers, texts))
