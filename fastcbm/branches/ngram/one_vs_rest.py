"""Fits an SVM or a logistic regression for each label against the rest, or a ridge regression."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcbm import _C
from fastcbm.branches.ngram.branch import NgramBranch, to_bf16
from fastcbm.branches.ngram.problem import Problem
from fastcbm.config import Head
from fastcbm.data.objective import linear_targets
from fastcbm.text.batch import Floats, Indices

BLOCK = _C.NGRAM_BLOCK
MOST_ENTRIES = 1 << 21  # Of eight weights and 20 bytes each, however many classes there are.
_MOST_PASSES, _ENOUGH_STEPS, _TOLERANCE = 12, 2_000_000, 0.1
_BIAS_VARIANCE = 0.25
_WORKING_BYTES = 512 << 20


class _Block(NamedTuple):
    features: Indices
    weights: NDArray[np.uint16]
    bias: Floats


def fit_one_vs_rest(
    problem: Problem, costs: Sequence[float], head: Head, threads: int
) -> list[NgramBranch]:
    """Return a branch for each cost, from low to high. The number of threads changes none."""
    fit, branches = _Fit(problem, costs, head), []
    block_bytes = 8 * BLOCK * (len(problem.terms.all) + 3 * len(problem.features.keys))
    with ThreadPoolExecutor(min(threads, max(1, _WORKING_BYTES // block_bytes))) as pool:
        paths = list(pool.map(fit.block, range(0, len(problem.objective.priors), BLOCK)))
    for blocks in zip(*paths, strict=True):
        features, weights, bias = map(np.concatenate, zip(*blocks, strict=True))
        owners = np.repeat(np.arange(len(blocks)), [len(block.features) for block in blocks])
        branches.append(problem.branch(features, owners, weights[:, : len(bias)], bias))
    return branches


@dataclass
class _Fit:
    problem: Problem
    costs: Sequence[float]
    head: Head

    def __post_init__(self) -> None:
        self._texts_with = self.problem.count_texts(self.problem.train)
        self._by_sign = self.problem.objective.task != "regression"
        for_labels = _C.Loss.hinge if self.head == "svm" else _C.Loss.logistic
        self._loss = for_labels if self._by_sign else _C.Loss.square

    def block(self, first: int) -> list[_Block]:
        problem, objective, terms = self.problem, self.problem.objective, self.problem.terms
        outputs = range(first, min(first + BLOCK, len(objective.priors)))
        targets = np.full((len(terms.all), BLOCK), -1, np.float32)
        costs = np.ones_like(targets)
        targets[:, : len(outputs)], costs[:, : len(outputs)] = linear_targets(objective, outputs)
        # Outputs that only pad the block have no variance, and stay at zero.
        coefficients = np.zeros((len(problem.features.keys) + 1, 2, BLOCK), np.float32)
        weights, variances = coefficients[:, 0], coefficients[:, 1]
        for lane, output in enumerate(outputs):
            variances[:-1, lane] = self._variances(targets[:, lane]) if self._by_sign else 1
            variances[-1, lane] = _BIAS_VARIANCE
            self._inherit(output, weights[:, lane])
        weights[-1, len(outputs) :] = -1

        duals, path = np.zeros_like(targets), []
        texts, rng = (
            (terms.all.ids, terms.all.offsets),
            np.random.default_rng([problem.seed, first]),
        )
        for cost in self.costs:  # Each starts from the solution of the one before.
            for _ in range(problem.passes(_MOST_PASSES, _ENOUGH_STEPS)):
                violation = max(
                    _C.descend(*texts, rows, targets, costs, duals, coefficients, cost, self._loss)
                    for rows in terms.visits(rng.permutation(problem.train))
                )
                if violation < _TOLERANCE:
                    break
            path.append(self._stored(weights, len(outputs)))
        return path

    def _inherit(self, output: int, weights: Floats) -> None:
        """Set an output's `weights`, of which the bias is the last, to those that `init` has."""
        start, spread = self.problem.start, self.problem.objective.spread
        if start and (theirs := start.outputs.get(output)) is not None:
            places = self.problem.inherited_places
            weights[places[places >= 0]] = start.branch.weights_of(theirs)[places >= 0] / spread
            weights[-1] = (start.branch.bias[theirs] - start.centre) / spread

    def _variances(self, targets: Floats) -> Floats:
        """Let features that lean to one side take larger weights (Wang and Manning 2012)."""
        total, train = self._texts_with.astype(np.float32), self.problem.train
        inside = self.problem.count_texts(train[targets[train] > 0]).astype(np.float32)
        share = float(inside.sum()) / max(1, float(total.sum()))
        if not 0 < share < 1:
            return np.ones_like(total)
        lean = np.abs(np.log((inside / share + 2) / ((total - inside) / (1 - share) + 2)))
        # Rare features weigh more in a text, by about this power of their count.
        mass = total**0.75
        typical = np.sqrt((mass * lean**2).sum() / mass.sum())
        return (0.5 + 0.5 * lean / (typical or 1)) ** 2

    def _stored(self, weights: Floats, outputs: int) -> _Block:
        """Keep the block's share of the entries, where they move the training texts most."""
        objective = self.problem.objective
        effect = np.einsum("fc,fc->f", weights[:-1], weights[:-1]) * np.sqrt(1 + self._texts_with)
        room = MOST_ENTRIES // -(-len(objective.priors) // BLOCK)
        features = np.flatnonzero(effect)
        if len(features) > room:
            features = features[np.argpartition(effect[features], -room)[-room:]]
        bias = weights[-1, :outputs] * objective.spread + objective.centre
        return _Block(features, to_bf16(weights[features] * np.float32(objective.spread)), bias)
