"""Gathers the labels of a corpus as they are read, and decides the task from them."""

from array import array
from itertools import chain, islice
from math import isnan

import numpy as np

from fastcbm.config import Task, TaskChoice
from fastcbm.data.soft_rows import SoftRows
from fastcbm.data.targets import Classes, Numbers, Targets
from fastcbm.errors import InputError
from fastcbm.records.labels import (
    SEPARATORS,
    JoinedLabels,
    Label,
    LabelIndex,
    SeveralLabels,
    SoftLabel,
    Target,
    as_number,
    bracketed,
    label_key,
    label_name,
    parse_number,
    split_label,
    wrong_target,
)
from fastcbm.text.batch import Batch, offsets_of

# Numbers this many deviations from zero leave float32 too few digits for their differences.
_FAR_FROM_ZERO = 256


class TargetCollector:
    """This gathers the targets of a corpus, row by row.

    `task` may be "auto", which leaves it to the targets. `inherited` lists the labels of the model
    or the teacher that training starts from, and `class_numbers` is as in `LabelIndex`.
    """

    def __init__(
        self, task: TaskChoice, inherited: list[Label], class_numbers: dict[str, int] | None = None
    ) -> None:
        self._task, self._guessed, self._closed = task, task == "auto", False
        self._index, self._inherited = LabelIndex(inherited, class_numbers), len(inherited)
        self._classes, self._counts, self._numbers = array("i"), array("q"), array("d")
        self._weights = array("d")
        self._list_lengths: set[int] = set()
        self._joined: set[int] = set()
        self._soft, self._is_auto = SoftRows(), task == "auto"

    @property
    def class_numbers(self) -> dict[str, int]:
        """The numbers that the files had for the labels, where they named numbered classes."""
        return self._index.class_numbers

    def close(self) -> None:
        """Fix the task and the classes. The rows that follow, for validation, change neither."""
        self._closed = True
        self._check_lists()
        if self._soft:
            self._joined.difference_update(self._soft.ids)
        parts: dict[int, list[str]] = {}
        if self._guessed or self._task == "multi-label":
            splits = map(self._parts_of_joined, SEPARATORS)
            parts = self._parts_of_lists() or max(splits, key=self._support)
        if parts:
            self._task = "multi-label"
        elif self._soft and self._is_auto and not (self._guessed and self._task == "multi-label"):
            self._task = self._soft.task()
        if self._joined:
            self._renumber(parts)

    def _check_lists(self) -> None:
        """Refuse lists that have a number for each class, and so name none."""
        if self._soft or len(self._list_lengths) != 1 or max(self._list_lengths) < 2:
            return
        keys = set(map(label_key, self._index.labels))
        if keys <= {"0", "1", "false", "true"}:
            raise InputError(
                "The labels look like rows of 0 and 1. Give each text a list of its labels' names."
            )
        if all(0 <= parse_number(key) <= 1 for key in keys):
            raise InputError(
                "The labels look like rows of probabilities. Give each text an object that names "
                'its classes, such as {"cat": 0.8, "dog": 0.2}, or in Python give a numpy matrix.'
            )

    def _support(self, parts: dict[int, list[str]]) -> float:
        """Measure how far the other labels bear out a split, so that "C#,Java" keeps its C#."""
        return sum(map(self._index.known_share, parts.values()))

    def _parts_of_lists(self) -> dict[int, list[str]]:
        """Split the labels if all are in brackets, and one joins others that stand alone."""
        parts = dict(enumerate(map(bracketed, self._index.labels)))
        alone = {names[0] for names in parts.values() if len(names) == 1}
        parts = {number: names for number, names in parts.items() if number >= self._inherited}
        is_shown = any(len(names) > 1 and alone.issuperset(names) for names in parts.values())
        return parts if is_shown and all(parts.values()) and not self._soft else {}

    def _parts_of_joined(self, separator: str) -> dict[int, list[str]]:
        """Split the labels that hold a separator, if the others show that it joins labels."""
        labels = self._index.labels
        parts = {number: split_label(labels[number], separator) for number in self._joined}
        parts = {number: names for number, names in parts.items() if len(names) > 1}
        # Ratings such as 1,5 stand beside 1 and 5 too, so those are split only on request.
        if self._guessed and not any(isnan(parse_number(labels[number])) for number in parts):
            return {}
        agree = all if self._guessed and self._task == "classification" else any
        found = ([self._index.find(name) is not None for name in names] for names in parts.values())
        shown = sum(map(agree, found))
        return parts if 2 * shown >= len(parts) else {}

    def _renumber(self, parts: dict[int, list[str]]) -> None:
        """Replace some labels by their `parts`, and merge the spellings that were kept apart."""
        labels, classes = self._index.labels, iter(self._classes)
        self._index = LabelIndex(labels[: self._inherited])
        new = [list(map(self._index.add, parts.get(n, [label]))) for n, label in enumerate(labels)]
        if not parts and len(self._index.labels) == len(labels):
            return
        self._classes, self._soft.ids = array("i"), array("i", (new[n][0] for n in self._soft.ids))
        for row, count in enumerate(self._counts):
            numbers = set(chain.from_iterable(new[old] for old in islice(classes, count)))
            self._classes.extend(numbers)
            self._counts[row] = len(numbers)

    def add(self, target: Target, text: str, weight: float = 1.0) -> bool:
        """Add the `target` of a `text`. Return False, and add none, if its class is unknown."""
        if added := self._add(target, text):
            self._weights.append(weight)
        return added

    def _add(self, target: Target, text: str) -> bool:
        if self._task == "regression":
            self._numbers.append(as_number(target, text))
            return True
        # Nearly every row takes this short way.
        is_plain = self._task == "classification" and type(target) in (str, int)
        if is_plain and (known := self._index.numbers.get(str(target))) is not None:
            self._classes.append(known)
            self._counts.append(1)
            return True
        if isinstance(target, SoftLabel):
            if self._closed:
                return self._add(target.likely(self._task), text)
            numbers = map(self._number_of, target.labels)
            self._soft.add(len(self._counts), numbers, target.probabilities, text)
            self._counts.append(0)
            return True
        labels = self._as_labels(target, text)
        find = self._index.find if self._closed else self._index.add
        if isinstance(target, JoinedLabels) and not self._closed:
            find = self._index.add_apart  # Only all the labels tell whether "3,0" is 3, or 3 and 0.
        classes = {number for number in map(find, labels) if number is not None}
        if isinstance(target, JoinedLabels):
            self._joined.update(number for number in classes if number >= self._inherited)
        if not classes and self._task == "classification":
            return False
        self._classes.extend(classes)
        self._counts.append(len(classes))
        return True

    def _number_of(self, label: Label) -> int:
        known = self._index.numbers.get(str(label))
        return self._index.add(label) if known is None else known

    def _as_labels(self, target: Label | tuple[Label, ...], text: str) -> tuple[Label, ...]:
        labels = target if isinstance(target, tuple) else (target,)
        implied: TaskChoice = "multi-label" if labels is target else "classification"
        if self._is_auto and isinstance(target, SeveralLabels) and not self._closed:
            self._task, self._guessed = "multi-label", False
            self._soft.note_sum(len(target), text)
        if self._task == "auto":
            self._task = implied
        if self._task == "classification" and len(labels) != 1:
            raise wrong_target(target, text, 'For lists of labels, set `task="multi-label"`.')
        if self._guessed and self._task == "multi-label" != implied and not self._closed:
            advice = 'Others have lists. To mix the two, set `task="multi-label"`.'
            raise wrong_target(target, text, advice)
        if self._task == "multi-label":
            self._list_lengths.add(len(labels))
            return self._index.separated(target) if self._closed else labels
        return labels

    def targets(self) -> Targets:
        """Return the targets so far, with the labels in sorted order."""
        weights, numbers = np.array(self._weights), np.array(self._numbers)
        if self._task == "regression":
            is_far = len(numbers) and abs(numbers.mean()) > _FAR_FROM_ZERO * numbers.std()
            offset = float(numbers.mean()) if is_far else 0.0
            return Numbers("regression", [], weights, numbers - offset, offset)
        # Where strings and numbers are mixed, all become strings.
        labels = [str(label) if isinstance(label, str) else label for label in self._index.labels]
        if len({isinstance(label, str) for label in labels}) > 1:
            labels = list(map(label_name, labels))
        order = sorted(range(len(labels)), key=labels.__getitem__)
        places = np.argsort(order)
        task: Task = "multi-label" if self._task == "multi-label" else "classification"
        ids = places.astype(np.int32)[np.array(self._classes)]
        classes = Batch(ids, offsets_of(np.array(self._counts)))
        targets = Classes(task, [labels[index] for index in order], weights, classes)
        return self._soft.merged(targets, places) if self._soft else targets
