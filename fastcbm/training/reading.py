"""The first stages of a run: its rows are read, checked, split and augmented."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray

from fastcbm.augmentation import Augmenter
from fastcbm.config import DeviceChoice, TrainSettings
from fastcbm.data.audit import audit, check_learnable
from fastcbm.data.collector import TargetCollector
from fastcbm.data.corpus import UNKNOWN_LABEL, Corpus, Examples
from fastcbm.data.objective import Objective
from fastcbm.data.split import (
    FEWER_FOLDS,
    FOLDS,
    MOST_CROSS_VALIDATED_CHARACTERS,
    MOST_CROSS_VALIDATED_ROWS,
    ROWS_FOR_FEWER_FOLDS,
    Fold,
    Split,
    are_among,
    most_valid_rows,
    stratified_folds,
    stratified_split,
)
from fastcbm.data.targets import Targets
from fastcbm.errors import InputError
from fastcbm.progress import Progress
from fastcbm.records.labels import LabelIndex, label_name
from fastcbm.teachers.classifier import ClassifierTeacher
from fastcbm.text.batch import Indices
from fastcbm.training.plan import Plan

AGAINST_TEACHER, AGAINST_GUESSES = "the teacher", "the guessed labels"


@dataclass(frozen=True)
class TrainingData:
    """What a run learns from. Each part is read once, so it may be an iterator.

    Parameters
    ----------
    labelled : iterable of tuple, or None
        Each row's text and label, and perhaps its weight.
    valid : iterable of tuple, optional
        Rows to validate on. Without them, some of the labelled rows are held out.
    unlabelled : iterable of str, optional
        More texts, which have no labels. Rows of `labelled` without one count as these.
    text_fields, label_fields : tuple of str, optional
        The fields that the texts and labels were read from, which the model remembers.
    save_labels : Path, optional
        A file to write, or replace, with the texts that a language model labelled.
    """

    labelled: Examples | None
    valid: Examples | None = None
    unlabelled: Iterable[str] | None = None
    text_fields: tuple[str, ...] = ()
    label_fields: tuple[str, ...] = ()
    save_labels: Path | None = None


class Checked(NamedTuple):
    """A cross-validated score, its interval, and the numbers of texts and folds."""

    score: float
    interval: list[float]
    texts: int
    folds: int


@dataclass(frozen=True)
class Guessed:
    """How the unlabelled texts got their labels."""

    labellers: list[str]
    by_teacher: bool = False
    first_score: float | None = None
    """The validation score of a model of the labelled rows alone."""
    teacher_score: float | None = None
    checked: Checked | None = None
    """The labellers' score, where they learnt every labelled row."""


@dataclass(frozen=True)
class Rows:
    """A run's rows so far. Those that the user labelled come first."""

    corpus: Corpus
    targets: Targets
    train: Indices
    valid: Indices
    labelled: int
    class_numbers: dict[str, int]
    valid_given: bool
    answered: int = 0
    """How many rows a language model labelled."""
    named: int = 0
    """How many rows are only the name of a class that has no other."""
    copies: int = 0
    guessed: Guessed | None = None
    judge: str = ""
    """What labelled the validation rows, if the user did not."""
    spread: float | None = None
    """The spread of the true numbers, which guesses would understate."""

    def objective(self, plan: Plan, train: Indices) -> Objective:
        """Measure the `train` rows, without the copies."""
        balanced = plan.settings.class_weights == "balanced"
        objective = Objective.of(self.targets, self.corpus.without_copies(train), balanced)
        return replace(objective, judge=self.judge, spread=self.spread or objective.spread)

    def trained_from(self, first: int, rng: np.random.Generator) -> Indices:
        """Return the training rows, shuffled with the corpus's rows from `first` on."""
        return rng.permutation(np.append(self.train, np.arange(first, len(self.corpus))))

    def with_answers(
        self,
        texts: Sequence[str],
        answers: NDArray[Any],
        rng: np.random.Generator,
        thresholds: Sequence[float] = (),
    ) -> Self:
        """Add `texts` to the corpus and the training rows, with `answers` as their labels."""
        first = len(self.corpus)
        self.corpus.extend(texts)
        targets = self.targets.with_answers(answers, thresholds)
        return replace(self, targets=targets, train=self.trained_from(first, rng))

    def with_held_out(self, first: int, plan: Plan, rng: np.random.Generator) -> Self:
        """Split the rows from `first` on into training and validation rows."""
        strata, digests = self.targets.strata()[first:], self.corpus.digests[first:]
        train, valid = stratified_split(strata, digests, rng, plan.sketch.matches(digests))
        # Every class has a row there, and rows times classes would grow without bound.
        spare = are_among(digests[valid], digests[valid[most_valid_rows(self.targets) :]])
        train = first + np.append(train, valid[spare])
        if first:
            train = rng.permutation(np.append(self.train[self.train < first], train))
        return replace(self, train=train, valid=first + valid[~spare])


