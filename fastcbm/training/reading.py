"""A run's rows: read, checked, split, and where there is a teacher, labelled by it."""

from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from fastcbm.config import TrainSettings
from fastcbm.errors import InputError
from fastcbm.records.labels import Label, label_key
from fastcbm.runtime.model import Model
from fastcbm.text.batch import Indices
from fastcbm.training.audit import audit
from fastcbm.training.corpus import UNKNOWN_LABEL, Corpus, Examples
from fastcbm.training.distillation import spelled_as, teacher_logits
from fastcbm.training.objectives import Objective
from fastcbm.training.observer import Observer
from fastcbm.training.split import MOST_VALID_SCORES, Split, marks_of, stratified_split
from fastcbm.training.targets import Targets
from fastcbm.training.teacher import Teacher


@dataclass(frozen=True)
class TrainingData:
    labelled: Examples | None
    valid: Examples | None = None
    unlabelled: Iterable[str] | None = None
    """For a teacher to label."""


@dataclass(frozen=True)
class Rows:
    corpus: Corpus
    objective: Objective
    split: Split
    labelled: int
    """The first so many rows have labels of their own."""
    teacher_identity: str | None
    teacher_score: float | None


def read_rows(
    sources: TrainingData,
    settings: TrainSettings,
    init: Model | None,
    rng: np.random.Generator,
    threads: int,
    device: torch.device,
    files: ExitStack,
    folder: Path | None,
    observer: Observer,
) -> Rows:
    teacher = _load_teacher(sources, settings, device, observer)
    task = init.task if init and settings.task == "auto" else settings.task
    known: list[Label] = init.labels if init else []
    if teacher and sources.labelled is None:
        if task not in ("auto", teacher.task):
            raise InputError(f"The task of {teacher.source} is {teacher.task}, not {task}.")
        if sources.valid is not None:
            sources = replace(sources, valid=list(sources.valid))
        task, known = teacher.task, spelled_as(teacher.labels, sources.valid or [])
    replace(settings, task=task)  # Checks the other settings against that task.

    observer.stage("Reading")
    targets = Targets(task, known)
    corpus = Corpus(files, folder, targets, threads)
    if sources.labelled is not None:
        _check_added(corpus, 0, corpus.add(sources.labelled), "training", observer)
    training_rows = len(corpus)
    targets.close()
    if sources.valid is not None:
        skipped = corpus.add(sources.valid)
        if len(corpus) == training_rows and skipped[UNKNOWN_LABEL]:
            names = ", ".join(map(label_key, targets.objective().labels[:20]))
            raise InputError(f"The validation data has none of the labels to be learnt ({names}).")
        _check_added(corpus, training_rows, skipped, "validation", observer)
    objective, labelled = targets.objective(), len(corpus)
    balanced = settings.class_weights == "balanced"

    def seen() -> NDArray[np.bool_]:
        return np.isin(marks_of(corpus.digests), init.trained_on if init else [])

    def split_anew() -> tuple[Indices, Indices]:
        train, valid = stratified_split(objective.strata(), corpus.digests, rng, seen())
        # Every class has a row there, and rows times classes would grow without bound.
        spare = np.isin(corpus.digests[valid], corpus.digests[valid[most_valid:]])
        return np.append(train, valid[spare]), valid[~spare]

    most_valid = max(1000, MOST_VALID_SCORES // max(1, len(objective.labels)))
    if training_rows and sources.valid is None:
        train, valid = split_anew()
    else:
        train = rng.permutation(training_rows)
        valid = training_rows + rng.permutation(labelled - training_rows)
    if training_rows:
        _check_learnable(objective, train, training_rows)
        for finding in audit(corpus, objective, train, valid, sources.valid is not None):
            observer.note(finding)
        objective.adapt(train, balanced)

    teacher_score = None
    if teacher:
        if sources.unlabelled is not None:
            skipped = corpus.add_unlabelled(sources.unlabelled, valid)
            _check_added(corpus, labelled, skipped, "unlabelled", observer)
        logits = teacher_logits(teacher, corpus, objective, train, settings.seed, observer)
        objective.add_answers(logits[labelled:])
        train = rng.permutation(np.append(train, np.arange(labelled, len(corpus))))
        if not labelled:
            train, valid = split_anew()
        _check_learnable(objective, train, len(train))
        objective.adapt(train, balanced)
        objective.imitate(logits, labelled, train)
        if labelled and len(valid):
            teacher_score = objective.validate(logits[valid], valid)[0]

    if not len(valid):
        cause = (
            "--init was trained on these texts"
            if seen().any()
            else "No class has two different texts"
        )
        observer.note(f"{cause}, so the validation score is on the training rows.")
        valid = train
    elif flattering := np.count_nonzero(seen()[valid]):
        observer.note(
            f"Validation rows that --init was trained on: {flattering:,} of {len(valid):,}."
        )
    if len(valid) > most_valid:
        observer.note(f"Validating on {most_valid:,} of the {len(valid):,} rows, to bound memory.")
    split = Split.of(train, valid[:most_valid], corpus.digests, seen())
    return Rows(
        corpus, objective, split, labelled, teacher.identity if teacher else None, teacher_score
    )


def _load_teacher(
    sources: TrainingData, settings: TrainSettings, device: torch.device, observer: Observer
) -> Teacher | None:
    if not settings.teacher:
        if sources.unlabelled is not None or sources.labelled is None:
            raise InputError("Texts without labels need a --teacher to label them.")
        return None
    if sources.labelled is None and sources.unlabelled is None:
        raise InputError("--teacher needs texts: labelled data, --unlabelled FILE, or both.")
    observer.stage("Loading the teacher")
    teacher = Teacher(settings.teacher, device)
    if not teacher.has_head and sources.labelled is None:
        raise InputError(
            f"{teacher.source} is a plain encoder, not a classifier. "
            "Give labelled data too, and it is fine-tuned on that first."
        )
    return teacher


def _check_added(
    corpus: Corpus, before: int, skipped: Counter[str], purpose: str, observer: Observer
) -> None:
    for flaw, count in skipped.items():
        observer.note(f"Skipped {purpose} rows with {flaw}: {count:,}.")
    if len(corpus) == before:
        needed = "a new text" if purpose == "unlabelled" else "both a text and a usable label"
        raise InputError(f"The {purpose} data is empty: no record has {needed}.")


def _check_learnable(objective: Objective, train: Indices, rows: int) -> None:
    signatures, present = objective.signatures(), np.flatnonzero(objective.label_counts(train))
    if np.ptp(signatures[train]) == 0 and (objective.labels or np.ptp(signatures) == 0):
        which = (
            f" ({', '.join(label_key(objective.labels[i]) for i in present)})"
            if len(present)
            else ""
        )
        raise InputError(
            f"Every training record has the same label{which}. "
            "Training needs at least two classes or values."
        )
    if objective.task == "classification" and len(present) > max(20, rows * 0.9):
        raise InputError(
            f"There are {len(present):,} labels in {rows:,} records, "
            "so nearly each has its own. "
            "Check --label-field, or use --task regression to predict a number."
        )
