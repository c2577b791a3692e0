"""Scores logits against the targets of held-out rows."""

import numpy as np

from fastcbm.data.objective import Objective
from fastcbm.data.thresholds import tune_thresholds
from fastcbm.probabilities import to_logits
from fastcbm.text.batch import Floats, Indices

_Z, _RESAMPLES, _RESAMPLED_VALUES = 1.96, 40, 1 << 15


def metric_of(objective: Objective) -> str:
    """Name what `validate` measures."""
    accuracy = "balanced accuracy" if objective.balanced else "accuracy"
    names = {"multi-label": "micro F1", "regression": "explained variance"}
    metric = names.get(objective.task, accuracy)
    return f"agreement ({metric} against {objective.judge})" if objective.judge else metric


def accuracy_gains(objective: Objective, rows: Indices) -> Floats:
    """Return [rows, classes]: what each answer would add to the accuracy."""
    weights = objective.targets.dense(rows) * objective.targets.weights[rows, None]
    if objective.balanced:
        weights /= weights.sum(axis=0).clip(1e-300)
    return (weights / weights.sum()).astype(np.float32)


def validate(objective: Objective, logits: Floats, rows: Indices) -> tuple[float, list[float]]:
    """Return the score of a saved model's `logits`, and in multi-label the thresholds for it."""
    true, weights = objective.targets.dense(rows), objective.targets.weights[rows]
    if objective.task == "regression":
        errors = ((logits - true)[:, 0] / objective.spread) ** 2
        return 1 - float(np.average(errors, weights=weights)), []
    if objective.task == "classification":
        classes = true.argmax(axis=1)
        if objective.balanced:
            weights = weights / np.bincount(classes, weights)[classes]
        return float(np.average(logits.argmax(axis=1) == classes, weights=weights)), []
    thresholds = tune_thresholds(logits, true, weights)
    given = logits >= to_logits(thresholds)
    hits, total = weights @ (given & true).sum(1), weights @ (given.sum(1) + true.sum(1))
    return float(2 * hits / (total or 1)), thresholds


def interval(objective: Objective, logits: Floats, rows: Indices) -> list[float]:
    """Return a 95% interval of the score: Wilson's for accuracy, and otherwise a bootstrap's."""
    score = validate(objective, logits, rows)[0]
    if objective.task == "classification":
        count = 1 / float(np.square(accuracy_gains(objective, rows), dtype=np.float64).sum())
        centre = (score * count + _Z**2 / 2) / (count + _Z**2)
        reach = _Z * (score * (1 - score) * count + _Z**2 / 4) ** 0.5 / (count + _Z**2)
        return [max(0, centre - reach), min(1, centre + reach)]
    size = min(len(rows), max(50, _RESAMPLED_VALUES // logits.shape[1]))
    draws = np.random.default_rng(0).integers(len(rows), size=(_RESAMPLES, size))
    spread = float(np.std([validate(objective, logits[draw], rows[draw])[0] for draw in draws]))
    reach = _Z * spread * (size / len(rows)) ** 0.5
    return [score - reach, min(1, score + reach)]


def never_given(
    objective: Objective, logits: Floats, thresholds: list[float], rows: Indices
) -> Indices:
    """Return the classes that some of the `rows` have, and that none of them is given."""
    if objective.task == "regression":
        return np.zeros(0, np.int64)
    cuts = to_logits(thresholds) if thresholds else logits.max(axis=1, keepdims=True)
    present = objective.targets.label_counts(rows) > 0
    return np.flatnonzero(present & ~(logits >= cuts).any(axis=0))
