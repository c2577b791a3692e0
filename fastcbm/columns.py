"""Texts and labels from lists, iterators, numpy, pandas and Arrow, as plain values."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcbm.errors import InputError
from fastcbm.records.label_fields import target_of
from fastcbm.records.labels import JoinedLabels, Target, numbered_classes
from fastcbm.records.texts import clean_text

MOST_TEXTS, BATCH_CHARACTERS = 4096, 2 << 20


def items(values: Any, name: str) -> Iterable[object]:
    """Return the items of one column, which messages call `name`.

    A string or a table is refused: it would iterate, but over its characters or its column names.
    """
    if hasattr(values, "column_names") and values.num_columns == 1:
        values = values.column(0)
    shape = getattr(values, "shape", (0,))
    if shape[1:] == (1,) and hasattr(values, "__array__"):
        values = np.asarray(values)[:, 0]
    elif len(shape) != 1:
        raise InputError(f"{name} must be a list or one column, not of shape {shape}.")
    if isinstance(values, str | bytes | dict) or not hasattr(values, "__iter__"):
        raise InputError(f"{name} must be a list or one column, not a {type(values).__name__}.")
    # Item by item, these libraries are slow or give scalars of their own.
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(values, method):
            rows, starts = getattr(values, "iloc", values), range(0, len(values), MOST_TEXTS)
            parts = (rows[at : at + MOST_TEXTS] for at in starts)
            return chain.from_iterable(getattr(part, method)() for part in parts)
    return values


def text_batches(texts: Iterable[object], first: int = 256) -> Iterator[tuple[str, ...]]:
    """Yield one batch or more. They grow from `first` texts, as far as their lengths allow."""
    values, count = iter(items(texts, "texts")), first
    while True:
        batch: tuple[Any, ...] = tuple(islice(values, count))
        yield (batch := batch if set(map(type, batch)) == {str} else tuple(map(clean_text, batch)))
        if len(batch) < count:
            return
        fitting = count * BATCH_CHARACTERS // (1 + sum(map(len, batch)))
        count = max(1, min(MOST_TEXTS, 4 * count, fitting))


def matrix_width(labels: Any) -> int:
    """Return the width of `labels` if it is a matrix whose column numbers are the classes, or 0."""
    shape: tuple[int, ...] = getattr(labels, "shape", ())
    return shape[1] if _is_matrix(labels) and not _class_names(labels) else 0


def _is_matrix(labels: Any) -> bool:
    shape: tuple[int, ...] = getattr(labels, "shape", ())
    return len(shape) == 2 and shape[1] > 1


def _has_only_bits(matrix: NDArray[Any]) -> bool:
    try:
        return bool(((matrix == 0) | (matrix == 1)).all())
    except TypeError:  # pandas.NA is neither true nor false.
        return False


def _class_names(table: Any) -> list[Any]:
    """Return the names of a table of probabilities. A table of 0 and 1 goes by number."""
    names = list(getattr(table, "column_names", getattr(table, "columns", ())))
    if names in ([], list(range(len(names)))) or _has_only_bits(np.asarray(table)):
        return []
    if len(set(names)) < len(names):
        raise InputError("The columns of labels name the classes, so each needs its own name.")
    return numbered_classes(names) if all(isinstance(name, str) for name in names) else names


def _matrix_rows(matrix: Any) -> Iterator[object]:
    """Yield for each row the numbers of the columns that hold 1, or else its probabilities."""
    dense = matrix.toarray() if hasattr(matrix, "toarray") else np.asarray(matrix)
    if _has_only_bits(dense):
        return (np.flatnonzero(row).tolist() for row in dense)
    names = _class_names(matrix) or range(dense.shape[1])
    return (dict(zip(names, row.tolist(), strict=True)) for row in dense)


def examples(
    texts: Iterable[object], labels: Iterable[object]
) -> Iterator[tuple[str, Target | None]]:
    """Yield each of `texts` with its item of `labels`, both cleaned as a file's would be."""
    end = object()
    labels = _matrix_rows(labels) if _is_matrix(labels) else labels
    pairs = zip_longest(items(texts, "texts"), items(labels, "labels"), fillvalue=end)
    for index, (text, label) in enumerate(pairs):
        if text is end or label is end:
            fewer = "texts than labels" if text is end else "labels than texts"
            raise InputError(f"There are fewer {fewer}.")
        try:
            target = target_of(label, None, in_cell=False)
        except InputError as error:
            raise InputError(f"In item {index} of labels, {error}.") from None
        # A list that a CSV printed is a list. Any other string is one class, as in scikit-learn.
        yield clean_text(text), str(target) if isinstance(target, JoinedLabels) else target


def weighted(
    rows: Iterable[tuple[str, Target | None]], sample_weight: Iterable[float]
) -> Iterator[tuple[str, Target | None, float]]:
    """Add its weight to each of `rows`. The weights are checked at once, and their count last."""
    values = list(items(sample_weight, "`sample_weight`"))
    try:
        weights = np.array(values, float)
    except (TypeError, ValueError):
        weights = None
    if weights is None or weights.ndim != 1:
        raise InputError("`sample_weight` must hold one number for each text.")
    if len(wrong := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        raise InputError(
            "`sample_weight` must be finite and not negative, "
            f"but item {wrong[0]} is {values[wrong[0]]!r}."
        )
    if not weights.any():
        raise InputError("`sample_weight` must have a weight above 0.")

    def joined(weights: list[float]) -> Iterator[tuple[str, Target | None, float]]:
        for row, weight in zip_longest(rows, weights):
            if row is None or weight is None:
                more = "more" if row is None else "fewer"
                raise InputError(f"`sample_weight` has {more} weights than there are texts.")
            yield row[0], row[1], weight

    return joined(weights.tolist())
