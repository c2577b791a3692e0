"""Writes the records of some files that most deserve a person's time."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

from fastcbm.config import RunSettings, TaskChoice
from fastcbm.data.class_list import read_classes
from fastcbm.data.targets import Targets
from fastcbm.errors import InputError
from fastcbm.jobs.inputs import find_inputs
from fastcbm.jobs.job import Job
from fastcbm.jobs.predictions import answer_examples
from fastcbm.jobs.sink import usual_format
from fastcbm.jobs.start import check_paths
from fastcbm.progress import SILENT, Progress
from fastcbm.records.batch import Records, Request, Rows, Source, Table
from fastcbm.records.corrections import FILE_FIELD, LINE_FIELD, REASON_FIELD
from fastcbm.records.fields import find, folded
from fastcbm.records.formats import named_format
from fastcbm.records.labels import Target
from fastcbm.records.output import checked_writer
from fastcbm.records.reader import read_partly_labelled, split_reviews
from fastcbm.records.rejects import RejectLog
from fastcbm.records.whole import write_whole
from fastcbm.records.writer import Data, Writer


class Counts(NamedTuple):
    """How many records were written for each reason, and how many were labelled, blank or bad."""

    written: Counter[str]
    labelled: int
    blank: int
    rejected: int


def review_files(
    job: Job,
    count: int = 100,
    progress: Progress = SILENT,
    *,
    task: TaskChoice = "auto",
    classes: str | Iterable[object] = (),
    threads: int | None = None,
    overwrite: bool = False,
) -> Counts:
    """Write the records whose labels are doubtful, and the blank ones that would teach the most.

    Parameters
    ----------
    job : Job
        The files to read and to write. Of its `answers`, only the prefix counts. Earlier reviews
        among the inputs correct the others.
    count : int
        The most records to write.
    progress : Progress
        Receives notes, and how far the work is.
    task, classes, threads
        As in `fastcbm.review`.
    overwrite : bool
        Whether an existing output or rejects file may be replaced.
    """
    inputs = find_inputs(job, progress, labelled=True)
    format = job.output_format or named_format(job.output) or usual_format(inputs.first)
    if format in ("lines", "fasttext"):
        raise InputError("Lines of text cannot hold a review's fields. Write xlsx, CSV or JSONL.")
    kind, class_list = checked_writer(job.output, format), read_classes(classes)
    threads = RunSettings(threads=threads).thread_count
    check_paths(job, inputs, False, overwrite)
    # Only Parquet keeps the metadata that names the classes, and nobody types into it.
    is_edited, reserved = format != "parquet", _added_fields(job.answers.prefix)
    request = Request(job.reading, True, bool(job.rejects), reserved, class_names=is_edited)
    counts = Counts(Counter(), 0, 0, 0)

    def work(log: RejectLog | None) -> tuple[Writer, Iterable[Data]]:
        nonlocal counts
        with ExitStack() as copies:
            data = _Data(inputs.rereadable(copies).sources, request)
            # This waits until the paths are checked, since torch takes a second to import.
            from fastcbm.evaluation.review import review_rows

            rows = data.rows(log, progress)
            review = review_rows(rows, count, task, class_list, threads, progress)
            progress.stage("Writing")
            records = data.fetched([suggestion.index for suggestion in review.suggestions])
        if is_edited:
            records = [_with_label_fields(one, job.reading.label_fields) for one in records]
        writer = kind(_examples(review.targets, job.answers.prefix), job.raw_cells)
        pieces: list[Data] = [
            writer.begin(_all_columns(records or data.first)) if kind.flat else b""
        ]
        for record, (_, reason, *answer) in zip(records, review.suggestions, strict=True):
            values = [*answer, reason, record.source.name, *record.numbers]
            added = dict(zip(reserved, values, strict=True))
            if piece := _encoded(writer, record, added, progress):
                pieces.append(piece)
                counts.written[reason] += 1
        columns = writer.state.get("keys")
        if columns and any("." in name and not find(name, columns) for name, _ in request.fields):
            progress.note(f"{format} has no nested fields. To train on a review, write JSONL.")
        counts = counts._replace(labelled=len(review.targets.weights), blank=review.blank)
        return writer, pieces

    rejected = write_whole(job.output, work, overwrite, job.rejects, job.inputs)
    return counts._replace(rejected=rejected)


class _Data:
    """The records of some `sources`, as the reviews among those correct them."""

    def __init__(self, sources: Sequence[Source], request: Request) -> None:
        self._sources, self._corrections = split_reviews(sources, request)
        self._request = request
        self.first: list[Records] = []
        if not self._sources:
            raise InputError(
                f"{sources[0].name} is a review. Give it together with the files that it came "
                "from, or delete the columns that were added to it."
            )

    def _batches(self, progress: Progress) -> Iterator[Records]:
        read = (read_partly_labelled(source, self._request, progress) for source in self._sources)
        return self._corrections.applied((batch for each in read for batch in each), progress)

    def rows(
        self, log: RejectLog | None, progress: Progress
    ) -> Iterator[tuple[str, Target | None, bool]]:
        """Yield each record's text and target, and whether it has been reviewed before."""
        done = 0
        for batch in self._batches(progress):
            if log:
                log(batch)
            if batch.texts and not self.first:
                self.first = [batch.take([0])]
            is_review = batch.source.name in self._corrections.names
            for text, target in zip(batch.texts, batch.labels, strict=True):
                yield text, target, is_review or self._corrections.covers(text)
            progress.advanced(done := done + len(batch.texts))

    def fetched(self, indices: Sequence[int]) -> list[Records]:
        """Read the files again, and return a batch of one for each of the `indices` in `rows`."""
        waiting, found, start = sorted(indices, reverse=True), {}, 0
        for batch in self._batches(SILENT):
            while waiting and waiting[-1] < start + len(batch.texts):
                index = waiting.pop()
                found[index] = batch.take([index - start])
            if not waiting:
                break
            start += len(batch.texts)
        return [found[index] for index in indices]


