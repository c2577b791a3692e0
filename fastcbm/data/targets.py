"""What the rows of a set are labelled with: classes, or numbers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastcbm.config import Task
from fastcbm.records.labels import Label
from fastcbm.text.batch import Batch, Doubles, Floats, Indices, offsets_of, owners_of


@dataclass(frozen=True, eq=False)
class Targets(ABC):
    """The target of every row, and how much the row counts."""

    task: Task
    labels: list[Label]
    """One for each output. Regression has one output and no labels."""
    weights: Doubles

    @abstractmethod
    def strata(self) -> Indices:
        """Return each row's group, of those that a split keeps in proportion."""

    @abstractmethod
    def signatures(self) -> Doubles:
        """Return a number for each row, equal where the targets are."""

    @abstractmethod
    def label_counts(self, rows: Indices) -> Indices:
        """Count the `rows` that have each label."""

    @abstractmethod
    def dense(self, rows: Indices) -> NDArray[Any]:
        """Return the targets of `rows` as [rows, outputs]."""

    def soft(self, rows: Indices) -> NDArray[Any]:
        """Return what `dense` does, but with probabilities for the rows that have them."""
        return self.dense(rows)

    @abstractmethod
    def with_answers(self, answers: NDArray[Any], thresholds: Sequence[float] = ()) -> Self:
        """Add a row for each of a teacher's `answers`, which are probabilities or numbers.

        In multi-label, a row has the labels that reach their `thresholds`, or else one half.
        """

    def _usual_weights(self, count: int) -> Doubles:
        return np.full(count, self.weights.mean() if len(self.weights) else 1.0)

    @abstractmethod
    def softened(self, rows: Indices, wanted: Floats) -> Self:
        """Have these `rows` learnt as `wanted`. They keep their classes."""

    @abstractmethod
    def with_copies(self, rows: Indices) -> Self:
        """Add a row with the target and the weight of each of these `rows`."""


@dataclass(frozen=True, eq=False)
class Classes(Targets):
    """The targets of classification and of multi-label."""

    classes: Batch
    """Each row's classes, as places in `labels`."""
    probabilities: Floats | None = None
    """[rows, labels], if any row has soft labels. Its classes are then the likely ones."""

    @property
    def _row_of_each(self) -> Indices:
        return owners_of(self.classes.offsets)

    def strata(self) -> Indices:
        """Group the rows by their rarest label. Rows with none are a group too."""
        ids = self.classes.ids
        ranks = np.bincount(ids, minlength=len(self.labels)).argsort(kind="stable").argsort()
        strata = np.full(len(self.classes), len(self.labels))
        np.minimum.at(strata, self._row_of_each, ranks[ids])
        return strata

    def signatures(self) -> Doubles:
        marks = np.random.default_rng(0).integers(2**40, size=len(self.labels))[self.classes.ids]
        return np.bincount(self._row_of_each, marks, len(self.classes)).astype(np.float64)

    def label_counts(self, rows: Indices) -> Indices:
        return np.bincount(self.classes.take(rows).ids, minlength=len(self.labels))

    def label_weights(self, rows: Indices) -> Doubles:
        """Add up the weights of the `rows` that have each label."""
        classes = self.classes.take(rows)
        weights = np.repeat(self.weights[rows], classes.lengths)
        return np.bincount(classes.ids, weights, len(self.labels)).astype(np.float64)

    def dense(self, rows: Indices) -> NDArray[np.bool_]:
        classes = self.classes.take(rows)
        true = np.zeros((len(rows), len(self.labels)), bool)
        true[owners_of(classes.offsets), classes.ids] = True
        return true

    def columns(self, outputs: range) -> NDArray[np.bool_]:
        """Return some columns of what `dense` gives for all rows."""
        ids, true = self.classes.ids, np.zeros((len(self.classes), len(outputs)), bool)
        places = np.flatnonzero((ids >= outputs.start) & (ids < outputs.stop))
        rows = self.classes.offsets.searchsorted(places, "right") - 1
        true[rows, ids[places] - outputs.start] = True
        return true

    def soft(self, rows: Indices) -> NDArray[Any]:
        return self.dense(rows) if self.probabilities is None else self.probabilities[rows]

    def with_answers(self, answers: NDArray[Any], thresholds: Sequence[float] = ()) -> Self:
        likely = answers >= np.array(thresholds) if thresholds else answers > 0.5
        if self.task == "classification":
            likely = np.arange(len(self.labels)) == answers.argmax(axis=1, keepdims=True)
        classes = Batch(np.nonzero(likely)[1].astype(np.int32), offsets_of(likely.sum(axis=1)))
        return self._with(classes, self._usual_weights(len(answers)), answers)

    def softened(self, rows: Indices, wanted: Floats) -> Self:
        probabilities = self.soft(np.arange(len(self.classes))).astype(np.float32)
        probabilities[rows] = wanted
        return replace(self, probabilities=probabilities)

    def with_copies(self, rows: Indices) -> Self:
        soft = None if self.probabilities is None else self.probabilities[rows]
        return self._with(self.classes.take(rows), self.weights[rows], soft)

    def _with(self, added: Batch, weights: Doubles, soft: Floats | None) -> Self:
        if soft is not None:
            soft = np.concatenate([self.soft(np.arange(len(self.classes))), soft], dtype=np.float32)
        offsets = offsets_of(np.append(self.classes.lengths, added.lengths))
        classes = Batch(np.append(self.classes.ids, added.ids), offsets)
        weights = np.append(self.weights, weights)
        return replace(self, classes=classes, weights=weights, probabilities=soft)


@dataclass(frozen=True, eq=False)
class Numbers(Targets):
    """The targets of regression."""

    numbers: Doubles
    offset: float
    """What was taken off every number, and is added back only to a model's final answers."""

    def strata(self) -> Indices:
        """Group the rows in up to ten bands of equal size."""
        bands = min(10, max(1, len(self.numbers) // 10))
        return self.numbers.argsort(kind="stable").argsort() * bands // len(self.numbers)

    def signatures(self) -> Doubles:
        return self.numbers + self.offset

    def label_counts(self, rows: Indices) -> Indices:
        return np.zeros(0, np.int64)

    def dense(self, rows: Indices) -> Doubles:
        return self.numbers[rows, None]

    def with_answers(self, answers: NDArray[Any], thresholds: Sequence[float] = ()) -> Self:
        return self._with(answers[:, 0], self._usual_weights(len(answers)))

    def softened(self, rows: Indices, wanted: Floats) -> Self:
        numbers = self.numbers.copy()
        numbers[rows] = wanted[:, 0]
        return replace(self, numbers=numbers)

    def with_copies(self, rows: Indices) -> Self:
        return self._with(self.numbers[rows], self.weights[rows])

    def _with(self, numbers: NDArray[Any], weights: Doubles) -> Self:
        weights = np.append(self.weights, weights)
        return replace(self, numbers=np.append(self.numbers, numbers), weights=weights)
