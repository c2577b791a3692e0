"""Computes each label's areas under the ROC and precision-recall curves, in bounded memory."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcbm.evaluation.truth import Judged
from fastcbm.text.batch import Floats

MOST_SCORES = 1 << 23


class Areas(NamedTuple):
    """A label's areas. `pr_auc` is the average precision, which does not interpolate."""

    roc_auc: float
    pr_auc: float


class Rankings:
    """Gathers the scores of so many `labels`, for records that have each and that do not.

    Those that have a label are all kept. Past `MOST_SCORES`, the others are a random sample.
    """

    def __init__(self, labels: int) -> None:
        self._labels, self._records, self._held = labels, 0, 0
        self._positives: list[tuple[NDArray[np.int32], Floats]] = []
        self._negatives: list[Floats] = []  # A record's own labels are NaN.
        self._share, self._rng = 1.0, np.random.default_rng(0)

    def add(self, batch: Judged) -> None:
        """Note the scores of a `batch`."""
        rows, labels = (column[batch.true[1] < self._labels] for column in batch.true)
        scores = batch.values.astype(np.float32)
        self._positives.append((labels.astype(np.int32), scores[rows, labels]))
        scores[rows, labels] = np.nan
        self._negatives.append(self._sampled(scores, self._share))
        self._records += len(scores)
        self._held += self._negatives[-1].size
        while self._held > MOST_SCORES:
            self._negatives = [self._sampled(part, 0.5) for part in self._negatives]
            self._share, self._held = self._share / 2, sum(part.size for part in self._negatives)

    def _sampled(self, scores: Floats, share: float) -> Floats:
        return scores[self._rng.random(len(scores)) < share]

    def areas(self) -> dict[int, Areas]:
        """Return the areas of each label that some records have and some do not."""
        labels, scores = map(np.concatenate, zip(*self._positives, strict=True))
        counts = np.bincount(labels, minlength=self._labels)
        by_label = np.split(scores[np.lexsort((scores, labels))], counts.cumsum()[:-1])
        others, found = np.concatenate(self._negatives), {}
        for label in np.flatnonzero(counts).tolist():
            negatives = np.sort(others[~np.isnan(others[:, label]), label])
            if len(negatives):
                found[label] = _areas(by_label[label], negatives, self._records - counts[label])
        return found


def _areas(positives: Floats, negatives: Floats, all_negatives: int) -> Areas:
    """Both kinds of score are in rising order. The `negatives` are a sample of `all_negatives`."""
    under = negatives.searchsorted(positives, "left") / len(negatives)
    at_most = negatives.searchsorted(positives, "right") / len(negatives)
    hits = len(positives) - positives.searchsorted(positives, "left")
    precisions = hits / (hits + (1 - under) * all_negatives)
    return Areas(float((under + at_most).mean() / 2), float(precisions.mean()))