def _with_label_fields(record: Records, names: Sequence[str]) -> Records:
    """Give a blank `record` the fields that a person is to fill in."""
    keys = record.rows.table().keys
    lacking = [name for name in names if not find(name, keys, nested=True)]
    if record.labels[0] is not None or not lacking:
        return record
    return replace(record, rows=record.rows.with_fields(dict.fromkeys(lacking)))


def _all_columns(records: Sequence[Records]) -> Rows:
    """Return an empty table with the columns of all the `records`, from whichever file."""
    tables = [one.rows.table() for one in sorted(records, key=lambda one: one.labels[0] is None)]
    first = tables[0] if tables else Table([], [])
    more = {folded(key): key for table in tables for key in table.keys}
    for key in first.keys:
        more.pop(folded(key), None)
    return replace(first, header=[*first.header, *more.values()], cells=[])


def _encoded(writer: Writer, record: Records, values: dict[str, Any], progress: Progress) -> Data:
    """Return the bytes of one `record` with its added `values`, or none if it does not fit."""
    try:
        return writer.encode(record.rows, {name: [values[name]] for name in writer.examples})
    except InputError as error:
        progress.note(f"Left out {record.origin(0)}: {error}.")
        return b""


def _added_fields(prefix: str) -> tuple[str, ...]:
    return prefix + "label", prefix + "score", REASON_FIELD, FILE_FIELD, LINE_FIELD


def _examples(targets: Targets, prefix: str) -> dict[str, Any]:
    """Map each field that is added to a value of its type."""
    answers = answer_examples(targets.task, targets.labels)
    fields = {prefix + name: example for name, example in answers.items()}
    return fields | {REASON_FIELD: "", FILE_FIELD: "", LINE_FIELD: 1}
