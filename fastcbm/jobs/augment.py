"""Writes every record of some files, each followed by its changed copies."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

from fastcbm.augmentation import Augmenter
from fastcbm.config import OutputFormat
from fastcbm.errors import InputError
from fastcbm.jobs.inputs import find_inputs
from fastcbm.jobs.job import Job
from fastcbm.jobs.sink import encode_what_fits, reject, usual_format
from fastcbm.jobs.start import check_paths
from fastcbm.progress import SILENT, Progress
from fastcbm.records.batch import Records, Request, Rows, Source
from fastcbm.records.formats import named_format
from fastcbm.records.output import checked_writer
from fastcbm.records.reader import read_source
from fastcbm.records.rejects import RejectLog
from fastcbm.records.texts import clean_text
from fastcbm.records.whole import write_whole
from fastcbm.records.writer import Data, Writer


class Counts(NamedTuple):
    """How many records and copies were written, and how many records were rejected."""

    records: int
    copies: int
    rejected: int


def augment_files(
    augmenter: Augmenter, job: Job, progress: Progress = SILENT, *, overwrite: bool = False
) -> Counts:
    """Write each record of a job's inputs, followed by its changed copies.

    A run that fails or is interrupted leaves no file behind.

    Parameters
    ----------
    augmenter : Augmenter
        Makes the copies.
    job : Job
        The files to read and to write.
    progress : Progress
        Receives notes, and the number of records that are done.
    overwrite : bool
        Whether an existing output or rejects file may be replaced.
    """
    inputs = find_inputs(job, progress, labelled=True)
    format = _format(job, inputs.first)
    writer = checked_writer(job.output, format)({}, job.raw_cells)
    # Only Parquet keeps the metadata that names the classes, and that makes -1 no label.
    request = Request(job.reading, lenient=bool(job.rejects), class_names=format != "parquet")
    check_paths(job, inputs, False, overwrite)
    records = copies = 0

    def pieces(log: RejectLog | None) -> Iterator[bytes]:
        nonlocal records, copies
        for batch in (b for source in inputs.sources for b in read_source(source, request)):
            data, originals, changed = _encode(augmenter, writer, batch, job)
            yield data
            if log:
                log(batch)
            records, copies = records + originals, copies + changed
            progress.advanced(records)

    rejected = write_whole(
        job.output, lambda log: (writer, pieces(log)), overwrite, job.rejects, job.inputs
    )
    return Counts(records, copies, rejected)


def _format(job: Job, first: Source) -> OutputFormat:
    named = job.output_format or named_format(job.output) or usual_format(first)
    return "lines" if named == "fasttext" else named  # Those keep the labels that they came with.


def _encode(
    augmenter: Augmenter, writer: Writer, batch: Records, job: Job
) -> tuple[bytes, int, int]:
    """Return a batch's bytes, and the numbers of records and of copies in them.

    A record that the format cannot hold is rejected with its copies. Such a copy is only left out.
    """
    try:
        rows, origins = _with_copies(augmenter, batch, job.reading.text_fields)
        header = writer.begin(rows)
    except InputError as error:
        raise InputError(f"{batch.source.name}: {error}.") from None
    rejected: set[int] = set()
    written: list[int] = []

    def encode(places: list[int]) -> Data:
        places = [place for place in places if origins[place] not in rejected]
        data = writer.encode(rows if len(places) == len(origins) else rows.take(places), {})
        written.extend(places)
        return data

    def refused(place: int, reason: str) -> None:
        if place == 0 or origins[place - 1] != origins[place]:
            reject(batch, origins[place], reason, job)
            rejected.add(origins[place])

    data = encode_what_fits(encode, list(range(len(origins))), refused, batch.source)
    originals = len(batch.texts) - len(rejected)
    return header + data, originals, len(written) - originals


def _with_copies(
    augmenter: Augmenter, batch: Records, names: tuple[str, ...]
) -> tuple[Rows, list[int]]:
    """Return the records with their copies, and the place in the batch that each came from.

    In a copy, a field that has run out of changes stays as it was.
    """
    by_field = [augmenter.copies(list(map(clean_text, values))) for values in batch.values]
    origins: list[int] = []
    texts: list[tuple[str | None, ...]] = []
    for place, copies in enumerate(zip(*by_field, strict=True)):
        texts += [(None,) * len(names), *zip_longest(*copies)]
        origins += [place] * (len(texts) - len(origins))
    rows = batch.rows.take(origins)
    for name, column in zip(names, zip(*texts, strict=True), strict=False):
        rows = rows.with_texts(name, column)
    return rows, origins
