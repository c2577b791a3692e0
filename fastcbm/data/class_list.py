"""The classes that a user names, and what their names and descriptions say about them."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from fastcbm.config import ReadSettings
from fastcbm.errors import InputError
from fastcbm.records.batch import Records
from fastcbm.records.fields import find
from fastcbm.records.files import check_readable
from fastcbm.records.formats import BY_EXTENSION, extension_of
from fastcbm.records.labels import Label, LabelIndex, Target, clean_label, label_key, label_name
from fastcbm.records.reader import read_batches

Meanings = list[list[str]]
"""For each class, some short texts that say what it is about."""

_COMMAS = re.compile("[,\uff0c]")
_BOUNDARIES = re.compile(r"[\s_.,:;|>/\\-]+|(?<=[a-z])(?=[A-Z])")


@dataclass(frozen=True)
class ClassList:
    """Some classes, each with a description or an empty string."""

    labels: list[Label]
    descriptions: list[str]

    def of(self, labels: Sequence[Label]) -> Self:
        """Return the list for these `labels`, in their order and spelling."""
        found = map(LabelIndex(self.labels).find, labels)
        return type(self)(
            list(labels), ["" if at is None else self.descriptions[at] for at in found]
        )

    def typed_like(self, target: Target | None) -> Self:
        """Make names such as 7 numbers or strings, as they are in a `target` of the data."""
        label = target[0] if isinstance(target, tuple) and target else target
        if not isinstance(label, Label):
            return self
        labels: list[Label] = list(map(label_name, self.labels))
        if not isinstance(label, str):
            with suppress(ValueError):
                labels = [json.loads(label_key(one)) for one in self.labels]
        return replace(self, labels=labels)

    @property
    def meanings(self) -> Meanings | None:
        """Names such as 0, B or LABEL_3 mean nothing. This is None if no class has a meaning."""
        names = _as_words(self.labels)
        meanings = [
            [name, f"This is about {name}."] * bool(name)
            + [text, f"{name}: {text}".removeprefix(": ")] * bool(text)
            for name, text in zip(names, self.descriptions, strict=True)
        ]
        return meanings if any(meanings) else None


NO_CLASSES = ClassList([], [])


def _is_word(word: str) -> bool:
    is_code = any(map(str.isdigit, word)) or (len(word) == 1 and word.isascii())
    return any(map(str.isalpha, word)) and not is_code


def _as_words(labels: Sequence[Label]) -> list[str]:
    """Turn `card_arrival` into words, unless most names differ only in a number or a letter."""
    names = [_BOUNDARIES.sub(" ", one).split() if isinstance(one, str) else [] for one in labels]
    words = {" ".join(word for word in name if _is_word(word)) for name in names}
    are_words = len(words - {""}) > len(labels) / 2
    return [" ".join(name) * are_words for name in names]


def read_classes(source: str | Iterable[object]) -> ClassList:
    """Read the setting `classes`.

    Parameters
    ----------
    source : str or iterable
        Names separated by commas; a file of records with `label` and perhaps `description`, or
        with a name on each line; a list of names; or a mapping, or pairs, from name to
        description.
    """
    source = source.items() if isinstance(source, Mapping) else source
    source = os.fspath(source) if isinstance(source, os.PathLike) else source
    if isinstance(source, tuple | str) and not source:
        return NO_CLASSES
    if isinstance(source, str):
        names = _COMMAS.split(source)
        is_meant = len(names) == 1 and extension_of(Path(source)) in BY_EXTENSION
        source = _records(Path(source)) if is_meant or os.path.isfile(source) else names
    index, descriptions = LabelIndex(), list[str]()
    for entry in source:
        name, description = (
            entry if isinstance(entry, tuple | list) and len(entry) == 2 else (entry, "")
        )
        if (label := clean_label(name)) is None:
            continue
        if index.add(label) < len(descriptions):
            raise InputError(f'`classes` has "{label_name(label)}" twice.')
        descriptions.append(" ".join(str(description or "").split()))
    if not descriptions:
        raise InputError("`classes` names no class.")
    return ClassList(index.labels, descriptions)


def _records(path: Path) -> Iterable[object]:
    check_readable(path)
    format = BY_EXTENSION.get(extension_of(path), "lines")
    if format == "lines":
        batches = read_batches([path], ReadSettings(format="lines"), False)
        lines = [line for batch in batches for line in batch.texts if line.strip()]
        return _COMMAS.split(lines[0]) if len(lines) == 1 else lines
    if format == "json":  # It may be just the names, or map them to their descriptions.
        with suppress(ValueError):
            found = json.loads(path.read_bytes())
            if isinstance(found, dict | list) and "label" not in found:
                entries = list(found.items() if isinstance(found, dict) else found)
                if not any(isinstance(entry, dict) for entry in entries):
                    return entries
    try:
        batches = iter(list(read_batches([path], ReadSettings(text_fields=("label",)), True)))
    except InputError as error:
        flaw = str(error).partition(". ")[0].rstrip(".")
        raise InputError(
            f"{flaw}. For `classes`, it must be UTF-8 with the fields label and description."
        ) from None
    return [pair for batch in batches for pair in zip(batch.labels, _described(batch), strict=True)]


def _described(batch: Records) -> list[object]:
    table, label = batch.rows.table(), find("label", batch.rows.table().header)
    if found := find("description", table.header):
        return [row[found.column] for row in table.cells]
    for column, name in enumerate(table.header):
        if label and column != label.column and any(" " in str(row[column]) for row in table.cells):
            raise InputError(f'In {batch.source.name}, call "{name}" description, or remove it.')
    return [""] * len(table.cells)
