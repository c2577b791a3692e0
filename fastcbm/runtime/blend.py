"""From the branches' outputs to calibrated logits, for numpy and for torch, which fits them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np

from fastcbm.branches.base import Outputs
from fastcbm.config import Task
from fastcbm.probabilities import row_maxima, row_sums
from fastcbm.text.batch import Floats

LEAST_TRUST = 0.02  # The labels of a strange text keep their order.


def with_label_noise(
    logits: Any, task: Task, noise: Any, chance: Any, arrays: ModuleType = np
) -> Any:
    """Return the logits of `(1 - noise) * probabilities + noise * chance`.

    Some labels are wrong however clear the text, and no temperature can express that.
    """
    if task == "regression":
        return logits
    if task == "multi-label":
        odds = arrays.exp(logits.clip(-40, 40))
        floor = noise * (1 + odds)
        yes, no = (1 - noise) * odds + floor * chance, (1 - noise) + floor * (1 - chance)
        return arrays.log(yes) - arrays.log(no)
    powers = arrays.exp(logits - row_maxima(logits, arrays))
    return arrays.log((1 - noise) * powers + noise * chance * row_sums(powers))


@dataclass(frozen=True)
class Trust:
    """Scores fall to chance as a branch's familiarity with a text goes from `full` to `none`."""

    branch: str
    none: float
    full: float


@dataclass(frozen=True)
class Blend:
    """The logits are `bias` plus each branch's outputs times its scale, with label noise."""

    task: Task
    scales: dict[str, float]
    bias: list[float]
    noise: float
    chance: list[float]
    trust: Trust | None = None

    @cached_property
    def _vectors(self) -> Floats:
        return np.array([self.bias, self.chance], np.float32)

    def summed(self, outputs: Mapping[str, Outputs]) -> Floats:
        logits = self._vectors[0]
        for branch, scale in self.scales.items():
            logits = logits + scale * outputs[branch].values
        return logits

    def of(self, outputs: Mapping[str, Outputs]) -> Floats:
        noise: Any = self.noise
        if trust := self.trust:
            familiarity = outputs[trust.branch].familiarity[:, None]
            trusted = (familiarity - trust.none) / (trust.full - trust.none)
            noise = 1 - (1 - noise) * np.minimum(np.maximum(trusted, LEAST_TRUST), 1)
        return with_label_noise(self.summed(outputs), self.task, noise, self._vectors[1])
