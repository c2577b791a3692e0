"""Gathers a model's figures on labelled texts, batch by batch."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fastcbm.errors import InputError
from fastcbm.evaluation.labels import LabelTally
from fastcbm.evaluation.truth import Judged, Truth
from fastcbm.progress import SILENT, Progress
from fastcbm.records.batch import Records, picked
from fastcbm.records.labels import Target
from fastcbm.runtime.engine import Engine
from fastcbm.text.sketch import sample_of

FIGURE_NAMES = {
    "accuracy": ("Accuracy", ".2%"),
    "macro_f1": ("Macro F1", ".2%"),
    "micro_f1": ("Micro F1", ".2%"),
    "roc_auc": ("ROC AUC", ".4f"),
    "pr_auc": ("PR AUC", ".4f"),
    "ece": ("Calibration error", ".3f"),
    "rmse": ("RMSE", ".4g"),
    "spearman": ("Spearman", ".3f"),
}
"""This has each figure's name for people, and its format."""

_BATCH_TEXTS = 2048

Labelled = tuple[Sequence[str], Sequence[Target | None]] | Records


@dataclass
class Metrics:
    """These are a model's figures on labelled texts.

    Attributes
    ----------
    figures : dict[str, float]
        It has accuracy, macro_f1, micro_f1, roc_auc, pr_auc and ece, from 0 to 1, or else rmse and
        spearman. The two areas are left out if no label has them.
    records, without_label : int
        The numbers of records with a label and without one. The latter are left out.
    without_text : int
        The number of records that got the training set's priors, as in `predict`.
    by_network, by_convolutions : int
        How many records went to the network, and how many of those its convolutions answered.
    trained_on : int
        An estimate of how many records the model was trained on. A few go unnoticed.
    unseen_labels : Counter[str]
        The labels that the model never saw, which count as mistakes.
    labels : LabelTally | None
        The figures of each label, or None in regression.
    """

    figures: dict[str, float] = field(default_factory=dict)
    records: int = 0
    without_label: int = 0
    without_text: int = 0
    by_network: int = 0
    by_convolutions: int = 0
    trained_on: int = 0
    unseen_labels: Counter[str] = field(default_factory=Counter)
    labels: LabelTally | None = None


def in_batches(texts: Sequence[str], targets: Sequence[Target | None]) -> Iterator[Labelled]:
    """Yield `texts` and `targets` that are in memory as the batches that `evaluate` takes."""
    for start in range(0, len(texts), _BATCH_TEXTS):
        yield texts[start : start + _BATCH_TEXTS], targets[start : start + _BATCH_TEXTS]


def evaluate(
    engine: Engine,
    batches: Iterable[Labelled],
    watch: Callable[[Judged], None] | None = None,
    progress: Progress = SILENT,
) -> Metrics:
    """Score a model on labelled texts, and return its figures.

    Parameters
    ----------
    engine : Engine
        The model, ready to score.
    batches : Iterable[tuple[Sequence[str], Sequence[Target | None]] | Records]
        Each is some texts and their targets, or comes from `read_batches`. A text whose target is
        None is left out.
    watch : Callable[[Judged], None] | None
        Receives every scored batch.
    progress : Progress
        Receives the number of records that are done.
    """
    metrics, truth = Metrics(), Truth(engine.model)

    def judged() -> Iterator[Judged]:
        sample, model = np.zeros(0, np.uint64), engine.model
        for read in batches:
            all_texts, all_targets = (
                (read.texts, read.labels) if isinstance(read, Records) else read
            )
            pairs = enumerate(zip(all_texts, all_targets, strict=True))
            kept = [row for row, (_, target) in pairs if target is not None]
            texts = picked(all_texts, kept)
            targets = [target for target in all_targets if target is not None]
            place = partial(_place, read, metrics.records + metrics.without_label, kept)
            scores = engine.score(texts)
            metrics.records += len(texts)
            metrics.without_label += len(all_texts) - len(texts)
            metrics.without_text += len(texts) - int(scores.has_tokens.sum())
            metrics.by_network += scores.by_network
            metrics.by_convolutions += scores.by_convolutions
            sample = sample_of(sample, model.rules.digests(texts, engine.threads))
            batch = truth.judge(texts, targets, scores, place)
            if watch:
                watch(batch)
            progress.advanced(metrics.records + metrics.without_label)
            yield batch
        if not metrics.records:
            raise InputError("There is no record with a label to evaluate on.")
        with_text = metrics.records - metrics.without_text
        metrics.trained_on = round(model.trained_on.overlap(sample) * with_text)

    if engine.model.task == "regression":
        pairs = [np.array([batch.scores.values()[:, 0], batch.targets]) for batch in judged()]
        metrics.figures = _regression(*np.concatenate(pairs, axis=1))
        return metrics
    metrics.labels = tally = LabelTally(truth)
    for batch in judged():
        tally.add(batch)
    metrics.figures = tally.figures()
    unseen = {row.label: row.support for row in tally.by_label() if not row.seen}
    metrics.unseen_labels = Counter(unseen)
    return metrics


def _place(batch: Labelled, before: int, kept: list[int], row: int) -> str:
    """Name one of the `kept` rows by its file and line, or else by its number among all rows."""
    at = kept[row]
    return batch.origin(at) if isinstance(batch, Records) else f"Row {before + at + 1}"


def _regression(predicted: NDArray[np.float64], true: NDArray[np.float64]) -> dict[str, float]:
    ranked = np.ptp(predicted) > 0 and np.ptp(true) > 0
    return {
        "rmse": float(np.sqrt(np.mean((predicted - true) ** 2))),
        "spearman": float(np.corrcoef(_ranks(predicted), _ranks(true))[0, 1]) if ranked else 0.0,
    }


def _ranks(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Rank the `values`. Equal ones share the mean of their ranks."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[places]