def load_augmenter(
    sources: TrainingData, settings: TrainSettings, device: torch.device
) -> Augmenter | None:
    """Return the augmenter that the `settings` ask for, if any, to copy the labelled `sources`."""
    if not settings.augmentation:
        return None
    if sources.labelled is None and not settings.teacher_url:
        raise InputError("`augment` copies labelled texts, and there are none. Leave it out.")
    where: DeviceChoice = "cpu" if device.type == "cpu" else "cuda"
    return Augmenter(settings.augmentation, settings.seed, where)


def expected_targets(
    sources: TrainingData, plan: Plan, teacher: ClassifierTeacher | None
) -> tuple[TrainingData, TargetCollector]:
    """Start a collector with the task and labels that `init`, `classes` or a teacher brings."""
    init, task = plan.init, plan.task
    index = LabelIndex(init.labels if init else [])
    for label in plan.classes.labels if task != "regression" else ():
        index.add(label)
    known, numbers = index.labels, init.training.class_numbers if init else None
    if teacher and teacher.has_head and sources.labelled is None:
        if task not in ("auto", teacher.task):
            raise InputError(f"The task of {teacher.source} is {teacher.task}, not {task}.")
        if sources.valid is not None:
            sources = replace(sources, valid=list(sources.valid))  # They are read twice.
        spelt = teacher.labels_as_in(row[1] for row in sources.valid or [])
        task, known, numbers = teacher.task, plan.classes.labels or spelt, None
    elif task == "auto" and sources.labelled is None:
        task = "classification"
    replace(plan.given, task=task)  # This checks the other settings against that task.
    return sources, TargetCollector(task, known, numbers)


def read_rows(
    sources: TrainingData,
    corpus: Corpus,
    collector: TargetCollector,
    plan: Plan,
    rng: np.random.Generator,
    progress: Progress,
) -> Rows:
    """Read the labelled rows into the `corpus`, split them, and report their flaws."""
    progress.stage("Reading")
    if sources.labelled is not None:
        check_added(corpus, 0, corpus.add(sources.labelled, collector), "training", progress)
        corpus.decide_on_markup(np.arange(len(corpus)))
    count = len(corpus)
    collector.close()
    if sources.valid is not None:
        skipped = corpus.add(sources.valid, collector)
        if len(corpus) == count and skipped[UNKNOWN_LABEL]:
            names = ", ".join(map(label_name, collector.targets().labels[:20]))
            raise InputError(f"The validation data has none of the labels to be learnt ({names}).")
        check_added(corpus, count, skipped, "validation", progress)

    targets = collector.targets()
    _check_listed(targets, plan)
    train, valid = np.arange(count), np.arange(count, len(corpus))
    rows = Rows(
        corpus,
        targets,
        train,
        valid,
        len(corpus),
        collector.class_numbers,
        sources.valid is not None,
    )
    if count and sources.valid is None:
        rows = rows.with_held_out(0, plan, rng)
    else:
        rows = replace(rows, train=rng.permutation(train), valid=rng.permutation(valid))
    if count:
        if len(plan.classes.labels) < 2 and not plan.settings.teacher_url:  # Those bring labels.
            check_learnable(targets, rows.train, count)
        for finding in audit(corpus, targets, rows.train, rows.valid, sources.valid is not None):
            progress.note(finding)
    return rows


def _check_listed(targets: Targets, plan: Plan) -> None:
    index = LabelIndex(plan.classes.labels + (plan.init.labels if plan.init else []))
    if plan.classes.labels and (others := [x for x in targets.labels if index.find(x) is None]):
        names = ", ".join(f'"{label_name(label)}"' for label in others[:10])
        raise InputError(f"The data has labels that `classes` lacks: {names}. Add or correct them.")


