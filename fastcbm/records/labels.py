"""Cleans labels, and decides when two spellings are one label."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Self

import numpy as np

from fastcbm.errors import InputError

LARGEST_NUMBER = 1e30
SEPARATORS = "|;#,"
"""These characters are the ones that people put between several labels in one cell."""

# Three digits after a comma or a point may be thousands, so neither pattern takes them.
_DECIMAL_COMMA = re.compile(r"[-+]?(0,\d+|\d+,(?!\d{3}$)\d+)([eE][-+]?\d+)?")
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9]\d*)\.(?!000$)0*")
_BRACKETED = re.compile(r"\[([^\[\]]*)\]|\{([^{}]*)\}")
_PRINTED_NUMBER = re.compile(r"[-+]?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]\d+)?")

Label = str | int | float | bool


@dataclass(frozen=True, slots=True, repr=False)
class SoftLabel:
    """A soft label gives each of some `labels` a probability. Any other label has 0."""

    labels: tuple[Label, ...]
    probabilities: tuple[float, ...]

    def __repr__(self) -> str:
        return repr(dict(zip(self.labels, self.probabilities, strict=True)))

    def likely(self, task: str) -> Label | tuple[Label, ...]:
        """Return the likeliest label, or if the `task` is multi-label, those over 0.5."""
        pairs = zip(self.labels, self.probabilities, strict=True)
        if task == "multi-label":
            return tuple(label for label, probability in pairs if probability > 0.5)
        highest = max(self.probabilities)
        return min((label for label, probability in pairs if probability == highest), key=str)


Target = Label | tuple[Label, ...] | SoftLabel
"""A target is one label, a tuple of labels, labels with probabilities, or a number."""
Example = tuple[str, Target | None] | tuple[str, Target | None, float]
"""A text, its target, and perhaps its weight."""


class SeveralLabels(tuple[Label, ...]):
    """These labels come from a source that gives a lone label as itself, and not as a list."""


class JoinedLabels(str):
    """This label of a file holds a separator, so it may be several. All the labels decide that."""


class NumberedLabel(str):
    """This label also stands for a number, as a class's name in Parquet or `1.234,5` does."""

    number: float

    @classmethod
    def of(cls, name: str, number: float) -> Self:
        label = cls(name)
        label.number = number
        return label


class ClassName(NumberedLabel):
    """This is the name that a file's metadata gives to the class with its `number`."""


class CommaNumber(NumberedLabel, JoinedLabels):
    """This number has a decimal comma, unless the other labels show that it joins two."""


