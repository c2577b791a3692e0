"""From the branches' outputs to calibrated logits, for numpy and for torch, which fits them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any, Literal

import numpy as np

from fastcbm.config import Task
from fastcbm.runtime.layers import Floats

Branch = Literal["network", "ngram"]


def with_noise(logits: Any, task: Task, noise: Any, chance: Any, arrays: ModuleType = np) -> Any:
    """The logits of `(1 - noise) * probabilities + noise * chance`.

    Some labels are wrong however clear the text, and no temperature can express that.
    """
    if task == "regression":
        return logits
    if task == "multi-label":
        odds = arrays.exp(logits.clip(-40, 40))
        floor = noise * (1 + odds)
        yes, no = (1 - noise) * odds + floor * chance, (1 - noise) + floor * (1 - chance)
        return arrays.log(yes) - arrays.log(no)
    powers = arrays.exp(logits - arrays.amax(logits, axis=1, keepdims=True))
    return arrays.log((1 - noise) * powers + noise * chance * powers.sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class Blend:
    task: Task
    scales: dict[Branch, float]
    bias: list[float]
    noise: float
    chance: list[float]

    @cached_property
    def _vectors(self) -> Floats:
        return np.array([self.bias, self.chance], np.float32)

    def summed(self, outputs: Mapping[Branch, Floats]) -> Floats:
        logits = self._vectors[0]
        for branch, scale in self.scales.items():
            logits = logits + scale * outputs[branch]
        return logits

    def of(self, outputs: Mapping[Branch, Floats]) -> Floats:
        return with_noise(self.summed(outputs), self.task, self.noise, self._vectors[1])
