"""Makes a network's file small: it rounds the weights, and can narrow or shorten the table."""

from bisect import bisect_right
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastcbm.architecture import Weights
from fastcbm.branches.base import TooLarge
from fastcbm.branches.network.branch import NetworkBranch, matrices
from fastcbm.branches.network.familiarity import MEANS
from fastcbm.branches.network.quantised import quantised, rounded
from fastcbm.config import NetworkConfig
from fastcbm.text.batch import Doubles, Floats, Indices
from fastcbm.text.scripts import is_needed

_NARROWEST, _WIDTH_STEP, _NARROWING = 64, 8, 0.92
_FEWEST_TOKENS, _SHORTENING = 2000, 0.85
_COMMON_TOKENS = 1000  # So many are about equally common, and the others fall off by Zipf's law.
_TRAINED_PREFERENCE = 8  # A token that the texts have counts as so many times as common.
_GROWTH_IN_TRAINING = 1.05


class Rounding(NamedTuple):
    """The levels on each side of zero in a row of the table, and the mantissa bits of a matrix."""

    trained_rows: int
    other_rows: int
    bits: int


# At 7 levels the encoder loses half a point of accuracy, and at 15 too little to measure.
USUAL, COARSE = Rounding(127, 15, 5), Rounding(15, 7, 3)


def compacted(weights: Weights, trained: Indices, rounding: Rounding) -> Weights:
    """Round the `weights`. Only the `trained` rows of the table have small changes to keep."""
    levels = np.full((len(weights["embeddings"]), 1), rounding.other_rows)
    levels[trained] = rounding.trained_rows
    halves = {name: weights[name].astype(np.float16) for name in matrices(weights)}
    weights = weights | {
        name: rounded(half, rounding.bits).astype(np.float32) for name, half in halves.items()
    }
    for name in weights.keys() & {"output_weight", MEANS}:
        weights[name] = rounded(weights[name].astype(np.float32), 2 * rounding.bits + 1)
    return quantised(weights, ("embeddings",), levels)


class Projection:
    """The directions of a `table` that matter most to the first layers of a network.

    Parameters
    ----------
    table : ndarray
        The embeddings, roughly from the commonest token to the rarest.
    config, weights
        The network that reads them.
    """

    def __init__(self, table: Floats, config: NetworkConfig, weights: Weights) -> None:
        width = table.shape[1]
        readers = np.vstack([weights[name].reshape(-1, width) for name in _readers(config)])
        effect = np.linalg.cholesky(_moments(readers))
        frequencies = 1 / (np.arange(len(table), dtype=np.float32) + _COMMON_TOKENS)
        self._moments = _moments(table * np.sqrt(frequencies / frequencies.mean())[:, None])
        variances, axes = np.linalg.eigh(effect.T @ self._moments @ effect)
        # An axis's scale is split evenly between the table and the weights. Noise in the table,
        # from rounding or from dropout, then has the least effect.
        axes, balance = axes[:, ::-1], variances[::-1] ** 0.25
        self._into, self._back = effect @ axes / balance, np.linalg.solve(effect.T, axes) * balance

    def _basis(self, width: int) -> tuple[Floats, Floats]:
        # A rotation evens out the columns, and the scale keeps the size of a value as it was.
        mixing = np.linalg.qr(np.random.default_rng(0).standard_normal((width, width))).Q
        into, back = (axes[:, :width] @ mixing for axes in (self._into, self._back))
        scale = np.sqrt(
            self._moments.diagonal().mean() / ((self._moments @ into) * into).sum() * width
        )
        return (into * scale).astype(np.float32), (back / scale).astype(np.float32)

    def table(self, table: Floats, width: int) -> Floats:
        """Return the `table` in so many columns."""
        return table @ self._basis(width)[0]

    def weights(self, config: NetworkConfig, weights: Weights, width: int) -> Weights:
        """Return the `weights` of a network that reads the table of that `width`."""
        return weights | {name: weights[name] @ self._basis(width)[1] for name in _readers(config)}


def _moments(rows: Floats) -> Doubles:
    """Return the second moments of the columns, with a ridge that keeps them invertible."""
    moments = (rows.T @ rows).astype(np.float64) / len(rows)
    return moments + 1e-4 * moments.diagonal().mean() * np.eye(len(moments))


def _readers(config: NetworkConfig) -> list[str]:
    reads_table = bool(config.conv_windows) and config.recurrent != "serial"
    return ["conv_first_weight"] * reads_table + ["lstm_input_weight"] * (
        config.recurrent != "none"
    )


def within(room: int, start: NetworkBranch, trained: Indices, has_means: bool) -> NetworkBranch:
    """Return the most of a network that will fit `room` bytes, once those rows are `trained`.

    Raise TooLarge if nothing will. With `has_means`, it is to get the classes' means too.
    """
    outputs, features = start.weights["output_weight"].shape
    noise = np.random.default_rng(0).standard_normal((outputs + 1, features))
    means = {MEANS: noise} if has_means else {}
    cuts, is_trained = _Cuts(start, trained), np.zeros(len(start.tokenizer.tokens), bool)
    is_trained[trained] = True

    def size(step: tuple[int, int]) -> int:
        smaller, rows = cuts.network(*step)
        weights = compacted(smaller.weights | means, np.flatnonzero(is_trained[rows]), COARSE)
        return int(replace(smaller, weights=weights).stored_bytes() * _GROWTH_IN_TRAINING)

    if not (fitting := bisect_right(cuts.steps, room, key=size)):
        raise TooLarge(size(cuts.steps[0]) - room)
    return cuts.network(*cuts.steps[fitting - 1])[0]


class _Cuts:
    """Smaller forms of a network. Narrowing its table costs least, and then dropping rare tokens.

    Attributes
    ----------
    steps : list of tuple
        The width and the number of tokens of each form, from the smallest to the `whole`.
    """

    def __init__(self, whole: NetworkBranch, trained: Indices) -> None:
        self._whole, self._table = whole, whole.weights["embeddings"].astype(np.float32)
        count, width = self._table.shape
        self.steps = [(width, count)]
        while width > _NARROWEST and not whole.config.fixed_channel:  # Its halves must stay apart.
            width = max(_NARROWEST, int(width * _NARROWING) // _WIDTH_STEP * _WIDTH_STEP)
            self.steps.insert(0, (width, count))
        while (count := int(count * _SHORTENING)) >= _FEWEST_TOKENS:
            self.steps.insert(0, (width, count))
        rarity = np.arange(len(self._table), dtype=np.float32)
        rarity[trained] /= _TRAINED_PREFERENCE
        rarity[[len(text) == 1 or is_needed(text) for text in whole.tokenizer.spellings()]] = -1
        self._ranked, self._needed = rarity.argsort(kind="stable"), np.count_nonzero(rarity < 0)

    @cached_property
    def _projection(self) -> Projection:
        return Projection(self._table, self._whole.config, self._whole.weights)

    def network(self, width: int, count: int) -> tuple[NetworkBranch, list[int]]:
        """Return the form of about that size, and which rows of the whole table it has."""
        config, tokenizer, weights = self._whole.config, self._whole.tokenizer, self._whole.weights
        rows = tokenizer.with_parts(self._ranked[: max(count, self._needed)].tolist())
        table = self._table[rows]
        if width < table.shape[1]:
            table = self._projection.table(table, width)
            weights = self._projection.weights(config, weights, width)
        return NetworkBranch(config, tokenizer.keeping(rows), weights | {"embeddings": table}), rows
