"""Self-training on frozen vectors: EM for Gaussian classes that share a covariance.

Each round labels the texts, and moves each class's mean to the texts that it won. The classes'
shares are estimated too (Saerens et al. 2002), or a common class would be split among rare ones.
"""

import numpy as np
import torch
from scipy.linalg import solve
from scipy.sparse import csr_array

from fastcbm.branches.network.familiarity import unit
from fastcbm.branches.probe import NAME_TEXTS, Probe, Vectors
from fastcbm.probabilities import softmax

ROUNDS = 7
RIDGE = 0.012  # It is added to a covariance whose trace is under 1.
# A class's mean keeps a part of its start, as much as this share of the texts would count, so that
# it cannot drift to a neighbour's texts.
ANCHOR_SHARE, MOST_ANCHORED = 0.02, 0.5
NEIGHBOURS, NEIGHBOURS_SHARE, _ROWS_AT_ONCE = 10, 0.4, 1024
# The mean lead of a text's best class, in logits. It sets how hard the labels are in the first
# round and in the others, and how sure the result is where no labelled text can say.
FIRST_LEAD, LEAD, USUAL_LEAD = 4.0, 8.0, 3.2
SHARES_TRUST, _SHARES_STEPS, _LEAST_SHARE = 0.8, 10, 0.02
NAME_LENGTH, TYPICAL_SHARE = 0.3, 0.05


def smoothed(x: Vectors) -> Vectors:
    """Move each of the vectors `x` towards its nearest neighbours, which mostly share its class."""
    if len(x) <= NEIGHBOURS + 1:
        return x
    directions, nearest = torch.from_numpy(unit(x)), []
    for part in directions.split(_ROWS_AT_ONCE):
        nearest.append((part @ directions.T).topk(NEIGHBOURS + 1).indices[:, 1:].flatten())
    edges = np.repeat(np.arange(len(x)), NEIGHBOURS), torch.cat(nearest).numpy()
    graph = csr_array((np.ones(len(edges[0]), np.float32), edges), shape=(len(x), len(x)))
    graph += graph.T
    x = x + NEIGHBOURS_SHARE * (graph @ x / graph.sum(axis=1)[:, None] - x)
    return x / (x.var(axis=0).sum() ** 0.5 or 1)


def probe_of_names(x: Vectors, names: Vectors, known: Vectors, labels: Vectors) -> Probe:
    """Place the classes among the centred vectors `x`, by `names` and the `labels` of any `known`.

    The mean of all texts lies in the commonest class. That of each name's nearest texts does not.
    """
    count = min(len(x) - 1, max(3, int(TYPICAL_SHARE * len(x) / len(names))))
    nearest = np.argpartition(-x @ names.T.astype(x.dtype), count, axis=0)[:count]
    means = NAME_LENGTH * names + x[nearest].mean(axis=(0, 1))
    means = (NAME_TEXTS * means + labels.T @ known) / (NAME_TEXTS + labels.sum(axis=0)[:, None])
    return _with_lead(Probe(means, -np.square(means).sum(axis=1) / 2, means), x, USUAL_LEAD)


class SelfTraining:
    """Improves probes on unlabelled texts with the centred vectors `x`."""

    def __init__(self, x: Vectors) -> None:
        self._x, self._scatter = x, x.T @ x

    def __call__(self, start: Probe, known: Vectors, labels: Vectors) -> Probe:
        """Go on from the `start`. The texts with the vectors `known` keep their `labels`."""
        x, total = self._x, len(self._x) + len(known)
        scatter, probe = self._scatter + known.T @ known, self._settled(start, FIRST_LEAD)
        for _ in range(ROUNDS):
            guesses = softmax(probe.of(x))
            sums, counts = guesses.T @ x + labels.T @ known, guesses.sum(0) + labels.sum(0)
            means = sums / (counts[:, None] + 1e-3)
            covariance = (scatter - sums.T @ means) / total + RIDGE * np.eye(len(scatter))
            anchored = np.minimum(MOST_ANCHORED, ANCHOR_SHARE * total / (counts + 1e-3))
            means += anchored[:, None] * (start.means - means)
            weight = solve(covariance, means.T, assume_a="pos").T
            probe = self._settled(Probe(weight, -(weight * means).sum(axis=1) / 2, means), LEAD)
        return _with_lead(probe, x, USUAL_LEAD)

    def _settled(self, probe: Probe, lead: float) -> Probe:
        """Scale the `probe` to this `lead`, and add the shares that it gives the classes."""
        probe = _with_lead(probe, self._x, lead)
        odds = softmax(probe.of(self._x))
        priors = np.ones_like(odds[0])
        for _ in range(_SHARES_STEPS):
            shares = priors * (1 / (odds @ priors) @ odds) / len(odds)
            priors = (shares + _LEAST_SHARE / len(shares)) ** SHARES_TRUST
        return probe._replace(bias=probe.bias + np.log(priors))


def _with_lead(probe: Probe, x: Vectors, lead: float) -> Probe:
    second, first = np.partition(probe.of(x), -2, axis=1)[:, -2:].T
    scale = lead / max(1e-6, float(np.mean(first - second)))
    return Probe(scale * probe.weight, scale * probe.bias, probe.means)
