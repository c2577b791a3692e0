"""What a model's logits mean in each task."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from fastcbm import _C
from fastcbm.probabilities import to_answers, to_logits
from fastcbm.runtime.model import Model
from fastcbm.text.batch import Floats, Indices

FIRST, MIDDLE, WHOLE = range(3)


def prior_logits(model: Model) -> Floats:
    """Return the logits that the `model` gives to a text with no tokens."""
    if model.task == "multi-label":
        return to_logits(model.priors)
    priors = (np.array(model.priors) - model.offset).astype(np.float32)
    return priors if model.task == "regression" else np.log(np.maximum(priors, 1e-9))


class Span(TypedDict):
    """A stretch of a text that drove its answer."""

    start: int
    end: int
    text: str
    """The text's `[start:end]`."""
    weight: float
    """What it adds to the answer's log odds, or to how far a number lies from the mean."""


@dataclass(slots=True)
class Scores:
    """A model's logits for some texts."""

    model: Model
    logits: Floats
    """[texts, outputs]. For a text with no tokens they stand for the model's priors."""
    has_tokens: NDArray[np.bool_]
    stages: NDArray[np.int8]
    """Which of `FIRST`, `MIDDLE` and `WHOLE` answered each text."""
    spans: list[list[Span]] | None = None
    """What drove each answer, where that was asked."""

    @property
    def by_network(self) -> int:
        return self._count(self.stages != FIRST) if self.model.is_dense else 0

    @property
    def by_convolutions(self) -> int:
        return self._count(self.stages == MIDDLE)

    def _count(self, chosen: NDArray[np.bool_]) -> int:
        return int(np.count_nonzero(chosen & self.has_tokens))

    def put(self, places: Indices, others: "Scores") -> None:
        """Replace the scores of the texts at some `places` by these `others`."""
        self.logits[places], self.stages[places] = others.logits, others.stages
        self.has_tokens[places] = others.has_tokens

    def values(self) -> NDArray[np.floating[Any]]:
        """Return probabilities, or in regression the predicted numbers."""
        offset, values = self.model.offset, to_answers(self.model.task, self.logits)
        return values.astype(np.float64) + offset if offset else values

    def written_values(self) -> NDArray[np.floating[Any]]:
        """Return `values`, but each of a regression's with only the digits that its type has."""
        values = self.values()
        if self.model.task != "regression" or values.dtype != np.float32:
            return values
        return _C.with_same_digits(np.ascontiguousarray(values[:, 0]))[:, None]

    def best(self) -> Indices:
        """Return each text's likeliest class."""
        return self.logits.argmax(axis=1)

    def given(self) -> NDArray[np.bool_]:
        """Tell which labels each text gets, as [texts, classes]."""
        if self.model.task == "multi-label":
            return self.logits >= to_logits(self.model.thresholds)
        return self.best()[:, None] == np.arange(self.logits.shape[1])

    def ranked_pairs(self, given: NDArray[np.bool_]) -> tuple[Indices, Indices]:
        """Return the text and the class of all that is `given`, a text's likeliest first."""
        texts, classes = given.nonzero()
        return texts, classes[np.lexsort((-self.logits[texts, classes], texts))]

    def ranked(self, given: NDArray[np.bool_]) -> Iterator[list[int]]:
        """Yield each text's `given` classes, likeliest first."""
        ranked, start = self.ranked_pairs(given)[1].tolist(), 0
        for end in given.sum(axis=1).cumsum().tolist():
            yield ranked[start:end]
            start = end