def with_names(rows: Rows, plan: Plan, rng: np.random.Generator) -> Rows:
    """Give each of the `classes` that has no training row some, which say what it is about."""
    labels = rows.targets.labels
    if not (plan.classes.labels and (meanings := plan.classes.of(labels).meanings)):
        return rows
    lacking = np.flatnonzero(rows.targets.label_counts(rows.train) == 0)
    named = [(text, index) for index in lacking for text in meanings[index]]
    named = [] if plan.init else named  # It knows its classes better than their names do.
    if not named:
        return rows
    answers = np.array([index for _, index in named])[:, None] == np.arange(len(labels))
    rows = rows.with_answers([text for text, _ in named], answers, rng)
    return replace(rows, named=len(named))


def augmented(
    rows: Rows, augmenter: Augmenter, rng: np.random.Generator, progress: Progress
) -> Rows:
    """Add changed copies of the training rows alone, so that no validation text has one."""
    done = 0

    def copies(texts: list[str]) -> list[list[str]]:
        nonlocal done
        progress.stage("Augmenting", done, len(rows.train))
        done += len(texts)
        return augmenter.copies(texts)

    first = len(rows.corpus)
    originals = rows.corpus.add_copies(rows.train, copies)
    targets, train = rows.targets.with_copies(originals), rows.trained_from(first, rng)
    return replace(rows, targets=targets, train=train, copies=len(originals))


def final_split(
    rows: Rows,
    plan: Plan,
    holds_out: bool,
    rng: np.random.Generator,
    progress: Progress,
) -> Split:
    """Settle on the folds, or on one if it `holds_out`, and say what flatters their score."""
    corpus, everything = rows.corpus, np.append(rows.train, rows.valid)
    # The user's own validation rows stay out, and the paper's recipe stays as it was published.
    learnt = rows.train if rows.valid_given or plan.settings.recipe == "paper" else everything
    is_small = (
        len(corpus) <= MOST_CROSS_VALIDATED_ROWS
        and corpus.characters <= MOST_CROSS_VALIDATED_CHARACTERS
    )
    # Any other rows were made from the training rows of one split.
    is_plain = len(learnt) > len(rows.train) and len(corpus) == rows.labelled
    if is_small and is_plain and plan.cross_validates and not holds_out:
        count = FEWER_FOLDS if plan.fine_tunes and len(corpus) >= ROWS_FOR_FEWER_FOLDS else FOLDS
        folds = stratified_folds(rows.targets.strata(), corpus.digests, rng, count)
        validated = sum(len(fold.valid) for fold in folds)
        return Split(rng.permutation(learnt), folds, np.arange(validated))

    valid, digests, most = rows.valid, rows.corpus.digests, most_valid_rows(rows.targets)
    seen = plan.sketch.matches(digests)
    if not len(valid):
        cause = "No class has two different texts"
        cause = "`init` may have been trained on these texts" if seen.any() else cause
        if rows.labelled or rows.named < len(corpus):
            progress.note(f"{cause}, so the validation score is on the training rows.")
        valid = rows.train
    elif share := plan.sketch.overlap(digests[valid]):
        flattering = f"about {round(share * len(valid)):,} of {len(valid):,}"
        progress.note(f"Validation rows that `init` was trained on: {flattering}.")
    else:
        seen[:] = False  # No more of them match than would by chance.
    if len(valid) > most:
        progress.note(f"Validating on {most:,} of the {len(valid):,} rows, to bound memory.")
    valid = valid[:most]
    unseen = ~are_among(digests[valid], digests[rows.train]) & ~seen[valid]
    return Split(learnt, [Fold(rows.train, valid)], np.flatnonzero(unseen))


def check_added(
    corpus: Corpus, before: int, skipped: Counter[str], purpose: str, progress: Progress
) -> None:
    """Report the rows that were `skipped`, and raise InputError if the corpus has no new one."""
    for flaw, count in skipped.items():
        progress.note(f"Skipped {purpose} rows with {flaw}: {count:,}.")
    if len(corpus) == before:
        raise InputError(
            f"The {purpose} data is empty: no record has both a text and a usable label."
        )
