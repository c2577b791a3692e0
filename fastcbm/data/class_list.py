"""The classes that a user names, and what their names and descriptions say about them."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fastcbm.config import ReadSettings
from fastcbm.errors import InputError
from fastcbm.records.fields import find
from fastcbm.records.formats import BY_EXTENSION, extension_of
from fastcbm.records.labels import Label, LabelIndex, clean_label, label_name
from fastcbm.records.reader import read_batches

Meanings = list[list[str]]
"""For each class, some short texts that say what it is about."""

_BOUNDARIES = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")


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


def _as_words(labels: Sequence[Label]) -> list[str]:
    """Turn `card_arrival` into words, unless most names differ only in a number or a letter."""
    names = [_BOUNDARIES.sub(" ", one).split() if isinstance(one, str) else [] for one in labels]
    words = {" ".join(word for word in name if len(word) > 1 and word.isalpha()) for name in names}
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
        names = re.split("[,\uff0c]", source)
        is_meant = len(names) == 1 and extension_of(Path(source)) in BY_EXTENSION
        source = _records(Path(source)) if is_meant or os.path.isfile(source) else names
    index, descriptions = LabelIndex(), list[str]()
    for entry in source:
        name, description = entry if isinstance(entry, tuple | list) else (entry, "")
        if (label := clean_label(name)) is None:
            continue
        if index.add(label) < len(descriptions):
            raise InputError(f'`classes` has "{label_name(label)}" twice.')
        descriptions.append(" ".join(str(description or "").split()))
    if not descriptions:
        raise InputError("`classes` names no class.")
    return ClassList(index.labels, descriptions)


def _records(path: Path) -> Iterable[tuple[object, object]]:
    if BY_EXTENSION.get(extension_of(path), "lines") == "lines":
        batches = read_batches([path], ReadSettings(format="lines"), False)
        return [(line, "") for batch in batches for line in batch.texts]
    pairs: list[tuple[object, object]] = []
    for batch in read_batches([path], ReadSettings(text_fields=("label",)), True):
        table = batch.rows.table()
        found = find("description", table.header)
        texts = [row[found.column] if found else "" for row in table.cells]
        pairs += zip(batch.labels, texts, strict=True)
    return pairs
