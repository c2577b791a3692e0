"""Gathers the rows whose labels are probabilities, and tells the task from their sums."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from fastcbm.config import Task
from fastcbm.data.targets import Classes
from fastcbm.errors import InputError
from fastcbm.text.batch import Batch, Indices, offsets_of

# Probabilities are often rounded to a digit or two, so their sum is only near 1.
_NEAR_ONE, _WELL_OVER_ONE = 0.05, 1.2


class SoftRows:
    """This holds the soft labels of a corpus. `ids` has the number of each label in them."""

    def __init__(self) -> None:
        self.ids, self._values = array("i"), array("f")
        self._rows, self._counts = array("q"), array("q")
        self._highest_sum, self._furthest = 0.0, (1.0, "")

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, row: int, ids: Iterable[int], probabilities: Sequence[float], text: str) -> None:
        """Add the `probabilities` that the `row` with this `text` has for the labels `ids`."""
        self.ids.extend(ids)
        self._values.extend(probabilities)
        self._rows.append(row)
        self._counts.append(len(probabilities))
        self.note_sum(sum(probabilities), text)

    def note_sum(self, total: float, text: str) -> None:
        """Let the `total` of a row's probabilities count towards the task."""
        self._highest_sum = max(self._highest_sum, total)
        if abs(total - 1) > abs(self._furthest[0] - 1):
            self._furthest = total, text[:60]

    def task(self) -> Task:
        """Return the task that the sums show, or raise InputError if they leave it open."""
        total, text = self._furthest
        if self._highest_sum > _WELL_OVER_ONE:
            return "multi-label"
        if abs(total - 1) <= _NEAR_ONE:
            return "classification"
        raise InputError(
            f"The probabilities of the text {text!r} add up to {total:.3g}. "
            'If each text has one class, set `task="classification"`, which scales them to 1. '
            'If it may have several or none, set `task="multi-label"`.'
        )

    def merged(self, targets: Classes, places: Indices) -> Classes:
        """Fill these rows into the `targets`, where label number i has the place `places[i]`."""
        wanted = targets.dense(np.arange(len(targets.weights))).astype(np.float32)
        cells = np.repeat(self._rows, self._counts), places[np.array(self.ids)]
        np.add.at(wanted, cells, np.array(self._values))  # A row may spell one label in two ways.
        if targets.task == "classification":
            wanted /= wanted.sum(axis=1, keepdims=True)
        no_rows = Batch(np.zeros(0, np.int32), offsets_of(np.zeros(0, np.int64)))
        filled = replace(targets, classes=no_rows).with_answers(wanted.clip(0, 1, out=wanted))
        return replace(filled, weights=targets.weights)
