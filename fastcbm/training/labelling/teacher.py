"""Loads a run's teacher, and checks that the run has something to learn from."""

from fastcbm.errors import InputError
from fastcbm.nn.ranks import Ranks
from fastcbm.progress import Progress
from fastcbm.records.labels import label_name
from fastcbm.teachers.classifier import ClassifierTeacher
from fastcbm.training.plan import Plan
from fastcbm.training.reading import TrainingData


def load_teacher(
    sources: TrainingData, plan: Plan, ranks: Ranks, progress: Progress
) -> ClassifierTeacher | None:
    """Load the Hugging Face model that the `plan` names as its teacher, if any."""
    settings, teacher = plan.settings, None
    if settings.teacher and sources.unlabelled is None and sources.labelled is None:
        raise InputError("`teacher` needs texts: labelled data, `unlabelled`, or both.")
    if settings.teacher_url:
        if ranks.count > 1:
            raise InputError(
                "Under torchrun, every process would pay for the same answers. "
                "Get them in one process with `save_labels`, and train on that file."
            )
        if sources.labelled is None and not plan.classes.labels:
            raise InputError("The teacher needs `classes` to choose from, or some labelled texts.")
        return None
    if settings.teacher:
        progress.stage("Loading the teacher")
        teacher = ClassifierTeacher(settings.teacher, ranks.device)
    if sources.labelled is None:
        _check_without_labels(plan, teacher)
    return teacher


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
