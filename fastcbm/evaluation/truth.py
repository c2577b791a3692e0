"""Sets a scored batch beside its true labels."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcbm.records.labels import (
    Label,
    LabelIndex,
    SoftLabel,
    Target,
    as_number,
    label_name,
    wrong_target,
)
from fastcbm.runtime.model import Model
from fastcbm.runtime.scores import Scores
from fastcbm.text.batch import Indices

Pairs = tuple[Indices, Indices]
"""Pairs are rows, in order, and a label's number for each."""


@dataclass
class Judged:
    """This is a scored batch with its `true` labels. In regression, the `targets` are numbers."""

    texts: list[str]
    targets: list[Target]
    scores: Scores
    true: Pairs
    place: Callable[[int], str]
    """This says where in the input a row is."""

    @cached_property
    def values(self) -> NDArray[np.floating[Any]]:
        return self.scores.values()

    @cached_property
    def given(self) -> Pairs:
        if self.scores.model.task == "classification":
            return np.arange(len(self.texts)), self.scores.logits.argmax(axis=1)
        rows, labels = self.scores.given().nonzero()
        return rows, labels

    @cached_property
    def right(self) -> NDArray[np.bool_]:
        """Tell for each given label whether it is a true one."""
        return _among(self.given, self.true)

    @cached_property
    def found(self) -> NDArray[np.bool_]:
        """Tell for each true label whether it was given."""
        return _among(self.true, self.given)


def _among(pairs: Pairs, others: Pairs) -> NDArray[np.bool_]:
    if np.array_equal(pairs[0], others[0]) and np.diff(pairs[0]).all():
        return pairs[1] == others[1]
    return np.isin(pairs[0] << 32 | pairs[1], others[0] << 32 | others[1])


class Truth:
    """Numbers the labels of a `model`, and after them those that it never saw."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._index = LabelIndex(model.labels, model.training.class_numbers)
        self._numbers_of = lru_cache(1 << 14, typed=True)(self._look_up)

    @property
    def names(self) -> list[str]:
        """List the labels' names, in the order of their numbers."""
        return list(map(label_name, self._index.labels))

    def _look_up(self, target: Label | tuple[Label, ...]) -> list[int]:
        if self.model.task == "multi-label" or isinstance(target, tuple):
            return sorted(set(map(self._index.add, self._index.separated(target))))
        return [self._index.add(target)]

    def judge(
        self, texts: list[str], targets: list[Target], scores: Scores, place: Callable[[int], str]
    ) -> Judged:
        """Return the `texts` and their `scores` beside the labels that the `targets` name."""
        if (task := self.model.task) == "regression":
            nothing, numbers = np.zeros(0, np.int64), map(as_number, targets, texts)
            return Judged(texts, list(numbers), scores, (nothing, nothing), place)
        targets = [one.likely(task) if isinstance(one, SoftLabel) else one for one in targets]
        labels = list(map(self._numbers_of, targets))
        counts = np.fromiter(map(len, labels), np.int64, len(labels))
        if task == "classification" and (counts != 1).any():
            row = int(np.argmax(counts != 1))
            raise wrong_target(targets[row], texts[row], "This model gives one label a text.")
        rows = np.repeat(np.arange(len(texts)), counts)
        true = rows, np.fromiter(chain.from_iterable(labels), np.int64)
        return Judged(texts, targets, scores, true, place)
