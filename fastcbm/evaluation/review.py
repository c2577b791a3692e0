"""Ranks the rows of a data set of any size by how much they deserve a person's time."""

import tempfile
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcbm.config import TaskChoice
from fastcbm.data.audit import check_learnable
from fastcbm.data.class_list import ClassList
from fastcbm.data.collector import TargetCollector
from fastcbm.data.sampling import Sample
from fastcbm.data.targets import Classes, Numbers, Targets
from fastcbm.errors import InputError
from fastcbm.nn.ranks import torch_threads
from fastcbm.probabilities import rounded
from fastcbm.progress import Progress
from fastcbm.records.corrections import BLANK, CONFLICTING, DOUBTFUL, text_key
from fastcbm.records.labels import Target
from fastcbm.text.batch import Doubles, Floats, Indices
from fastcbm.training.picking import Reviewer

MOST_LABELLED, MOST_BLANK, MOST_CHARACTERS = 30_000, 20_000, 10_000_000
"""So many labelled and blank texts are judged at once. The characters bound each kind."""
TEXT_CHARACTERS = 10_000
_LEAST_DOUBT = 0.02  # A label that is less doubtful is no worse than one picked at random.
_SERIOUS_DOUBT = 0.1  # Checking a label is quicker than giving one, so it pays from low odds on.
_CONFLICT_DOUBT = 0.5  # Of two labels of one text, one is wrong.


class Suggestion(NamedTuple):
    """The row with this `index`, counted from 0, deserves a look for this `reason`."""

    index: int  # type: ignore[assignment]
    reason: str
    label: Any
    score: Any


@dataclass(frozen=True)
class Review:
    """A review has its `suggestions`, most useful first, and the `targets` that were read."""

    suggestions: list[Suggestion]
    targets: Targets
    blank: int
    """So many rows had a text and no label."""


class _Doubted(NamedTuple):
    """A doubted text has a suggestion for each of the labels that its copies have."""

    doubt: float
    suggestions: list[Suggestion]


class _LabelledRows:
    """This keeps a few numbers for each labelled row in memory, and its text in a `file`."""

    def __init__(self, file: IO[bytes]) -> None:
        self.indices, self.keys, self.checked = array("q"), array("Q"), array("b")
        self._file, self.offsets = file, array("q", [0])

    def add(self, index: int, text: str, checked: bool) -> None:
        self.indices.append(index)
        self.keys.append(text_key(text))
        self.checked.append(checked)
        size = self._file.write(text[:TEXT_CHARACTERS].encode(errors="surrogatepass"))
        self.offsets.append(self.offsets[-1] + size)

    def text(self, row: int) -> str:
        start = self._file.seek(self.offsets[row])
        return self._file.read(self.offsets[row + 1] - start).decode(errors="surrogatepass")


def review_rows(
    rows: Iterable[tuple[str, Target | None, bool]],
    count: int,
    task: TaskChoice,
    classes: ClassList,
    threads: int,
    progress: Progress,
) -> Review:
    """Pick up to `count` of the `rows`, which are read once.

    Each row is a text, its target, and whether a person has checked it, so that it is not picked.
    """
    if count < 1:
        raise InputError(f"`count` must be at least 1, not {count}.")
    if classes.labels and task == "regression":
        raise InputError("Regression has no classes. Leave out `classes`.")
    collector = TargetCollector(task, classes.labels)
    sample = Sample[tuple[int, str]](MOST_BLANK, 0, characters=MOST_CHARACTERS)
    with tempfile.TemporaryFile() as file, torch_threads(threads):
        labelled = _LabelledRows(file)
        for index, (text, target, checked) in enumerate(rows):
            if text.strip() and target is not None:
                collector.add(target, text)
                labelled.add(index, text, checked)
            elif text.strip() and not checked:
                sample.add((index, text[:TEXT_CHARACTERS]), text[:TEXT_CHARACTERS])
        collector.close()
        targets = collector.targets()
        if not (labelled.indices or sample.seen):
            raise InputError("There is nothing to review: no record has a text.")
        if sample.is_partial:
            progress.note(f"Choosing among {len(sample.items()):,} of {sample.seen:,} blank rows.")
        doubted, useful = _judge(
            labelled, sample.items(), targets, classes, count, threads, progress
        )
    return Review(_in_order(doubted, useful, count), targets, sample.seen)


