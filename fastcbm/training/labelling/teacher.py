"""Loads a run's teacher, and checks that the run has something to learn from."""

import numpy as np

from fastcbm.errors import InputError
from fastcbm.nn.ranks import Ranks
from fastcbm.progress import Progress
from fastcbm.records.labels import label_name
from fastcbm.teachers.classifier import ClassifierTeacher
from fastcbm.teachers.sentence_encoder import is_sentence_encoder
from fastcbm.training.plan import Plan
from fastcbm.training.reading import Rows, TrainingData


def load_teacher(plan: Plan, ranks: Ranks, progress: Progress) -> ClassifierTeacher | None:
    """Load the Hugging Face model that the `plan` names as its teacher, if any."""
    settings = plan.settings
    if settings.teacher_url and ranks.count > 1:
        raise InputError(
            "Under torchrun, every process would pay for the same answers. "
            "Get them in one process with `save_labels`, and train on that file."
        )
    if settings.teacher_url or not settings.teacher:
        return None
    progress.stage("Loading the teacher")
    return ClassifierTeacher(settings.teacher, ranks.device)


def is_frozen(teacher: ClassifierTeacher | None) -> bool:
    """Tell whether the `teacher` is an encoder, whose vectors can teach as they are."""
    return bool(teacher and not teacher.has_head and is_sentence_encoder(teacher.config))


def check_sources(sources: TrainingData, plan: Plan, teacher: ClassifierTeacher | None) -> None:
    """Raise InputError if nothing in a run could give its texts their labels."""
    if sources.labelled is not None:
        return
    if plan.settings.teacher and sources.unlabelled is None:
        raise InputError("`teacher` needs texts: labelled data, `unlabelled`, or both.")
    if not plan.settings.teacher_url:
        _check_without_labels(plan, teacher)
    elif not (plan.classes.labels or (plan.init and plan.init.labels)):
        raise InputError("The teacher needs `classes` to choose from, or some labelled texts.")


def check_answers(rows: Rows) -> None:
    """Raise InputError if a teacher has given all the training `rows` one label."""
    if np.ptp(rows.targets.signatures()[rows.train]) == 0:
        raise InputError(
            "The teacher gave every text the same label, so there is nothing to learn. "
            "Check that it suits the texts, or give more of them."
        )


def _check_without_labels(plan: Plan, teacher: ClassifierTeacher | None) -> None:
    classes = plan.classes
    if teacher and teacher.has_head:
        if classes.labels and not teacher.columns_for(teacher.task, classes.labels, False):
            raise InputError(
                f"The outputs of {teacher.source} are {', '.join(teacher.labels[:10])}. "
                "Choose `classes` among those, or a sentence encoder as `teacher`."
            )
    elif not classes.labels and teacher:
        raise InputError(
            f"{teacher.source} is a plain encoder, not a classifier. "
            "Name the `classes`, or give labelled data."
        )
    elif not classes.labels:
        raise InputError(
            "No text has a label. Name the `classes`, or a `teacher` that is a classifier."
        )
    elif plan.init:
        raise InputError("Class names would overrule what `init` has learnt. Give labelled texts.")
    elif plan.task not in ("auto", "classification"):
        raise InputError(
            f"Names alone cannot teach {plan.task}. "
            "Label some texts, or have a language model do so with `teacher_url`."
        )
    elif len(classes.labels) < 2:
        raise InputError("`classes` must name two classes or more, such as sports,business.")
    else:
        meanings = classes.meanings or [[]] * len(classes.labels)
        for label, meaning in zip(classes.labels, meanings, strict=True):
            if not meaning:
                raise InputError(
                    f'"{label_name(label)}" does not say what its class is about. Name it in '
                    "words, or give `classes` as a file with a label and a description for each."
                )
