"""Labelled texts as token ids and class numbers, split and batched."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fastcbm.errors import InputError
from fastcbm.records.labels import Label, label_key
from fastcbm.text.batch import Batch

VALID_SHARE = 0.1
MOST_VALID_TEXTS = 5000
BATCHES_SORTED_TOGETHER = 32

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Dataset:
    texts: Batch
    classes: Indices

    def __len__(self) -> int:
        return len(self.classes)

    def take(self, rows: Indices) -> Self:
        return type(self)(self.texts.take(rows), self.classes[rows])


def distinct_labels(labels: Sequence[Label]) -> list[Label]:
    """The classes, sorted. Where strings and numbers are mixed, all become strings."""
    by_key = {label_key(label): label for label in reversed(labels)}
    if len(by_key) < 2:
        found = f"only {labels[0]!r}" if labels else "no record with both a text and a label"
        raise InputError(f"Training needs two labels or more, and found {found}.")
    mixed = len({type(label) is str for label in by_key.values()}) > 1
    return sorted(by_key if mixed else by_key.values())


def stratified_split(classes: Indices, rng: np.random.Generator) -> tuple[Indices, Indices]:
    """Training and validation rows. A class of two or more is in both, a class of one in training."""
    share = min(VALID_SHARE, MOST_VALID_TEXTS / len(classes))
    shuffled = rng.permutation(len(classes))
    by_class = shuffled[classes[shuffled].argsort(kind="stable")]
    held = np.zeros(len(classes), bool)
    for rows in np.split(by_class, np.bincount(classes).cumsum()[:-1]):
        held[rows[: min(len(rows) - 1, max(1, round(share * len(rows))))]] = True
    if not held.any():
        raise InputError(
            "Every label occurs once, so nothing is left to validate on. Check --label-field."
        )
    return shuffled[~held[shuffled]], shuffled[held[shuffled]]


def shuffled_batches(lengths: Indices, size: int, rng: np.random.Generator) -> list[Indices]:
    """One epoch's batches, each of texts of similar length."""
    batches = []
    rows, pool_size = rng.permutation(len(lengths)), size * BATCHES_SORTED_TOGETHER
    for pool in np.split(rows, range(pool_size, len(rows), pool_size)):
        batches += np.split(
            pool[lengths[pool].argsort(kind="stable")], range(size, len(pool), size)
        )
    return [batches[index] for index in rng.permutation(len(batches))]