def plain(value: object) -> object:
    """Return Python's value for one of numpy or Arrow, and None for any missing value."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    elif hasattr(value, "as_py"):
        value = value.as_py()
    missing = isinstance(value, float) and math.isnan(value)
    return None if missing or type(value).__name__ == "NAType" else value  # pandas.NA


def clean_label(value: object) -> Label | None:
    """Return the label without stray spaces and in one Unicode form, or None if it is missing."""
    value = plain(value)
    if isinstance(value, NumberedLabel):
        return value
    if isinstance(value, str):
        return str(unicodedata.normalize("NFC", value)).strip() or None
    if isinstance(value, float) and math.isinf(value):
        raise InputError(f"a label cannot be {value}")
    if isinstance(value, float | Decimal):
        return float(value)
    if value is None or isinstance(value, int):
        return value
    raise InputError(
        f"a label must be a string, a number or a boolean, not a {type(value).__name__}"
    )


def clean_target(value: object) -> Target | None:
    """Clean one label, or each label of a list."""
    if type(value) is int or (type(value) is str and value.isascii()):  # Nearly all are.
        return value.strip() or None if isinstance(value, str) else value
    value = plain(value)
    if isinstance(value, list | tuple | set | frozenset):
        kind = SeveralLabels if isinstance(value, SeveralLabels) else tuple
        return kind(label for label in map(clean_label, value) if label is not None)
    return clean_label(value)


def label_name(label: Label) -> str:
    """Return the label as a message or the name of a field shows it."""
    if isinstance(label, bool):
        return str(label).lower()
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def label_key(label: Label) -> str:
    """Return what all spellings of a label share: 1 and "1.0" agree, as do True and "TRUE"."""
    name = _with_point(label_name(label))
    if whole := _WHOLE_NUMBER.fullmatch(name):
        return whole[1]
    return name.lower() if name in ("True", "TRUE", "False", "FALSE") else name


def label_keys(target: Target) -> set[str]:
    """Return the key of each label in a target."""
    target = target.labels if isinstance(target, SoftLabel) else target
    return set(map(label_key, target if isinstance(target, tuple) else [target]))


def numbered_classes(names: Iterable[object]) -> list[str]:
    """Return the `names` of classes, which each also stand for their place where that is safe."""
    cleaned = [str(clean_label(name)) for name in names]
    if not all(math.isnan(parse_number(name)) for name in cleaned):  # Class 4 may be named "5".
        return cleaned
    return [ClassName.of(name, number) for number, name in enumerate(cleaned)]


def split_label(label: Label, separator: str) -> list[str]:
    """Return the parts of a label between its separators, without stray spaces."""
    return [part.strip() for part in label_name(label).split(separator) if part.strip()]


def bracketed(label: Label) -> list[str]:
    """Return the items of a list with no quotes, as Spark's [a, b] and PostgreSQL's {a,b} are."""
    found = _BRACKETED.fullmatch(label_name(label))
    return split_label(found[1] or found[2] or "", ",") if found else []


class LabelIndex:
    """This numbers the `labels` of a model in order, and finds each by any of its spellings.

    `class_numbers` maps a label's name to the number that its training files had for it.
    """

    def __init__(
        self, labels: Iterable[Label] = (), class_numbers: Mapping[str, int] | None = None
    ) -> None:
        self.labels: list[Label] = list(labels)
        # A stored model may have both "1" and "1.0", so a label's exact name comes first.
        self.numbers = {
            spelling(label): number
            for spelling in (label_key, label_name)
            for number, label in enumerate(self.labels)
        }
        self._by_value = {_value(label): number for number, label in enumerate(self.labels)}
        self._by_class_number: dict[float, int] = {
            number: self.numbers[name] for name, number in (class_numbers or {}).items()
        }

    @property
    def class_numbers(self) -> dict[str, int]:
        return {
            label_name(self.labels[at]): int(number) for number, at in self._by_class_number.items()
        }

    def find(self, label: Label) -> int | None:
        """Return the label's number, or None if it is unknown."""
        found = self.numbers.get(label_name(label), self.numbers.get(label_key(label)))
        if found is not None:
            return found
        value = label.number if isinstance(label, NumberedLabel) else _value(label)
        if value is None:
            return None
        found = self._by_value.get(value)
        if isinstance(label, ClassName):  # A model may know a class by its number alone.
            return found
        if found is None:
            return self._by_class_number.get(value)
        # A number is any string that spells it, but two strings may be codes, as 1.1 and 1.10 are.
        return None if isinstance(label, str) and isinstance(self.labels[found], str) else found

    def add(self, label: Label) -> int:
        """Return the label's number. An unknown label gets the next one."""
        if (found := self.find(label)) is None:
            found = self.numbers[label_key(label)] = self.add_apart(label)
            self._by_value.setdefault(_value(label), found)
        if isinstance(label, ClassName):
            self._by_class_number.setdefault(label.number, found)
        self.numbers[label_name(label)] = found
        return found

    def add_apart(self, label: Label) -> int:
        """Return the number of the label in this very spelling, which is added if it is new."""
        found = self.numbers.setdefault(label_name(label), len(self.labels))
        if found == len(self.labels):
            self.labels.append(label)
        return found

    def separated(self, target: Label | tuple[Label, ...]) -> tuple[Label, ...]:
        """Return a multi-label target's labels, splitting an unknown one that joins known ones."""
        if not isinstance(target, str) or target in self.numbers:
            return target if isinstance(target, tuple) else (target,)
        if (parts := bracketed(target)) and self.known_share(parts):
            return tuple(parts)
        # Training may have been given any separator, but an unusual one needs every part known.
        best, most = [target], 0.0 if self.find(target) is None else 0.5
        for separator in dict.fromkeys([*SEPARATORS, *re.findall(r"[^\w.-]", target)]):
            if len(parts := split_label(target, separator)) > 1:
                share = self.known_share(parts)
                if share > most and (share == 1 or separator in SEPARATORS):
                    best, most = parts, share
        return tuple(best)

    def known_share(self, labels: Sequence[Label]) -> float:
        """Return the share of the `labels` that are known."""
        return sum(self.find(label) is not None for label in labels) / len(labels)


def _value(label: Label) -> float | None:
    """Return the number that a label is or spells, where true is 1, and 007 is no number."""
    key = label_key(label)
    return float(key) if _PRINTED_NUMBER.fullmatch(key) else {"true": 1, "false": 0}.get(key)


def _with_point(text: str) -> str:
    return text.replace(",", ".") if "," in text and _DECIMAL_COMMA.fullmatch(text) else text


def parse_number(value: object) -> float:
    """Return the number that a value spells, or NaN. An unambiguous decimal comma counts."""
    try:
        return float(_with_point(value) if isinstance(value, str) else value)  # type: ignore[arg-type]
    except (ValueError, OverflowError, TypeError):
        return math.nan


def as_number(target: Target, text: str) -> float:
    """Return a target for regression. An error names the record by its `text`."""
    number = target.number if isinstance(target, NumberedLabel) else parse_number(target)
    if isinstance(target, SoftLabel):  # Points on a scale stand for their expected value.
        number = float(np.average(list(map(parse_number, target.labels)), 0, target.probabilities))
    if abs(number) <= LARGEST_NUMBER:
        return number
    rule = f"Regression needs numbers up to {LARGEST_NUMBER:g}, with no thousands separator."
    raise wrong_target(target, text, rule)


def wrong_target(target: Target, text: str, rule: str) -> InputError:
    """Return the error for a `target` that breaks a `rule`, naming the record by its `text`."""
    shown = list(target) if isinstance(target, tuple) else target
    return InputError(f"The text {text[:60]!r} has the label {shown!r:.200}. {rule}")
