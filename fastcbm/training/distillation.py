"""The stage in which a teacher labels every row."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch

from fastcbm.config import Task, TrainSettings
from fastcbm.data.audit import check_learnable
from fastcbm.data.targets import Numbers
from fastcbm.data.validation import validate
from fastcbm.errors import InputError
from fastcbm.probabilities import sigmoid, softmax
from fastcbm.progress import Progress
from fastcbm.teachers.classifier import ClassifierTeacher
from fastcbm.teachers.fine_tuning import fine_tune
from fastcbm.text.batch import Floats
from fastcbm.training.plan import Plan
from fastcbm.training.reading import Rows, Taught, TrainingData, check_added, held_out

CACHED_TEXTS = 1024
# A teacher is sure of nearly everything. Softened, its outputs also say which mistakes are near.
TEACHER_TEMPERATURE = 2.0
TEACHER_SHARE = 0.5  # This is its share of the target of a training row that has a label too.


def load_teacher(
    sources: TrainingData, settings: TrainSettings, device: torch.device, progress: Progress
) -> ClassifierTeacher | None:
    """Load the teacher that the `settings` name, if any, and check that it suits the `sources`."""
    if not settings.teacher:
        if sources.unlabelled is not None or sources.labelled is None:
            raise InputError("Texts without labels need a `teacher` to label them.")
        return None
    if sources.labelled is None and sources.unlabelled is None:
        raise InputError("`teacher` needs texts: labelled data, `unlabelled`, or both.")
    progress.stage("Loading the teacher")
    teacher = ClassifierTeacher(settings.teacher, device)
    if not teacher.has_head and sources.labelled is None:
        raise InputError(
            f"{teacher.source} is a plain encoder, not a classifier. "
            "Give labelled data too, and it is fine-tuned on that first."
        )
    return teacher


def taught(
    rows: Rows,
    teacher: ClassifierTeacher,
    unlabelled: Iterable[str] | None,
    plan: Plan,
    rng: np.random.Generator,
    progress: Progress,
) -> Rows:
    """Add the `unlabelled` texts to the training rows, and the teacher's outputs for all rows."""
    corpus, first, valid, score = rows.corpus, len(rows.corpus), rows.valid, None
    if unlabelled is not None:
        check_added(corpus, first, corpus.add_unlabelled(unlabelled, valid), "unlabelled", progress)
        corpus.decide_on_markup(np.arange(first, len(corpus)))
    logits = _logits(rows, teacher, plan, progress)
    task = rows.targets.task
    answers = _answers(task, logits[first:])
    targets, train = rows.targets.with_answers(answers), rows.trained_from(first, rng)
    if not first:
        train, valid = held_out(corpus, targets, plan, rng)
    check_learnable(targets, train, len(train))
    shares = np.where(train < first, TEACHER_SHARE, 1)[:, None]
    wanted = _answers(task, logits[train], TEACHER_TEMPERATURE)
    targets = targets.softened(train, shares * wanted + (1 - shares) * targets.soft(train))
    rows = replace(rows, targets=targets, train=train, valid=valid)
    if first and len(valid):
        score = validate(rows.objective(plan), logits[valid], valid)[0]
    return replace(rows, taught=Taught(teacher.identity, score))


def _answers(task: Task, logits: Floats, temperature: float = 1) -> Floats:
    if task == "classification":
        return softmax(logits / temperature)
    # Softened, every rare label would look likely.
    return sigmoid(logits) if task == "multi-label" else logits


def _logits(rows: Rows, teacher: ClassifierTeacher, plan: Plan, progress: Progress) -> Floats:
    """Ask about every row. A teacher with other outputs than the data's is fine-tuned first."""
    corpus, targets = rows.corpus, rows.targets
    columns = teacher.columns_for(targets.task, targets.labels, has_labels=bool(len(rows.train)))
    if columns is None:
        if teacher.has_head:
            progress.note(
                f"The outputs of {teacher.source} ({', '.join(teacher.labels[:10])}) are not "
                "those of the data, so it is fine-tuned first."
            )
        objective = rows.objective(plan)
        fine_tune(teacher, corpus, objective, rows.train, plan.settings.seed, progress)
    parts, done = [], 0
    for texts in corpus.texts():
        for start in range(0, len(texts), CACHED_TEXTS):
            progress.stage("Asking the teacher", done, len(corpus))
            parts.append(teacher.outputs(texts[start : start + CACHED_TEXTS])["logits"])
            done += len(parts[-1])
    logits = np.concatenate(parts)
    if columns is None:
        return logits * objective.spread + objective.centre
    return logits[:, columns] - (targets.offset if isinstance(targets, Numbers) else 0)
