"""Fits the n-gram branch. Validation picks its features and its cost."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from fastcbm import presets
from fastcbm.branches.base import Outputs
from fastcbm.branches.fitting import FitJob, Fitted, HeldOut
from fastcbm.branches.ngram.branch import NgramBranch
from fastcbm.branches.ngram.features import Features, choose_features
from fastcbm.branches.ngram.many_classes import fit_many_classes
from fastcbm.branches.ngram.one_vs_rest import fit_one_vs_rest
from fastcbm.branches.ngram.problem import Problem, Start
from fastcbm.branches.ngram.pruning import pruned
from fastcbm.config import Head, RunSettings
from fastcbm.data.packed import PackedFile
from fastcbm.data.split import LEAST_TUNING_ROWS
from fastcbm.text.batch import Batch, Indices

COSTS, FIXED_COST = (0.3, 1.0, 4.0), 1.0
# Character n-grams take three times as long to score. In English they must earn that.
ENGLISH_GAIN = 0.1
# A larger set tries designs on a sample.
_TRIAL_CHARACTERS, _LEAST_TRIAL_ROWS, _MOST_TRIAL_ROWS = 3_000_000, 1500, 60_000
_LONG_TEXT_CHARACTERS, _FLAT_GAIN = 1000, 0.02


class _Design(NamedTuple):
    with_characters: bool
    flat_idf: bool = False


class _Trial(NamedTuple):
    """The best cost of a design, and the branch of the last fold at that cost."""

    loss: float
    held_out: HeldOut
    cost: float
    branch: NgramBranch


def fit_ngram_branch(job: FitJob) -> Fitted:
    """Train the n-gram branch of a `job`, and score the held-out rows with it."""
    fitter, split = _Fitter(job), job.split
    trial = cache(fitter.trial)
    design = _Design(not job.is_english)
    if fitter.start:
        previous = fitter.start.branch
        design = _Design(previous.with_characters, flat_idf=not np.ptp(previous.idf))
    elif fitter.can_tune:
        design = _best_design(job, lambda design, rows: trial(design, rows).loss)
    best = trial(design, len(split.train))
    final = validated = best.branch
    if split.learns_held_out:
        final = fitter.branches(split.train, design, [best.cost])[0]
    return Fitted(final, best.held_out, lambda: validated)


def _best_design(job: FitJob, loss_of: Callable[[_Design, int], float]) -> _Design:
    """Choose by the loss that a design has after training on so many rows."""
    length = job.corpus.characters / len(job.corpus)
    affordable = max(_LEAST_TRIAL_ROWS, int(_TRIAL_CHARACTERS / length))
    rows = min(len(job.split.train), affordable, _MOST_TRIAL_ROWS)

    def beats(one: _Design, other: _Design, gain: float = 0) -> bool:
        return job.split.shows_better(loss_of(one, rows), loss_of(other, rows) * (1 - gain))

    words, characters = _Design(False), _Design(True)
    if job.is_english:
        best = characters if beats(characters, words, ENGLISH_GAIN) else words
    else:
        best = words if beats(words, characters) else characters
    flat = best._replace(flat_idf=True)
    return flat if length >= _LONG_TEXT_CHARACTERS and beats(flat, best, _FLAT_GAIN) else best


class _Fitter:
    def __init__(self, job: FitJob) -> None:
        self._job, self.start, inherited = job, None, job.inherited
        self.can_tune = len(job.split.unseen) >= LEAST_TUNING_ROWS
        # Beside a network, the head that the user chose is the network's.
        head = job.settings.head if job.settings.arch == "ngram" else None
        self._head: Head = head or "svm"
        has_many = len(job.objective.priors) >= presets.MANY_LABELS[job.objective.task]
        self._is_sparse = has_many and head != "svm"
        previous = inherited.branches.get(NgramBranch.name) if inherited else None
        if inherited and isinstance(previous, NgramBranch):
            self.start = Start(previous, inherited.outputs, inherited.centre)
            if inherited.outputs:  # Margins and logits have different scales.
                self._is_sparse = previous.is_sparse

    def trial(self, design: _Design, most_rows: int) -> _Trial:
        """Validate each cost on every fold, after training on so many of its rows at most."""
        job, folds, by_fold = self._job, self._job.split.folds, []
        costs = COSTS if self.can_tune and not self._is_sparse else (FIXED_COST,)
        for number, fold in enumerate(folds):
            job.progress.stage("Fitting the n-gram branch", number, len(folds) + 1)
            branches = self.branches(fold.train[:most_rows], design, costs)
            by_fold.append([self._outputs(branch, fold.valid) for branch in branches])
        by_cost = map(Outputs.joined, zip(*by_fold, strict=True))
        held_out = [HeldOut(NgramBranch, outputs, not self._is_sparse) for outputs in by_cost]
        losses = [job.calibrate(one).loss for one in held_out]
        return min(map(_Trial, losses, held_out, costs, branches), key=lambda trial: trial.loss)

    def branches(
        self, train: Indices, design: _Design, costs: Sequence[float]
    ) -> list[NgramBranch]:
        """Return a branch of the `train` rows for each of the `costs`."""
        corpus, previous = self._job.corpus, self.start.branch if self.start else None
        texts = partial(corpus.texts, train), partial(corpus.texts, corpus.originals(train))
        splitter, threads = corpus.rules.splitter(), self._job.threads
        features = choose_features(*texts, splitter, design.with_characters, previous, threads)
        features = features.flattened() if design.flat_idf else features
        branches = self._solved(train, features, costs)
        if not (room := self._job.room):
            return branches

        def refit(cost: float, kept: Features) -> NgramBranch:
            return self._solved(train, kept, [cost])[0]

        both = zip(branches, costs, strict=True)
        return [pruned(branch, features, room, partial(refit, cost)) for branch, cost in both]

    def _solved(
        self, train: Indices, features: Features, costs: Sequence[float]
    ) -> list[NgramBranch]:
        job, corpus = self._job, self._job.corpus
        vectors_of = partial(features.vectoriser().apply, corpus.rules.splitter())
        with corpus.new_file() as file:
            batches = (Batch(*vectors_of(texts, job.threads)) for texts in corpus.texts(train))
            terms = PackedFile(file, batches).among(np.sort(train), len(corpus))
            problem = Problem(
                features, corpus.rules, terms, train, job.objective, self.start, job.settings.seed
            )
            if self._is_sparse:
                return [fit_many_classes(problem)]
            return fit_one_vs_rest(problem, costs, self._head, job.threads)

    def _outputs(self, branch: NgramBranch, rows: Indices) -> Outputs:
        scorer = branch.scorer(RunSettings(threads=self._job.threads))
        # A validation file may have more text than memory holds.
        outputs = Outputs.joined(list(map(scorer.score, self._job.corpus.texts(rows))))
        return outputs.take(rows.argsort().argsort())
