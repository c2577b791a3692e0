"""Accuracy, F1 and calibration, gathered batch by batch."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from fastcbm.errors import InputError
from fastcbm.records.labels import Label, label_key
from fastcbm.runtime.engine import Engine

CALIBRATION_BINS = 15


@dataclass(frozen=True)
class Metrics:
    """Shares from 0 to 1, over the `records` that have a label."""

    records: int
    accuracy: float
    macro_f1: float
    micro_f1: float
    ece: float
    without_label: int
    without_text: int
    """They count as the training set's commonest class, as `predict` has it."""
    unseen_labels: dict[str, int]
    """Labels that the model never saw, with their counts. They count as mistakes."""


def evaluate(
    engine: Engine, batches: Iterable[tuple[Sequence[str], Sequence[Label | None]]]
) -> Metrics:
    keys = np.array([label_key(label) for label in engine.model.labels], object)
    true: Counter[str] = Counter()
    predicted: Counter[str] = Counter()
    correct: Counter[str] = Counter()
    overconfidence = np.zeros(CALIBRATION_BINS)
    without_label = without_text = 0
    for texts, labels in batches:
        kept = [
            (text, label) for text, label in zip(texts, labels, strict=True) if label is not None
        ]
        without_label += len(labels) - len(kept)
        scores = engine.score([text for text, _ in kept])
        without_text += len(kept) - int(scores.has_tokens.sum())
        classes, confidence = scores.best()
        truth = np.array([label_key(label) for _, label in kept], object)
        hits = truth == keys[classes]
        true.update(truth)
        predicted.update(keys[classes])
        correct.update(truth[hits])
        bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
        overconfidence += np.bincount(bins, confidence - hits, CALIBRATION_BINS)

    records = true.total()
    if not records:
        raise InputError("There is no record with a label to evaluate on.")
    f1 = [2 * correct[key] / occurrences for key, occurrences in (true + predicted).items()]
    accuracy = correct.total() / records
    known = set(keys)
    return Metrics(
        records=records,
        accuracy=accuracy,
        macro_f1=sum(f1) / len(f1),
        micro_f1=accuracy,
        ece=float(np.abs(overconfidence).sum() / records),
        without_label=without_label,
        without_text=without_text,
        unseen_labels={key: count for key, count in true.most_common() if key not in known},
    )
