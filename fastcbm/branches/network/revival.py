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
from fastcbm.text.batch import Floats, Indices

SAMPLED_TOKENS = 2000
_DEAD_SHARE = 0.002  # A channel that fires at fewer of the tokens counts as dead.
# A new channel's input has this spread, and a mean so many spreads under zero. It then fires at
# one token in six, and the kernels can skip the others.
_SPREAD, _DEPTH = 0.6, 1.0


def revived(config: NetworkConfig, weights: Weights, tokens: Indices, seed: int) -> Weights:
    """Return the `weights` that change, if the channels that are dead on `tokens` start anew."""
    if "fuse_weight" not in weights or len(tokens) < SAMPLED_TOKENS // 10:
        return {}
    new = {name: weights[name].copy() for name in weights if name.startswith(("conv", "fuse"))}
    vectors, rng = weights["embeddings"][tokens[:SAMPLED_TOKENS]], np.random.default_rng(seed)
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


def _redraw(
    x: Floats, taps: Floats, bias: Floats, rng: np.random.Generator
) -> tuple[Floats, NDArray[np.bool_]]:
    """Change a convolution's dead channels in place. Return its maps of `x`, and which they are."""

    def products(taps: Floats) -> Floats:
        return np.tensordot(sliding_window_view(x, len(taps), axis=0), taps, ((2, 1), (0, 2)))

    sums = products(taps)
    dead = np.mean(sums + bias > 0, axis=0) < _DEAD_SHARE
    drawn = rng.standard_normal(taps[:, dead].shape, np.float32)
    fresh = products(drawn)
    scales = _SPREAD / fresh.std(axis=0).clip(1e-3)
    taps[:, dead], sums[:, dead] = drawn * scales[:, None], fresh * scales
    bias[dead] = -sums[:, dead].mean(axis=0) - _DEPTH * _SPREAD
    return np.maximum(sums + bias, 0), dead
