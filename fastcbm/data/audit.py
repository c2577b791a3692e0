"""Finds what in the data would spoil the result, before training starts."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from fastcbm.data.corpus import Corpus
from fastcbm.data.split import are_among
from fastcbm.data.targets import Targets
from fastcbm.errors import InputError
from fastcbm.records.labels import SEPARATORS, Label, label_name, split_label
from fastcbm.text.batch import Indices
from fastcbm.text.tokenizer import TokenRules

_MOST_NAMED = 10


def _named(items: Sequence[str]) -> str:
    more = len(items) - _MOST_NAMED
    return ", ".join(items[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def _quoted(label: Label) -> str:
    return f'"{label_name(label)}"'


def audit(
    corpus: Corpus, targets: Targets, train: Indices, valid: Indices, valid_given: bool
) -> Iterator[str]:
    """Yield a note for each finding in the `train` and `valid` rows of the `corpus`.

    `valid_given` says that the user gave the validation rows, and that none were held out.
    """
    digests = corpus.digests
    order = digests.argsort(kind="stable")
    repeats = digests[order[1:]] == digests[order[:-1]]
    if not valid_given and repeats.any():
        yield (
            f"Duplicate rows: {repeats.sum():,}. Copies of a text are kept together, "
            "so that none is in both training and validation."
        )
    if leaked := are_among(digests[valid], digests[train]).sum():
        yield (
            f"Validation rows that are duplicates of training rows: {leaked:,} of {len(valid):,}. "
            "They flatter the validation score."
        )

    signatures = targets.signatures()[order]
    conflicting = order[1:][repeats & (signatures[1:] != signatures[:-1])]
    if len(conflicting):
        example = next(text for texts in corpus.texts(conflicting[:1]) for text in texts)
        count = len(np.unique(digests[conflicting]))
        yield f"Texts with conflicting labels: {count:,}, such as {example[:60]!r}."

    yield from _labels_alike(targets.labels)
    yield from _labels_joined(targets.labels)
    in_train, in_valid = targets.label_counts(train), targets.label_counts(valid)
    labels = list(map(_quoted, targets.labels))
    if rare := [labels[i] for i in np.flatnonzero((in_train > 0) & (in_valid == 0))]:
        cause = "missing from the validation data" if valid_given else "too small to split"
        yield f"Classes {cause}, so trained on but not validated: {_named(rare)}."
    if untrained := [labels[i] for i in np.flatnonzero(in_train == 0)]:
        names = _named(untrained)
        yield f"Classes with no training rows, which the model will rarely give: {names}."
    numeric = all(isinstance(label, int | float) for label in targets.labels)
    if numeric and any(isinstance(one, float) and not one.is_integer() for one in targets.labels):
        yield (
            f"Each of {len(labels):,} numbers is a class of its own. To predict a number, "
            'set `task="regression"`.'
        )


def _labels_alike(labels: Sequence[Label]) -> Iterator[str]:
    spellings, split = defaultdict(list), TokenRules().splitter().split
    for label in labels:
        folded = unicodedata.normalize("NFKC", label_name(label)).casefold().rstrip(". ")
        spellings[tuple(split(folded))].append(_quoted(label))
    if alike := [" and ".join(group) for group in spellings.values() if len(group) > 1]:
        yield (
            "Labels that differ only in case, spacing or a final full stop stay separate classes: "
            f"{_named(alike)}."
        )


def _labels_joined(labels: Sequence[Label]) -> Iterator[str]:
    """Point out labels that share a part, where too little showed that they are several."""
    for separator in SEPARATORS:
        parts = [split_label(label, separator) for label in labels]
        counts = Counter(part for names in parts for part in set(names))
        joined = [
            _quoted(label)
            for label, names in zip(labels, parts, strict=True)
            if len(names) > 1 and all(counts[name] > 1 for name in names)
        ]
        if joined:
            yield (
                f'Labels with "{separator}" in them are each one class: {_named(joined)}. '
                "If it stands between several labels, name it as `label_separator`."
            )


def check_learnable(targets: Targets, train: Indices, rows: int) -> None:
    """Raise InputError if the `train` rows, of so many `rows` in all, can teach nothing."""
    signatures, present = targets.signatures(), np.flatnonzero(targets.label_counts(train))
    if np.ptp(signatures[train]) == 0 and (targets.labels or np.ptp(signatures) == 0):
        names = ", ".join(label_name(targets.labels[i]) for i in present)
        which = f" ({names})" if len(present) else ""
        raise InputError(
            f"Every training record has the same label{which}. "
            "Training needs at least two classes or values."
        )
    if targets.task == "classification" and len(present) > max(20, rows * 0.9):
        raise InputError(
            f"There are {len(present):,} labels in {rows:,} records, "
            "so nearly each has its own. "
            'Check `label_field` and `label_separator`, or set `task="regression"` for a number.'
        )
