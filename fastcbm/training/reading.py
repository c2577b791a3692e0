"""The first stages of a run: its rows are read, checked, split and augmented."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch

from fastcbm.augmentation import Augmenter
from fastcbm.config import DeviceChoice, TrainSettings
from fastcbm.data.audit import audit, check_learnable
from fastcbm.data.collector import TargetCollector
from fastcbm.data.corpus import UNKNOWN_LABEL, Corpus, Examples
from fastcbm.data.objective import Objective
from fastcbm.data.split import (
    MOST_CROSS_VALIDATED_CHARACTERS,
    MOST_CROSS_VALIDATED_ROWS,
    Fold,
    Split,
    most_valid_rows,
    stratified_folds,
    stratified_split,
)
from fastcbm.data.targets import Targets
from fastcbm.errors import InputError
from fastcbm.progress import Progress
from fastcbm.records.labels import label_name
from fastcbm.teachers.classifier import ClassifierTeacher
from fastcbm.text.batch import Indices
from fastcbm.training.plan import Plan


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
        Texts for a teacher to label.
    text_fields, label_fields : tuple of str, optional
        The fields that the texts and labels were read from, which the model remembers.
    """

    labelled: Examples | None
    valid: Examples | None = None
    unlabelled: Iterable[str] | None = None
    text_fields: tuple[str, ...] = ()
    label_fields: tuple[str, ...] = ()


@dataclass(frozen=True)
class Taught:
    """What a teacher said of every row."""

    identity: str
    score: float | None
    """The teacher's own score on the validation rows."""


@dataclass(frozen=True)
class Rows:
    """A run's rows so far. Labelled rows come first, then their copies, then unlabelled rows."""

    corpus: Corpus
    targets: Targets
    train: Indices
    valid: Indices
    labelled: int
    class_numbers: dict[str, int]
    copies: int = 0
    taught: Taught | None = None

    def objective(self, plan: Plan, train: Indices | None = None) -> Objective:
        """Measure the `train` rows (by default ours) without the copies."""
        end, train = self.labelled + self.copies, self.train if train is None else train
        originals = train[(train < self.labelled) | (train >= end)]
        return Objective.of(self.targets, originals, plan.settings.class_weights == "balanced")

    def trained_from(self, first: int, rng: np.random.Generator) -> Indices:
        """Return the training rows, shuffled with the corpus's rows from `first` on."""
        return rng.permutation(np.append(self.train, np.arange(first, len(self.corpus))))


def load_augmenter(
    sources: TrainingData, settings: TrainSettings, device: torch.device
) -> Augmenter | None:
    """Return the augmenter that the `settings` ask for, if any, to copy the labelled `sources`."""
    if not settings.augmentation:
        return None
    if sources.labelled is None:
        raise InputError("`augment` copies labelled texts, and there are none. Leave it out.")
    where: DeviceChoice = "cpu" if device.type == "cpu" else "cuda"
    return Augmenter(settings.augmentation, settings.seed, where)


def expected_targets(
    sources: TrainingData, plan: Plan, teacher: ClassifierTeacher | None
) -> tuple[TrainingData, TargetCollector]:
    """Start a collector with the task and the labels that `init` or a lone teacher brings."""
    init, task = plan.init, plan.given.task
    task, known = init.task if init and task == "auto" else task, init.labels if init else []
    if teacher and sources.labelled is None:
        if task not in ("auto", teacher.task):
            raise InputError(f"The task of {teacher.source} is {teacher.task}, not {task}.")
        if sources.valid is not None:
            sources = replace(sources, valid=list(sources.valid))  # They are read twice.
        task, known = teacher.task, teacher.labels_as_in(row[1] for row in sources.valid or [])
    replace(plan.given, task=task)  # This checks the other settings against that task.
    numbers = init.training.class_numbers if init and known is init.labels else None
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
    if count and sources.valid is None:
        train, valid = held_out(corpus, targets, plan, rng)
    else:
        train, valid = rng.permutation(count), count + rng.permutation(len(corpus) - count)
    if count:
        check_learnable(targets, train, count)
        for finding in audit(corpus, targets, train, valid, sources.valid is not None):
            progress.note(finding)
    return Rows(corpus, targets, train, valid, len(corpus), collector.class_numbers)


def held_out(
    corpus: Corpus, targets: Targets, plan: Plan, rng: np.random.Generator
) -> tuple[Indices, Indices]:
    """Split all rows into training and validation rows."""
    digests = corpus.digests
    train, valid = stratified_split(targets.strata(), digests, rng, plan.sketch.matches(digests))
    # Every class has a row there, and rows times classes would grow without bound.
    spare = np.isin(digests[valid], digests[valid[most_valid_rows(targets) :]])
    return np.append(train, valid[spare]), valid[~spare]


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

    originals = rows.corpus.add_copies(rows.train, copies)
    targets, train = rows.targets.with_copies(originals), rows.trained_from(rows.labelled, rng)
    return replace(rows, targets=targets, train=train, copies=len(originals))


def final_split(
    rows: Rows, plan: Plan, valid_given: bool, rng: np.random.Generator, progress: Progress
) -> Split:
    """Settle on the folds, and say what flatters their score."""
    corpus, everything = rows.corpus, np.append(rows.train, rows.valid)
    # The user's own validation rows stay out, and the paper's recipe stays as it was published.
    learnt = rows.train if valid_given or plan.settings.recipe == "paper" else everything
    is_small = (
        len(corpus) <= MOST_CROSS_VALIDATED_ROWS
        and corpus.characters <= MOST_CROSS_VALIDATED_CHARACTERS
    )
    # Copies and a teacher's outputs were made from the training rows of one split.
    is_plain = len(learnt) > len(rows.train) and not (rows.copies or rows.taught)
    if is_small and is_plain and plan.cross_validates:
        folds = stratified_folds(rows.targets.strata(), corpus.digests, rng)
        validated = sum(len(fold.valid) for fold in folds)
        return Split(rng.permutation(learnt), folds, np.arange(validated))

    valid, digests, most = rows.valid, rows.corpus.digests, most_valid_rows(rows.targets)
    seen = plan.sketch.matches(digests)
    if not len(valid):
        cause = "No class has two different texts"
        cause = "`init` may have been trained on these texts" if seen.any() else cause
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
    unseen = ~np.isin(digests[valid], digests[rows.train]) & ~seen[valid]
    return Split(learnt, [Fold(rows.train, valid)], np.flatnonzero(unseen))


def check_added(
    corpus: Corpus, before: int, skipped: Counter[str], purpose: str, progress: Progress
) -> None:
    """Report the rows that were `skipped`, and raise InputError if the corpus has no new one."""
    for flaw, count in skipped.items():
        progress.note(f"Skipped {purpose} rows with {flaw}: {count:,}.")
    if len(corpus) == before:
        needed = "a new text" if purpose == "unlabelled" else "both a text and a usable label"
        raise InputError(f"The {purpose} data is empty: no record has {needed}.")
