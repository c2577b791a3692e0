"""Turns the values of a record's label fields into its target, and reads its weight."""

import ast
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from fastcbm.errors import InputError
from fastcbm.records.fields import Collected
from fastcbm.records.labels import (
    SEPARATORS,
    JoinedLabels,
    Label,
    NumberedLabel,
    SeveralLabels,
    SoftLabel,
    Target,
    clean_label,
    clean_target,
    parse_number,
    plain,
)

_MARKS = dict.fromkeys(["true", "yes", "y", "x"], 1.0)
_MARKS |= dict.fromkeys(["false", "no", "n"], 0.0)
_ROUNDING = 1e-6
_SEPARATOR = re.compile(f"[{SEPARATORS}]")
_STRING = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_SCALAR = rf"{_STRING}|[-+]?\d[\d.]*(?:[eE][-+]?\d+)?|True|False|None|true|false|null|nan|\.\.\."
# numpy prints no commas between items, and a list of its scalars as [np.str_('a')].
_ITEM = re.compile(rf"\s*(?:np\.\w+\()?({_SCALAR})\)?(?:\s*,|\s+|$)")
_PRINTED_VALUE = re.compile(r"(?<=: )(?:np\.float\d+\(([^()]*)\)|(nan))(?=[,}])")
_LIST = re.compile(r"(?:array\()?\[(.*)\](?:,\s*dtype=.*\)|\))?|\((['\"].*)\)|\{(.*)\}", re.DOTALL)


def target_of(value: object, separator: str | None, in_cell: bool) -> Target | None:
    """Return the target that the `value` of a single label field stands for.

    `separator` parts several labels in a string. `in_cell` says that the format has no lists.
    """
    if type(value) is int:
        return value
    if type(value) is str:
        return _from_string(value, separator, in_cell)
    if separator and isinstance(value, NumberedLabel) and separator in value:
        return clean_target(value.split(separator))
    if isinstance(value, dict) and isinstance(value.get("choices"), list):
        value = Collected(value["choices"])  # Label Studio's CSV and JSON-MIN have several so.
    if isinstance(value, Mapping):
        return indicated(value)
    if isinstance(value := plain(value), list) and (scored := _scored(value)):
        return indicated(scored)
    if isinstance(value, SoftLabel):
        return value
    if isinstance(value, Collected):
        labels = [label for label in map(clean_label, value) if label is not None]
        return _one_or_several(list(dict.fromkeys(labels))) if labels else None
    return clean_target(value)


def indicated(marks: Mapping[Any, object]) -> Target | None:
    """Return the names that are marked with 1, or a soft label if any has a fraction.

    If all the `marks` are empty, return None.
    """
    given = {name: _probability(name, mark) for name, mark in marks.items()}
    known = {name: value for name, value in given.items() if value is not None}
    if not known:
        return None
    if set(known.values()) <= {0, 1}:
        return _one_or_several([_class_named(name) for name, value in known.items() if value])
    # Among marks, NaN is how pandas leaves a cell empty. Among fractions, it is a model's failure.
    for name in given:
        if name not in known and isinstance(marks[name], float | np.floating):
            raise InputError(f'the probability of "{name}" is NaN. Write 0 if it does not apply')
    return SoftLabel(tuple(map(_class_named, known)), tuple(known.values()))


def _probability(name: object, mark: object) -> float | None:
    if 0 <= (number := parse_number(mark)) <= 1 and not isinstance(mark, NumberedLabel):
        return number
    if (mark := plain(mark)) is None or not (word := str(mark).strip().lower()):
        return None
    if isinstance(mark, NumberedLabel):
        number = mark.number
    elif word.endswith("%"):
        number = parse_number(word[:-1].strip()) / 100
    if not 0 <= (number := _MARKS.get(word, number)) <= 1 + _ROUNDING:
        raise InputError(
            f'the label "{name}" must be marked with 0 or 1, or a probability between them, '
            f"not {mark!r:.60}"
        )
    return min(number, 1.0)


def _class_named(name: object) -> Label:
    if (label := clean_target(name)) is None or isinstance(label, tuple | SoftLabel):
        raise InputError(f"{name!r} cannot name a class")
    return label


def _scored(items: Iterable[Any]) -> dict[Any, object] | None:
    """Read a list of pairs, as Arrow gives a map, or of objects, as `transformers` gives scores."""
    scores = {}
    for item in items:
        if isinstance(item, dict) and item.keys() == {"label", "score"}:
            item = item["label"], item["score"]
        if not (isinstance(item, tuple) and len(item) == 2):
            return None
        scores[_class_named(item[0])] = item[1]
    return scores


def weight_of(value: object) -> float:
    """Return the `value` of a weight field as a number, or raise InputError."""
    if value is None or (isinstance(value, str) and not value.strip()):
        raise InputError("the weight is missing. Give each labelled record one, such as 1")
    weight = value.number if isinstance(value, NumberedLabel) else parse_number(value)
    if not 0 <= weight < math.inf:
        raise InputError(f"a weight must be a finite number from 0 up, not {value!r}")
    return weight


def _one_or_several(labels: Sequence[Label]) -> Target:
    return labels[0] if len(labels) == 1 else SeveralLabels(labels)


@lru_cache(1 << 12)
def _from_string(text: str, separator: str | None, in_cell: bool) -> Target | None:
    # Where a format has lists of its own, a string such as "[0, 5]" is more likely a name.
    if (in_cell or "'" in text or '"' in text) and (printed := _printed(text.strip())) is not None:
        return target_of(printed, separator, in_cell)
    if separator:
        return clean_target(text.split(separator))
    label = clean_target(text)
    return JoinedLabels(label) if isinstance(label, str) and _SEPARATOR.search(label) else label


def _printed(text: str) -> list[Any] | dict[str, Any] | None:
    """Return the list or the object that JSON, Python or numpy printed, if the text is one."""
    if not (found := _LIST.fullmatch(text)):
        return None
    inside = found[found.lastindex or 0].strip()
    try:
        if text.startswith("{") and (not inside or _ITEM.sub("", inside)):
            return {str(name): value for name, value in dict(_objects(text)).items()}
        if text.startswith("[{") and _scored(objects := _objects(text)):
            return list(objects)
        if _ITEM.sub("", inside):
            return None
        items = list(map(_literal, _ITEM.findall(inside)))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    if ... in items:
        raise InputError('numpy shortened the list of labels with "...". Save it as a list')
    return items


def _objects(text: str) -> Any:
    """Parse printed objects, whose values may be numpy's. Python would take `nan` for a name."""
    return _literal(_PRINTED_VALUE.sub(r'"\1\2"', text))


def _literal(text: str) -> Any:
    try:
        return None if text == "nan" else json.loads(text)
    except ValueError:
        return ast.literal_eval(text)
