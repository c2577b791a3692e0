"""The Python API of review."""

from collections.abc import Iterable
from typing import Any

from fastcbm.columns import examples, items
from fastcbm.config import RunSettings, TaskChoice, TrainSettings
from fastcbm.data.class_list import read_classes
from fastcbm.errors import import_extra
from fastcbm.progress import Warner
from fastcbm.records.labels import Target
from fastcbm.records.texts import clean_text


def review(
    texts: Iterable[object],
    labels: Iterable[object] | None = None,
    count: int = 100,
    *,
    task: TaskChoice = "auto",
    classes: str | Iterable[object] = (),
    threads: int | None = None,
) -> list[dict[str, Any]]:
    """Find the labels that cross-validation doubts, and the blank texts that would teach the most.

    Parameters
    ----------
    texts : iterable of str
        The texts: a list, an iterator, or one column of numpy, pandas or Arrow.
    labels : iterable, optional
        A label for each text, as `Classifier.fit` takes them. None or NaN is a blank.
    count : int, default=100
        The most texts to list.
    task : str, default="auto"
        What a label is, as in `Classifier`.
    classes : str or iterable, optional
        The names of the classes, as in `Classifier`. They give suggestions where labels are few.
    threads : int, optional
        The number of threads. By default every usable core works.

    Returns
    -------
    list of dict
        The most useful comes first. Each has the text's `index` from 0, the `reason`, and the
        suggested `label` and its `score`. In regression, the score is the suggested number.
    """
    import_extra("torch", "", "review")
    from fastcbm.evaluation.review import review_rows

    task, threads = TrainSettings(task=task).task, RunSettings(threads=threads).thread_count
    pairs: Iterable[tuple[str, Target | None]]
    if labels is None:
        pairs = ((clean_text(text), None) for text in items(texts, "texts"))
    else:
        pairs = examples(texts, labels)
    rows = ((text, target, False) for text, target in pairs)
    found = review_rows(rows, count, task, read_classes(classes), threads, Warner())
    return [suggestion._asdict() for suggestion in found.suggestions]
