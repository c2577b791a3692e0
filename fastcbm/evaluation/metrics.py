"""A model's figures on labelled texts, gathered batch by batch."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from fastcbm.config import Task
from fastcbm.errors import InputError
from fastcbm.records.labels import Target, as_number, label_key, label_keys, wrong_target
from fastcbm.runtime.engine import Engine
from fastcbm.runtime.scores import Scores

CALIBRATION_BINS = 15

Scored = Iterator[tuple[Scores, list[Target]]]


@dataclass
class Metrics:
    figures: dict[str, float] = field(default_factory=dict)
    """accuracy, macro_f1, micro_f1 and ece, from 0 to 1; or rmse and spearman."""
    records: int = 0
    without_label: int = 0
    """These are left out."""
    without_text: int = 0
    """These get the training set's priors, as in `predict`."""
    by_network: int = 0
    unseen_labels: Counter[str] = field(default_factory=Counter)
    """Labels that the model never saw. They count as mistakes."""


def evaluate(
    engine: Engine, batches: Iterable[tuple[Sequence[str], Sequence[Target | None]]]
) -> Metrics:
    metrics = Metrics()

    def scored() -> Scored:
        for texts, targets in batches:
            kept = [
                (text, target)
                for text, target in zip(texts, targets, strict=True)
                if target is not None
            ]
            checked = [_checked(engine.model.task, *example) for example in kept]
            scores = engine.score([text for text, _ in kept])
            metrics.records += len(kept)
            metrics.without_label += len(texts) - len(kept)
            metrics.without_text += len(kept) - int(scores.has_tokens.sum())
            metrics.by_network += scores.by_network
            yield scores, checked
        if not metrics.records:
            raise InputError("There is no record with a label to evaluate on.")

    if engine.model.task == "regression":
        metrics.figures = _regression(scored())
    else:
        class_of = {label_key(label): index for index, label in enumerate(engine.model.labels)}
        metrics.figures = _classification(scored(), class_of, metrics.unseen_labels)
    return metrics


def _checked(task: Task, text: str, target: Target) -> Target:
    if task == "classification" and len(label_keys(target)) != 1:
        raise wrong_target(target, text, "This model gives one label a text.")
    return as_number(target, text) if task == "regression" else target


def _classification(
    scored: Scored, class_of: dict[str, int], unseen: Counter[str]
) -> dict[str, float]:
    hits, occurrences = np.zeros((2, len(class_of)))
    overconfidence = np.zeros(CALIBRATION_BINS)
    records = exact = judged = 0
    for scores, targets in scored:
        given = scores.given()
        true, all_known = np.zeros_like(given), np.ones(len(targets), bool)
        for row, target in enumerate(targets):
            for key in label_keys(target):
                if key in class_of:
                    true[row, class_of[key]] = True
                else:
                    unseen[key] += 1
                    all_known[row] = False
        records += len(targets)
        exact += ((given == true).all(axis=1) & all_known).sum()
        hits += (given & true).sum(axis=0)
        occurrences += given.sum(axis=0) + true.sum(axis=0)
        # Calibration is that of the scores that `classify` writes: those of the labels given.
        confidence = scores.values()[given]
        bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
        overconfidence += np.bincount(bins, confidence - true[given], CALIBRATION_BINS)
        judged += len(confidence)

    present = occurrences > 0
    return {
        "accuracy": float(exact / records),
        "macro_f1": float(
            (2 * hits[present] / occurrences[present]).sum() / max(1, present.sum() + len(unseen))
        ),
        "micro_f1": float(2 * hits.sum() / max(1, occurrences.sum() + unseen.total())),
        "ece": float(np.abs(overconfidence).sum() / max(1, judged)),
    }


def _regression(scored: Scored) -> dict[str, float]:
    from scipy.stats import spearmanr

    pairs = [np.array([scores.values()[:, 0], targets]) for scores, targets in scored]
    predicted, true = np.concatenate(pairs, axis=1)
    ranked = np.ptp(predicted) > 0 and np.ptp(true) > 0
    return {
        "rmse": float(np.sqrt(np.mean((predicted - true) ** 2))),
        "spearman": float(spearmanr(predicted, true).statistic) if ranked else 0.0,
    }
