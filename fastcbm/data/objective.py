"""What a branch is asked to learn of each row, and how much each mistake costs."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastcbm.config import Task
from fastcbm.data.targets import Classes, Numbers, Targets
from fastcbm.text.batch import Doubles, Floats, Indices


@dataclass(frozen=True, eq=False)
class Objective:
    """The targets, with what the training rows say about their scale and their balance."""

    targets: Targets
    balanced: bool
    priors: Doubles
    """Each output's mean over the training rows."""
    class_weights: Doubles
    centre: float = 0.0
    spread: float = 1.0
    """A branch learns (target - centre) / spread, and is saved with that undone."""
    offset: float = 0.0
    judge: str = ""
    """What the validation rows' labels come from, if not from the user."""

    @classmethod
    def of(cls, targets: Targets, train: Indices, balanced: bool) -> Self:
        """Measure the `train` rows of the `targets`. With `balanced`, all classes count alike."""
        targets = replace(targets, weights=targets.weights / targets.weights[train].mean())
        if isinstance(targets, Numbers):
            numbers, weights = targets.numbers[train], targets.weights[train]
            centre = float(np.average(numbers, weights=weights))
            spread = float(np.average((numbers - centre) ** 2, weights=weights)) ** 0.5 or 1
            priors = np.array([centre + targets.offset])
            return cls(targets, False, priors, np.ones(1), centre, spread, targets.offset)
        assert isinstance(targets, Classes)
        counts, weights = targets.label_weights(train), np.ones(len(targets.labels))
        present = np.where(counts, counts, 1)
        if balanced and targets.task == "classification":
            weights = len(train) / (np.count_nonzero(counts) * present)
        elif balanced:
            weights = np.maximum(len(train) - counts, 1) / present
        return cls(targets, balanced, (counts / len(train)).clip(0, 1), weights)

    @property
    def task(self) -> Task:
        return self.targets.task

    def soft_targets(self, rows: Indices) -> NDArray[Any]:
        """Return [rows, outputs]: probabilities, or standardised numbers."""
        return (self.targets.soft(rows) - self.centre) / self.spread

    def costs(self, rows: Indices | slice, outputs: slice = slice(None)) -> tuple[Doubles, Doubles]:
        """Return what a mistake costs where a row has a label, and where it has not.

        Both broadcast to [rows, outputs].
        """
        weights = self.targets.weights[rows, None]
        if isinstance(self.targets, Classes) and self.task == "classification":
            weights = weights * self.class_weights[self.targets.classes.ids[rows], None]
        if self.task == "multi-label":
            return weights * self.class_weights[outputs], weights
        return weights, weights


def linear_targets(objective: Objective, outputs: range) -> tuple[Floats, Floats]:
    """Return every row's sign or number for some outputs, and what a mistake on each costs."""
    inside, outside = objective.costs(slice(None), slice(outputs.start, outputs.stop))
    if isinstance(objective.targets, Classes):
        true = objective.targets.columns(outputs)
        wanted, costs = np.where(true, 1, -1), np.where(true, inside, outside)
    else:
        numbers = objective.targets.dense(np.arange(len(inside)))
        wanted, costs = (numbers - objective.centre) / objective.spread, inside
    return wanted.astype(np.float32), costs.astype(np.float32)
