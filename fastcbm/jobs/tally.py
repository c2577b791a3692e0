"""Counts a run's records, labels and scores, in a way that adds up exactly over its parts."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

PERCENTILES = (1, 5, 10, 25, 50, 75, 90, 95, 99)
_BIN_BITS = 9


def _bin_width(least: float, most: float) -> float:
    """Return a power of two, so that the bins of a wider range each hold whole narrower ones."""
    return math.ldexp(1, math.frexp(max(most - least, 2**-60))[1] - _BIN_BITS)


def _bins(numbers: NDArray[np.float64], least: float, most: float) -> NDArray[np.int64]:
    width = _bin_width(least, most)
    return (np.floor(numbers / width) - np.floor(least / width)).astype(np.int64)


@dataclass(frozen=True)
class Spread:
    """A histogram of scores, in 256 to 513 equal bins from the `least` to the `most`."""

    least: float = 0
    most: float = 0
    counts: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, scores: NDArray[np.float64]) -> Self:
        """Return the histogram of those `scores` that are finite."""
        if not len(scores := scores[np.isfinite(scores)]):
            return cls()
        least, most = float(scores.min()), float(scores.max())
        return cls(least, most, np.bincount(_bins(scores, least, most)).tolist())

    @property
    def _edges(self) -> NDArray[np.float64]:
        width = _bin_width(self.least, self.most)
        return (np.floor(self.least / width) + np.arange(len(self.counts) + 1)) * width

    def __add__(self, other: Self) -> Self:
        if not (self.counts and other.counts):
            return self if self.counts else other
        least, most = min(self.least, other.least), max(self.most, other.most)
        bins = _bins(np.append(self._edges[:-1], other._edges[:-1]), least, most)
        counts = np.bincount(bins, self.counts + other.counts).astype(np.int64)
        return type(self)(least, most, counts.tolist())

    def percentile(self, percent: float) -> float:
        """Return the score that so many `percent` lie under, to within a bin."""
        below = np.append(0, np.cumsum(self.counts))
        found = np.interp(below[-1] * percent / 100, below, self._edges)
        decimals = -math.floor(math.log10(_bin_width(self.least, self.most)))
        return min(max(round(float(found), decimals), self.least), self.most)

    def summary(self) -> dict[str, float]:
        """Return the least and the greatest score and some percentiles, or nothing for none."""
        if not self.counts:
            return {}
        inside = {f"p{percent}": self.percentile(percent) for percent in PERCENTILES}
        return {"min": self.least, **inside, "max": self.most}


def _sum(left: dict[str, int], right: dict[str, int]) -> dict[str, int]:
    total = Counter(left)
    total.update(right)
    return total


@dataclass(frozen=True)
class ModelTally:
    """What one model made of a run's records.

    Attributes
    ----------
    scored : int
        Records that the model scored.
    without_text : int
        Records with no text to score.
    abstained : int
        Records whose score was too low for a label.
    by_network, by_convolutions : int
        Scored records that went to the network, and those of them that its convolutions answered.
    labels, kept_labels : dict[str, int]
        How many records were given each label, of all and of those that passed the filters.
    scores : Spread
        The scores of all records, as the field `score` has them.
    threshold : str | None
        The `threshold` that was given, or that `keep_top` found.
    """

    scored: int = 0
    without_text: int = 0
    abstained: int = 0
    by_network: int = 0
    by_convolutions: int = 0
    labels: dict[str, int] = field(default_factory=dict)
    kept_labels: dict[str, int] = field(default_factory=dict)
    scores: Spread = field(default_factory=Spread)
    threshold: str | None = None

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.scored + other.scored,
            self.without_text + other.without_text,
            self.abstained + other.abstained,
            self.by_network + other.by_network,
            self.by_convolutions + other.by_convolutions,
            _sum(self.labels, other.labels),
            _sum(self.kept_labels, other.kept_labels),
            self.scores + other.scores,
            self.threshold or other.threshold,
        )

    def summary(self) -> dict[str, Any]:
        """Return the counts for JSON, with the commonest labels first."""
        order = sorted(self.labels, key=lambda label: (-self.labels[label], label))
        return vars(self) | {
            "labels": {label: self.labels[label] for label in order},
            "kept_labels": {label: self.kept_labels.get(label, 0) for label in order},
            "scores": self.scores.summary(),
        }


@dataclass(frozen=True)
class Tally:
    """The counts of a run's records. Those of several shards can be added with `+`.

    Attributes
    ----------
    written : int
        Records in the output.
    filtered : int
        Records that a filter left out.
    rejected : int
        Bad records, which are in the rejects file.
    models : dict[str, ModelTally]
        The counts of each model, by its name. A lone model's name is empty.
    read : int
        All records.
    scored, without_text, abstained, by_network : int
        Those counts of the models, added up.
    thresholds : dict[str, str]
        The threshold of each model that has one, by its name.
    """

    written: int = 0
    filtered: int = 0
    rejected: int = 0
    models: dict[str, ModelTally] = field(default_factory=dict)

    @property
    def read(self) -> int:
        return self.written + self.filtered + self.rejected

    @property
    def scored(self) -> int:
        return sum(model.scored for model in self.models.values())

    @property
    def without_text(self) -> int:
        return sum(model.without_text for model in self.models.values())

    @property
    def abstained(self) -> int:
        return sum(model.abstained for model in self.models.values())

    @property
    def by_network(self) -> int:
        return sum(model.by_network for model in self.models.values())

    @property
    def thresholds(self) -> dict[str, str]:
        return {name: model.threshold for name, model in self.models.items() if model.threshold}

    def __add__(self, other: Self) -> Self:
        models = dict(self.models)
        for name, more in other.models.items():
            models[name] = models[name] + more if name in models else more
        written, filtered = self.written + other.written, self.filtered + other.filtered
        return type(self)(written, filtered, self.rejected + other.rejected, models)

    def summary(self) -> dict[str, Any]:
        """Return what `summary` writes as JSON."""
        counts = {name: getattr(self, name) for name in ("read", "written", "filtered", "rejected")}
        models = {name: model.summary() for name, model in self.models.items()}
        return counts | models.get("", {"models": models})

    @classmethod
    def parsed(cls, facts: dict[str, Any]) -> Self:
        """Return the tally whose fields, read back from JSON, are these `facts`."""
        models = {
            name: ModelTally(**model | {"scores": Spread(**model["scores"])})
            for name, model in facts["models"].items()
        }
        return replace(cls(**facts), models=models)