def _judge(
    labelled: _LabelledRows,
    blank: list[tuple[int, str]],
    targets: Targets,
    classes: ClassList,
    count: int,
    threads: int,
    progress: Progress,
) -> tuple[list[_Doubted], list[Suggestion]]:
    """Return the most doubted texts and the most useful blank ones, up to `count` of each."""
    keys, signatures = np.array(labelled.keys), targets.signatures()
    varies = len(keys) and np.ptp(signatures)
    if varies and not classes.labels:
        check_learnable(targets, np.arange(len(keys)), len(keys))
    is_new = ~np.isin(np.array([text_key(text) for _, text in blank], np.uint64), keys)
    blank = [row for row, new in zip(blank, is_new, strict=True) if new]
    meanings = classes.of(targets.labels).meanings if classes.labels else None
    # Two ratings of one text are a conflict only if they are further apart than most ratings.
    tolerance = signatures.std() if isinstance(targets, Numbers) and varies else 0
    doubted: list[_Doubted] = []
    useful: list[Suggestion] = []
    # Labels that are all the same teach nothing, unless other classes are named.
    teaches = varies or len(classes.labels) > 1
    for groups in _parts(keys, signatures, np.diff(labelled.offsets)) if teaches else [[]]:
        rows = np.array([group[0] for group in groups], np.int64)
        texts = [*map(labelled.text, rows), *(text for _, text in blank)]
        reviewer = Reviewer(texts, _taken(targets, rows), threads, progress, meanings)
        answers = reviewer.answers
        doubts = reviewer.doubts * _disagrees(targets, rows, answers)
        for at, (group, doubt) in enumerate(zip(groups, doubts.tolist(), strict=True)):
            conflicts = len(group) > 1 and np.ptp(signatures[group]) > tolerance
            doubt = max(doubt, _CONFLICT_DOUBT * conflicts)
            if doubt >= _LEAST_DOUBT and not labelled.checked[group[0]]:
                reason = CONFLICTING if conflicts else DOUBTFUL
                answer = _answer(targets, answers[at])
                found = [Suggestion(labelled.indices[row], reason, *answer) for row in group]
                doubted.append(_Doubted(doubt, found))
        doubted = sorted(doubted, key=lambda one: -one.doubt)[:count]
        for at in reviewer.most_useful(count).tolist() if blank else ():
            useful.append(
                Suggestion(blank[at - len(rows)][0], BLANK, *_answer(targets, answers[at]))
            )
        blank = []
    return doubted, useful


def _parts(
    keys: NDArray[np.uint64], signatures: Doubles, sizes: Indices
) -> Iterator[list[Indices]]:
    """Yield the different texts in random parts that fit in memory, and at least one part.

    A text comes as one row for each label that its copies have, the commonest label first.
    """
    pairs = np.rec.fromarrays([keys, signatures])
    _, rows, copies = np.unique(pairs, return_index=True, return_counts=True)
    rows = rows[np.lexsort((rows, -copies, keys[rows]))]
    starts = np.unique(keys[rows], return_index=True)[1]
    ends = np.append(starts, len(rows))[1:]
    parts = max(1, len(starts) / MOST_LABELLED, sizes[rows[starts]].sum() / MOST_CHARACTERS)
    for texts in np.array_split(np.arange(len(starts)), int(np.ceil(parts))):
        yield [rows[starts[text] : ends[text]] for text in texts]


def _taken(targets: Targets, rows: Indices) -> Targets:
    weights = targets.weights[rows]
    if isinstance(targets, Numbers):
        return replace(targets, weights=weights, numbers=targets.numbers[rows])
    assert isinstance(targets, Classes)
    soft = None if targets.probabilities is None else targets.probabilities[rows]
    return replace(targets, weights=weights, classes=targets.classes.take(rows), probabilities=soft)


def _disagrees(targets: Targets, rows: Indices, answers: Floats) -> NDArray[np.bool_]:
    """Tell for each of the `rows` whether the answer differs from its label."""
    true, answers = targets.dense(rows), answers[: len(rows)]
    if targets.task == "regression" or not len(rows):
        return np.ones(len(rows), bool)
    if targets.task == "multi-label":
        return (true != (answers > 0.5)).any(axis=1)
    return true.argmax(axis=1) != answers.argmax(axis=1)


def _answer(targets: Targets, values: Floats) -> tuple[Any, Any]:
    """Return the label and the score for one text's `values`, as `classify` writes them."""
    if not values.any():  # There were no labels and no names to go by.
        return None, None
    if targets.task == "regression":
        return None, float(str(values[0]))  # Only the digits that its type has.
    ranked, scores = np.argsort(-values, kind="stable"), rounded(values)
    if targets.task == "classification":
        return targets.labels[ranked[0]], float(scores[ranked[0]])
    given = ranked[values[ranked] > 0.5]
    return [targets.labels[at] for at in given], scores[given].tolist()


def _in_order(
    doubted: Sequence[_Doubted], useful: list[Suggestion], count: int
) -> list[Suggestion]:
    """List the labels in serious doubt, then the blank rows, then the other doubted labels.

    Blank rows keep half of the places. The conflicting labels of one text are never parted.
    """
    listed: list[Suggestion] = []
    room, waiting = count - min(len(useful), count // 2), []
    for doubt, suggestions in doubted:
        if doubt >= _SERIOUS_DOUBT and len(listed) + len(suggestions) <= room:
            listed += suggestions
        else:
            waiting.append(suggestions)
    listed += useful[: count - len(listed)]
    for suggestions in waiting:
        if len(listed) + len(suggestions) <= count:
            listed += suggestions
    return listed
