"""Which texts most deserve a label, and which labels a second look."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from fastcbm.branches.fitting import HeldOut
from fastcbm.branches.network.encoder import shipped_encoder
from fastcbm.branches.network.familiarity import unit
from fastcbm.branches.probe import (
    Probe,
    RowVectors,
    Vectors,
    cross_validated,
    fit_probe,
    probe_outputs,
)
from fastcbm.data.class_list import Meanings
from fastcbm.data.objective import Objective
from fastcbm.data.split import Digests, Split, stratified_folds
from fastcbm.data.targets import Targets
from fastcbm.probabilities import to_answers
from fastcbm.progress import Progress
from fastcbm.runtime.blend import Blend
from fastcbm.text.batch import Floats, Indices
from fastcbm.text.tokenizer import TokenRules
from fastcbm.training.calibration import Part, fit_blend
from fastcbm.training.labelling.self_training import probe_of_names
from fastcbm.training.labelling.vectors import VectorSpace, encoder_vectors
from fastcbm.training.languages import Language

_CANDIDATES, _PICKED_AT_ONCE, _NEAR_COPY = 10, 200, 0.95
_PROBE = Part("probe")
_LEAST_NOISE = 0.02  # Even a careful person gets about so many labels wrong.
_ODD_SPREAD = 3.0  # In regression, a wrong label is so many times as far off as a right one.


def uncertainty(objective: Objective, rows: Indices, answers: Floats) -> Floats:
    """Return how near each of the `answers` is to another decision, from 0 to 1.

    A class that few of the labelled `rows` have is not known well yet, which adds to that.
    """
    if objective.task == "regression":
        return np.ones(len(answers), np.float32)  # A number shows no doubt, so variety decides.
    scarcity = answers @ (1 + objective.targets.label_counts(rows).astype(np.float32)) ** -2
    if objective.task == "multi-label" or answers.shape[1] == 1:
        return 1 - np.abs(2 * answers - 1).min(axis=1) + scarcity
    second, first = np.partition(answers, -2, axis=1)[:, -2:].T
    return 1 - (first - second) + scarcity


def most_useful(x: Vectors, doubts: Floats, known: Vectors, count: int) -> Indices:
    """Pick up to `count` of the vectors `x`, best first, by their `doubts` and their variety.

    Each pick is the text that does most to put a labelled text near every doubtful one. This is
    the greedy solution of facility location, with the `known` texts placed already.
    """
    x, known, picked = unit(x), unit(known), list[int]()
    free = np.argsort(-doubts, kind="stable")
    while len(picked) < count and len(free):
        wanted = min(count - len(picked), _PICKED_AT_ONCE)
        places = free[: _CANDIDATES * max(wanted, _PICKED_AT_ONCE // 2)]
        nearest = (x[places] @ np.vstack([known, x[picked]]).T).max(axis=1, initial=0)
        cosines, weights = x[places] @ x[places].T, doubts[places] + 1e-6
        gains = weights @ (cosines - nearest[:, None]).clip(0)
        for _ in range(wanted):
            gains[nearest > _NEAR_COPY] = -np.inf
            if gains[best := gains.argmax()] == -np.inf:
                break
            picked.append(places[best])
            near = np.flatnonzero(cosines[best] > nearest)
            covered = cosines[near].clip(nearest[near, None], cosines[best, near, None])
            gains -= weights[near] @ (covered - nearest[near, None])
            nearest[near], nearest[best] = cosines[best, near], 1
        free = np.setdiff1d(free, places[nearest > _NEAR_COPY], assume_unique=True)
    return np.array(picked, np.int64)


class Reviewer:
    """Judges some texts by a probe that is cross-validated on the labelled ones.

    Parameters
    ----------
    texts : sequence of str
        The labelled texts, and then the blank ones.
    targets : Targets
        The labels of the first texts.
    threads : int
        How many threads may work.
    progress : Progress
        What is told how the work is going.
    meanings : list of list of str, optional
        What each class is about, as `ClassList.meanings` gives it.

    Attributes
    ----------
    answers : ndarray
        Each text's probabilities or number. That of a labelled text comes from the other labels.
    doubts : ndarray
        For each labelled text, about the probability that its label is wrong.
    """

    def __init__(
        self,
        texts: Sequence[str],
        targets: Targets,
        threads: int,
        progress: Progress,
        meanings: Meanings | None = None,
    ) -> None:
        rules, words = TokenRules(plain_forms=True), " ".join(chain(*meanings or ()))
        encoder = Language(shipped_encoder(), texts).encoder(lambda: [texts], progress, words)
        embed = encoder_vectors(encoder, rules, threads, progress)
        space = VectorSpace(texts, embed, meanings, rules, threads)
        names, rows = space.names, np.arange(len(targets.weights))
        self._x, self._labelled = space.values, len(rows)
        self.answers: Vectors = np.zeros((len(texts), max(1, len(targets.labels))), np.float32)
        self.doubts = np.zeros(len(rows), np.float32)
        self._uncertainty = np.ones(len(texts), np.float32)
        if len(rows):
            progress.stage("Cross-validating")
            self._judge(targets, rules.digests(texts[: len(rows)], threads), names)
        elif names is not None and len(names) > 1 and targets.task == "classification":
            probe = probe_of_names(self._x, names, self._x[:0], self.answers[:0])
            self.answers = to_answers(targets.task, probe.of(self._x))

    def _judge(self, targets: Targets, digests: Digests, names: Vectors | None) -> None:
        rows = np.arange(self._labelled)
        objective, vectors = Objective.of(targets, rows, False), RowVectors(rows, self._x)
        folds = stratified_folds(targets.strata(), digests, np.random.default_rng(0))
        trusted = np.ones(len(rows), bool)

        def fit(train: Indices) -> Probe:
            kept = train[trusted[train]]
            return fit_probe(vectors, objective, kept if len(kept) else train, names)

        logits = probe_outputs(fit(rows), self._x, objective).values
        # A second round does without the labels that the first doubted.
        for _ in range(2 * bool(folds)):
            split = Split(rows, folds, np.arange(sum(len(fold.valid) for fold in folds)))
            outputs = probe_outputs(fit(rows), self._x, objective)
            held_out = cross_validated(fit, vectors, objective, split)
            outputs.values[split.valid] = held_out.values
            blend = fit_blend(objective, split, [HeldOut(_PROBE, held_out, False)])[0]
            logits = blend.summed({_PROBE.name: outputs})
            found = _doubts(objective, split.valid, logits[split.valid], blend)
            self.doubts[split.valid], trusted[split.valid] = found, found < 0.5
        answers = to_answers(targets.task, logits)
        self._uncertainty = uncertainty(objective, rows, answers)
        self.answers = answers + np.float64(objective.offset) if objective.offset else answers

    def most_useful(self, count: int) -> Indices:
        """Return the places among all texts of up to `count` blank ones, the most useful first."""
        known, blank = np.split(self._x, [self._labelled])
        doubts = self._uncertainty[self._labelled :]
        return self._labelled + most_useful(blank, doubts, known, count)


def _doubts(objective: Objective, rows: Indices, logits: Floats, blend: Blend) -> Floats:
    """Weigh each label as the model's noise against the same label as its answer."""
    true, answers = objective.targets.dense(rows), to_answers(objective.task, logits)
    noise = max(blend.noise, _LEAST_NOISE)
    if objective.task == "regression":
        errors = np.abs(answers - true)[:, 0]
        scores = errors / max(1e-9, 1.48 * float(np.median(errors)))
        as_noise = noise / _ODD_SPREAD * np.exp(-((scores / _ODD_SPREAD) ** 2).clip(0, 60) / 2)
        return as_noise / (as_noise + np.exp(-(scores**2) / 2))
    if objective.task == "multi-label":
        as_noise = noise * np.where(true, blend.chance, np.subtract(1, blend.chance))
        doubts = as_noise / (as_noise + np.where(true, answers, 1 - answers))
        return doubts.max(axis=1).astype(np.float32)
    given = answers[true]
    as_noise = noise * (1 - given) / max(1, true.shape[1] - 1)
    return as_noise / (as_noise + given)
