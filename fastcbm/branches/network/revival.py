"""Gives the dead channels of a pretrained network's convolutions a new start.

No gradient reaches a channel whose ReLU never fires, so training alone would leave it dead. The
remedy is that of ReDo (Sokar et al. 2023): draw its inputs' weights anew, and set its outputs' to
zero, so that the network gives nearly the same answers.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from fastcbm.architecture import Weights
from fastcbm.config import NetworkConfig
from fastcbm.text.batch import Batch, Floats, owners_of

# The sample is as long as so many texts. A channel is dead if it fires in under a tenth of them.
_TEXTS, _LEAST_FIRINGS = 40, 4
_LEAST_TOKENS, _MOST_TOKENS, _TOKENS_OF_A_TEXT, _TOO_FEW_TOKENS = 2000, 16_000, 100, 200
# A new channel's input has this spread, and a mean so many spreads under zero. It then fires at
# one token in six, and the kernels can skip the others.
_SPREAD, _DEPTH = 0.6, 1.0


def revived(config: NetworkConfig, weights: Weights, texts: Batch, seed: int) -> Weights:
    """Return the `weights` that change, if the channels that are dead on the `texts` start anew."""
    if "fuse_weight" not in weights or len(texts.ids) < _TOO_FEW_TOKENS:
        return {}
    new = {name: weights[name].copy() for name in weights if name.startswith(("conv", "fuse"))}
    vectors, rng = weights["embeddings"][_sample(texts)], np.random.default_rng(seed)
    filters = np.split(new["conv_first_weight"], np.cumsum(config.conv_windows)[:-1])
    readers = np.split(new["fuse_weight"], len(filters), axis=1)
    for branch, (taps, reader) in enumerate(zip(filters, readers, strict=True)):
        maps, dead = _redraw(vectors, taps, new["conv_first_bias"][branch], rng)
        if (deep := branch - (len(filters) - config.deep_branches)) >= 0:
            new["conv_second_weight"][deep][:, :, dead] = 0
            taps, bias = new["conv_second_weight"][deep], new["conv_second_bias"][deep]
            _, dead = _redraw(maps, taps, bias, rng)
        reader[:, dead] = 0
    return new


def _sample(texts: Batch) -> NDArray[np.int32]:
    """Return the tokens of a stretch of each text, and only then those of the next stretches."""
    count = np.clip(_TEXTS * len(texts.ids) // len(texts), _LEAST_TOKENS, _MOST_TOKENS)
    places = np.arange(len(texts.ids)) - texts.offsets[owners_of(texts.offsets)]
    return texts.ids[(places // _TOKENS_OF_A_TEXT).argsort(kind="stable")[:count]]


def _redraw(
    x: Floats, taps: Floats, bias: Floats, rng: np.random.Generator
) -> tuple[Floats, NDArray[np.bool_]]:
    """Change a convolution's dead channels in place. Return its maps of `x`, and which they are."""

    def products(taps: Floats) -> Floats:
        return np.tensordot(sliding_window_view(x, len(taps), axis=0), taps, ((2, 1), (0, 2)))

    sums = products(taps)
    dead = np.sum(sums + bias > 0, axis=0) < _LEAST_FIRINGS * min(1, len(x) / _LEAST_TOKENS)
    drawn = rng.standard_normal(taps[:, dead].shape, np.float32)
    fresh = products(drawn)
    scales = _SPREAD / fresh.std(axis=0).clip(1e-3)
    taps[:, dead], sums[:, dead] = drawn * scales[:, None], fresh * scales
    bias[dead] = -sums[:, dead].mean(axis=0) - _DEPTH * _SPREAD
    return np.maximum(sums + bias, 0), dead
