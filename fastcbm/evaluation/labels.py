"""Computes the figures of each label, confusions, calibration and thresholds."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcbm.errors import InputError
from fastcbm.evaluation.areas import Areas, Rankings
from fastcbm.evaluation.truth import Judged, Pairs, Truth
from fastcbm.probabilities import rounded

CALIBRATION_BINS = 15


@dataclass(frozen=True)
class LabelFigures:
    """These figures say how well the model finds one label."""

    label: str
    precision: float
    recall: float
    f1: float
    support: int
    """This many records have the label."""
    predicted: int
    seen: bool
    """This says whether the model was trained on it."""
    roc_auc: float | None = None
    """The areas are None for a label that was not seen, or that all records have or none."""
    pr_auc: float | None = None


@dataclass(frozen=True)
class Confusion:
    """A confusion counts the records that have one `label`, and were `predicted` another."""

    label: str
    predicted: str
    count: int


@dataclass(frozen=True)
class Bin:
    """A bin holds the labels that were given with a score from `low` to `high`."""

    low: float
    high: float
    count: int
    mean_score: float
    accuracy: float


@dataclass(frozen=True)
class Threshold:
    """This is what `classify` writes with the label as `keep` and the threshold as `min_score`."""

    label: str
    threshold: float | None
    """It is None where no score reaches the precision."""
    precision: float | None
    recall: float
    kept: int
    kept_share: float
    """This share of the records that are given the label is kept."""


def weakest_first(labels: list[LabelFigures]) -> list[LabelFigures]:
    """Sort the `labels` by F1, and equal ones by their number of records."""
    return sorted(labels, key=lambda label: (label.f1, -label.support))


def check_precision(target: float) -> None:
    """Raise InputError unless the `target` is a precision that can be asked for."""
    if not 0 < target <= 1:
        raise InputError(f"`target_precision` must be a share, such as 0.95, not {target:g}.")


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0


def _listed(pairs: Pairs, chosen: NDArray[np.bool_]) -> list[tuple[int, int]]:
    return list(zip(pairs[0][chosen].tolist(), pairs[1][chosen].tolist(), strict=True))


class LabelTally:
    """Gathers the labels that a model gives, and its scores, to compare with the `truth`.

    Add every batch before asking for figures.
    """

    def __init__(self, truth: Truth) -> None:
        self._truth = truth
        self._support: Counter[int] = Counter()
        self._confused: Counter[tuple[int, int]] = Counter()
        self._parts: list[tuple[NDArray[Any], ...]] = []
        self._rankings = Rankings(len(truth.model.labels))
        self._records = self._exact = 0

    def add(self, batch: Judged) -> None:
        """Count the given and the true labels of a `batch`."""
        (rows, given), (_, true) = batch.given, batch.true
        self._support.update(true.tolist())
        self._rankings.add(batch)
        has_text = batch.scores.has_tokens[rows]
        scores = batch.values[rows, given]
        self._parts.append((given.astype(np.int32), scores, batch.right, has_text))
        # With several labels, each that was missed counts as confused with each that was wrong.
        wrong: defaultdict[int, list[int]] = defaultdict(list)
        for row, label in _listed(batch.given, ~batch.right):
            wrong[row].append(label)
        missed = _listed(batch.true, ~batch.found)
        for row, label in missed:
            self._confused.update((label, other) for other in wrong.get(row, ()))
        self._records += len(batch.texts)
        self._exact += len(batch.texts) - len(wrong.keys() | {row for row, _ in missed})

    @cached_property
    def _given(self) -> list[NDArray[Any]]:
        """Return each given label's number and score, whether it is right, and if it had a text."""
        return [np.concatenate(column) for column in zip(*self._parts, strict=True)]

    @cached_property
    def _areas(self) -> dict[int, Areas]:
        return self._rankings.areas()

    def by_label(self) -> list[LabelFigures]:
        """Return the figures of each label that occurs or is predicted."""
        labels, _, right, _ = self._given
        keys = self._truth.names
        predicted = np.bincount(labels, minlength=len(keys)).tolist()
        hits = np.bincount(labels[right], minlength=len(keys)).tolist()
        return [
            LabelFigures(
                key,
                precision=_share(hits[number], predicted[number]),
                recall=_share(hits[number], support),
                f1=_share(2 * hits[number], predicted[number] + support),
                support=support,
                predicted=predicted[number],
                seen=number < len(self._truth.model.labels),
                **(self._areas[number]._asdict() if number in self._areas else {}),
            )
            for number, key in enumerate(keys)
            if (support := self._support[number]) or predicted[number]
        ]

    def figures(self) -> dict[str, float]:
        """Return the accuracy, the F1s, any labels' mean areas, and the calibration error."""
        right, f1s = self._given[2], [label.f1 for label in self.by_label()]
        gaps = (bin.count * abs(bin.mean_score - bin.accuracy) for bin in self.calibration())
        areas = np.mean(list(self._areas.values()), axis=0).tolist() if self._areas else []
        return {
            "accuracy": self._exact / self._records,
            "macro_f1": _share(sum(f1s), len(f1s)),
            "micro_f1": _share(2 * right.sum(), len(right) + self._support.total()),
            **dict(zip(Areas._fields, areas, strict=False)),
            "ece": _share(sum(gaps), len(right)),
        }

    def confusions(self, most: int | None = None) -> list[Confusion]:
        """Return the `most` common confusions, or else all, the commonest first."""
        keys = self._truth.names
        ranked = sorted(self._confused.items(), key=lambda item: (-item[1], item[0]))
        return [Confusion(keys[true], keys[given], count) for (true, given), count in ranked[:most]]

    def calibration(self, bins: int = CALIBRATION_BINS) -> list[Bin]:
        """Sort the given labels into `bins` by their scores, and return those that have any."""
        _, scores, right, _ = self._given
        places = np.minimum((scores * bins).astype(int), bins - 1)
        counts, sums, hits = (
            np.bincount(places, weights, bins).tolist() for weights in (None, scores, right)
        )
        return [
            Bin(
                place / bins,
                (place + 1) / bins,
                int(count),
                sums[place] / count,
                hits[place] / count,
            )
            for place, count in enumerate(counts)
            if count
        ]

    def thresholds(self, target: float) -> list[Threshold]:
        """Return each label's lowest score from which its precision reaches the `target`."""
        check_precision(target)
        labels, scores, right = (column[self._given[3]] for column in self._given[:3])
        order = np.lexsort((-scores, labels))
        keys = self._truth.names[: len(self._truth.model.labels)]
        groups = np.split(order, np.bincount(labels, minlength=len(keys)).cumsum()[:-1])
        return [
            _threshold(key, rounded(scores[rows]), right[rows], self._support[number], target)
            for number, (key, rows) in enumerate(zip(keys, groups, strict=True))
        ]


def _threshold(
    label: str, falling: NDArray[np.float64], right: NDArray[np.bool_], support: int, target: float
) -> Threshold:
    hits = right.cumsum()
    precisions = hits / np.arange(1, len(hits) + 1)
    ends_a_score = np.diff(falling, append=-1) < 0  # No threshold parts equal scores.
    enough = np.flatnonzero(ends_a_score & (precisions >= target))
    if not len(enough):
        return Threshold(label, None, None, 0.0, 0, 0.0)
    last = int(enough[-1])
    recall, kept = _share(hits[last], support), last + 1
    threshold, precision = float(falling[last]), float(precisions[last])
    return Threshold(label, threshold, precision, recall, kept, kept / len(hits))
