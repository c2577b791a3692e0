"""A linear probe: a last layer on frozen vectors, in closed form, with names as a prior.

Classes get linear discriminant analysis with a shrunken covariance, and numbers ridge regression.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve

from fastcbm.branches.base import Outputs
from fastcbm.branches.network.familiarity import unit
from fastcbm.data.class_list import Meanings
from fastcbm.data.objective import Objective
from fastcbm.data.split import Split
from fastcbm.text.batch import Indices, offsets_of

Vectors = NDArray[np.floating[Any]]

SHRINKAGE = 3.0  # The ridge, in units of a text's squared distance from the mean.
PRIOR_TEXTS = 40  # The ridge counts as so many texts, which sets the scale of the logits.
NAME_TEXTS, NAME_LENGTH = 4.0, 0.5  # A name counts as four texts, half as far out as they are.


class Probe(NamedTuple):
    """A layer that gives logits or standardised numbers, and the classes' mean vectors."""

    weight: Vectors
    bias: Vectors
    means: Vectors

    def of(self, x: Vectors) -> Vectors:
        return x @ self.weight.T.astype(x.dtype) + self.bias.astype(x.dtype)


class RowVectors(NamedTuple):
    """The vectors of some rows, which are in ascending order."""

    rows: Indices
    values: Vectors

    def of(self, rows: Indices) -> Vectors:
        return self.values[self.rows.searchsorted(rows)]

    def among(self, rows: Indices) -> Indices:
        """Return those of the `rows` that have a vector."""
        return rows[np.isin(rows, self.rows)]


def name_vectors(meanings: Meanings, vectors_of: Callable[[list[str]], Vectors]) -> Vectors:
    """Return each class's direction from the mean of all. It is zero for one with no meaning."""
    counts = np.array(list(map(len, meanings)))
    phrases, known = vectors_of([text for texts in meanings for text in texts]), counts > 0
    means = np.add.reduceat(phrases, offsets_of(counts[known])[:-1]) / counts[known, None]
    names = np.zeros((len(meanings), phrases.shape[1]))
    names[known] = unit(means - means.mean(axis=0))
    return names


def fit_probe(
    vectors: RowVectors, objective: Objective, rows: Indices, names: Vectors | None
) -> Probe:
    """Fit a probe on those of the `rows` that have `vectors`."""
    rows = vectors.among(rows)
    x, weights = vectors.of(rows).astype(np.float64), objective.targets.weights[rows]
    centre, weights = np.average(x, 0, weights), weights / weights.mean()
    x, wanted = x - centre, objective.soft_targets(rows) * weights[:, None]
    scatter, sums, counts = (x.T * weights) @ x, wanted.T @ x, wanted.sum(axis=0)[:, None]
    variance = np.trace(scatter) / len(x) or 1
    scatter[np.diag_indices_from(scatter)] += SHRINKAGE * variance
    if objective.task == "regression":
        weight = solve(scatter, sums.T, assume_a="pos").T
        return Probe(weight, counts[0] / len(x) - weight @ centre, centre[None])

    means = sums / counts.clip(1e-9)
    if objective.task == "classification":
        scatter -= sums.T @ means  # What is left is the scatter within the classes.
    if names is not None:
        of_names = NAME_TEXTS * NAME_LENGTH * variance**0.5 * names
        means = (sums + of_names) / (counts + NAME_TEXTS * np.any(names, 1, keepdims=True)).clip(
            1e-9
        )
    priors = objective.priors.clip(0.1 / len(x), 1 - 0.1 / len(x))
    odds, others = np.log(priors * objective.class_weights), 0 * means
    if objective.task == "multi-label":  # Each label stands against the texts without it.
        odds, others = odds - np.log1p(-priors), -sums / (len(x) - counts).clip(1)
    weight = (len(x) + PRIOR_TEXTS) * solve(scatter, (means - others).T, assume_a="pos").T
    bias = odds - np.einsum("cf,cf->c", weight, (means + others) / 2 + centre)
    return Probe(weight, bias, means + centre)


def probe_outputs(probe: Probe, x: Vectors, objective: Objective) -> Outputs:
    """Return what a branch with this last layer would give."""
    values = probe.of(x) * objective.spread + objective.centre
    return Outputs(values.astype(np.float32), np.ones(len(values), np.float32))


def cross_validated(
    fit: Callable[[Indices], Probe], vectors: RowVectors, objective: Objective, split: Split
) -> Outputs:
    """Return the outputs for the validation rows, each by a probe `fit` on its fold's others."""
    parts = [probe_outputs(fit(one.train), vectors.of(one.valid), objective) for one in split.folds]
    return Outputs.joined(parts)
