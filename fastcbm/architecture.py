"""How branches, windows and head combine, written once for torch and for the native engine."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastcbm.config import Arch, NetworkConfig
from fastcbm.text.batch import Batch, offsets_of

Weights = dict[str, NDArray[Any]]

Array = TypeVar("Array")
Tokens = TypeVar("Tokens")
States = TypeVar("States")


def has_network(arch: Arch) -> bool:
    return arch != "ngram"


def has_ngrams(arch: Arch) -> bool:
    return arch.endswith("ngram")


class Layers(Protocol[Array, Tokens, States]):
    """The ops of one back end. `Tokens` and `States` are per token, in a layout of its own."""

    config: NetworkConfig
    run_tokens: int
    """The most tokens that go through the branches at once, which bounds their memory."""

    def embed(self, windows: Batch) -> Tokens: ...
    def conv(self, tokens: Tokens) -> Array: ...
    def lstm(self, tokens: Tokens) -> States: ...
    def mix_attention(self, states: States) -> Array: ...
    def fuse(self, local: Array, attended: Array) -> Array:
        """Map the conv features to the attention's width, and add the two."""

    def output(self, fused: Array) -> Array: ...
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
    text = np.repeat(np.arange(len(texts)), counts)
    place = np.arange(len(text)) - owners[text]
    starts = texts.offsets[text] + place * lengths[text] // counts[text]
    return Batch(texts.ids, np.append(starts, len(texts.ids))), owners


def branches(layers: Layers[Array, Tokens, States], tokens: Tokens) -> tuple[Array, Array]:
    """The local and the attended features of each window."""
    return layers.conv(tokens), layers.mix_attention(layers.lstm(tokens))


def head(layers: Layers[Array, Tokens, States], local: Array, attended: Array) -> Array:
    return layers.output(layers.fuse(local, attended))


def logits(layers: Layers[Array, Tokens, States], texts: Batch) -> Array:
    """One row of class scores for each text, of any length."""
    limit = layers.config.window_tokens
    if len(texts.ids) <= limit:
        return head(layers, *branches(layers, layers.embed(texts)))

    windows, owners = cut_windows(texts, limit)
    runs = windows.runs(layers.run_tokens, len(windows))
    features = [branches(layers, layers.embed(run)) for run in runs]
    local, attended = (layers.concatenate(parts) for parts in zip(*features, strict=True))
    if len(windows) > len(texts):
        shares = windows.lengths / np.repeat(np.maximum(texts.lengths, 1), np.diff(owners))
        local = layers.segment_max(local, owners)
        attended = layers.segment_sum(attended, shares, owners)
    return head(layers, local, attended)
