"""Streams records of any format in batches, with their texts and labels, for every command."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from fastcbm.config import ReadSettings
from fastcbm.errors import InputError
from fastcbm.progress import SILENT, Progress
from fastcbm.records.batch import NOT_UTF8, Pending, Position, Records, Request, Source, Table
from fastcbm.records.changes import while_unchanged
from fastcbm.records.corrections import LINE_FIELD, REASON_FIELD, Corrections
from fastcbm.records.fields import MissingField, find, folded
from fastcbm.records.formats import documents, reader_of
from fastcbm.records.formats.detection import format_of
from fastcbm.records.label_fields import indicated, target_of, weight_of
from fastcbm.records.labels import Target
from fastcbm.records.packed import PackedTexts
from fastcbm.records.sources import find_sources
from fastcbm.records.streams import Stream
from fastcbm.records.texts import clean_text, joined

OnRejects = Callable[[Records], None]

_AS_WRITTEN: dict[str, Any] = dict.fromkeys(["format", "delimiter", "quote", "sheet"])
_AS_WRITTEN |= {"header": True, "skip_rows": 0}


def _add_partitions(records: Records, request: Request) -> None:
    partitions, in_file = dict(records.source.partitions), iter(records.values)
    request.check_free(list(partitions), records.source.name)
    records.rows = records.rows.with_fields(partitions)
    if request.wanted != request.fields:
        # A file's column comes before its folder's name, so the values are taken from the rows.
        table, records.values = records.rows.table(), []
        for name, setting in request.fields:
            if (name, setting) in request.wanted:
                records.values.append(next(in_file))
            else:
                at = find(name, table.header)
                records.values.append([row[at.column] for row in table.cells] if at else [])


def _are_texts(values: Sequence[Any]) -> bool:
    return isinstance(values, PackedTexts) or set(map(type, values)) == {str}


class _Cleaner:
    """This fills in a batch's texts, labels and weights. An unusable one makes a reject."""

    def __init__(self, records: Records, settings: ReadSettings) -> None:
        self._records, self._settings = records, settings
        self._flaws: dict[int, str] = {}

    def filled(self, labelled: bool) -> Records:
        records, flaws = self._records, self._flaws
        parts = [
            values if _are_texts(values) else self._each(clean_text, values, name)
            for name, values in zip(self._settings.text_fields, records.values, strict=False)
        ]
        records.text_parts, records.texts = parts, (texts := joined(parts))
        if labelled:
            records.labels = self._labels(records.values[len(parts) :])
            records.weights = self._weights(records.values[-1])
        if not flaws:
            return records
        rejects = [records.rejected(*flaw) for flaw in flaws.items()]
        records.rejects = sorted(records.rejects + rejects)
        return records.take([place for place in range(len(texts)) if place not in flaws])

    def _labels(self, columns: list[Sequence[Any]]) -> list[Target | None]:
        rows, names = self._records.rows, self._settings.label_fields
        if len(names) == 1:
            separator, in_cell = self._settings.label_separator, isinstance(rows, Table)
            return self._each(lambda v: target_of(v, separator, in_cell), columns[0], names[0])
        if any(map(str.isdecimal, names)):  # A column that is given by number has a name too.
            keys = rows.take(range(min(1, len(columns[0])))).table().keys
            names = tuple(keys[at.column] if (at := find(name, keys)) else name for name in names)
        marks = [dict(zip(names, row, strict=False)) for row in zip(*columns, strict=True)]
        return self._each(indicated, marks, "")

    def _weights(self, values: Sequence[Any]) -> list[float]:
        labels, name = self._records.labels, self._settings.weight_field
        if not name:
            return [1.0] * len(labels)
        values = [1 if label is None else v for label, v in zip(labels, values, strict=True)]
        return self._each(weight_of, values, name)

    def _each(self, clean: Callable[[Any], Any], values: Sequence[Any], name: str) -> list[Any]:
        cleaned = []
        for place, value in enumerate(values):
            try:
                cleaned.append(clean(value))
            except InputError as error:
                self._flaws.setdefault(place, f'in "{name}", {error}' if name else str(error))
                cleaned.append("")
        return cleaned


def read_source(
    source: Source, request: Request, start: Position | None = None
) -> Iterator[Records]:
    """Yield the records of one `source`, read as the `request` says.

    To resume, give the `end` of an earlier batch as `start`. The batches that follow are then the
    same as they were. It is an error if the file changes before it has been read to its end.
    """
    return while_unchanged(source, (parse() for parse in _read(source, request, start)))


def read_pending(
    source: Source, request: Request, start: Position | None = None
) -> Iterator[Pending]:
    """Do as `read_source` does, but leave to other threads whatever need not be done in order."""
    return while_unchanged(source, _read(source, request, start))


def _read(source: Source, request: Request, start: Position | None) -> Iterator[Pending]:
    request = replace(request, partitions=tuple(folded(name) for name, _ in source.partitions))
    with ExitStack() as files:
        if source.format == "documents":
            batches = documents.read(source, request, start)
        else:
            stream = Stream(source, request.settings.encoding, files)
            format = format_of(stream, request.settings)
            stream.source = replace(source, format=format)
            batches = reader_of(format)(stream, request, start)
        for batch in batches:
            yield partial(_parsed, batch, request)


def _parsed(batch: Records | Pending, request: Request) -> Records:
    records = batch if isinstance(batch, Records) else batch()
    if records.source.partitions:
        _add_partitions(records, request)
    records = _Cleaner(records, request.settings).filled(request.labelled)
    if records.rejects and not request.lenient:
        raise records.error(records.rejects[0])
    if request.replaced and (rows := records.rows.without(request.replaced)) is not records.rows:
        records.rows, records.is_refreshed = rows.without(request.stale), True
    return records


def read_partly_labelled(source: Source, request: Request, progress: Progress) -> Iterator[Records]:
    """Do as `read_source` does, but read a file without the label field as blank records."""
    try:
        yield from read_source(source, replace(request, labels_optional=True))
    except MissingField as error:
        if error.setting != "label_field" or source.size is None:
            raise
        for records in read_source(source, replace(request, labelled=False)):
            count = len(records.texts)
            yield replace(records, labels=[None] * count, weights=[1.0] * count)
        names = ", ".join(f'"{name}"' for name in request.settings.label_fields)
        progress.note(f"{source.name} lacks {names}, so its records count as blank.")


def split_reviews(sources: Sequence[Source], request: Request) -> tuple[list[Source], Corrections]:
    """Return the `sources` that are data, and the corrections in those that `review` wrote."""
    reviews = {source: batches for source in sources if (batches := _read_review(source, request))}
    data = [source for source in sources if source not in reviews]
    return data, Corrections(list(reviews.values()))


def _read_review(source: Source, request: Request) -> list[Records] | None:
    """Return all the batches of a `source` that `review` wrote, or None for any other.

    The `request` gives the fields. What it says of the layout is meant for the data.
    """
    if source.size is None or source.format == "documents":
        return None
    source, given, batches = replace(source, format=None), request.settings, None
    # A review is written in UTF-8, but a spreadsheet may save it in the data's encoding.
    for encoding in dict.fromkeys(["utf-8", given.encoding]):
        marks = ReadSettings((REASON_FIELD, LINE_FIELD), encoding=encoding)
        if _has_text(source, marks):
            plain = replace(given, encoding=encoding, **_AS_WRITTEN)
            batches = list(read_source(source, Request(plain, labelled=True, lenient=True)))
            if all(reject.reason != NOT_UTF8 for batch in batches for reject in batch.rejects):
                break
    for batch in batches or ():
        if batch.rejects and not request.lenient:
            raise batch.error(batch.rejects[0])
    return batches


def _has_text(source: Source, settings: ReadSettings) -> bool:
    with suppress(InputError):
        for records in read_source(source, Request(settings, lenient=True)):
            return any(map(str.strip, records.texts))
    return False


def _read_corrected(
    sources: list[Source], request: Request, progress: Progress
) -> Iterator[Records]:
    """Yield the batches of the `sources`, with the labels of any reviews among them."""
    corrections = Corrections([])
    if request.labelled and len(sources) > 1:
        sources, corrections = split_reviews(sources, request)
    read = partial(read_partly_labelled, progress=progress) if corrections.names else read_source
    yield from corrections.applied((b for one in sources for b in read(one, request)), progress)


def read_batches(
    paths: Sequence[Path],
    settings: ReadSettings,
    labelled: bool,
    on_rejects: OnRejects | None = None,
    progress: Progress = SILENT,
) -> Iterator[Records]:
    """Check the `paths` at once, and return an iterator over their batches.

    Parameters
    ----------
    paths, settings, on_rejects, progress
        As in `read_labelled`.
    labelled : bool
        Whether labels are read too, as `evaluate` needs them.
    """
    sources = find_sources(paths, settings, labelled, progress)
    request = Request(settings, labelled, lenient=bool(on_rejects))

    def batches() -> Iterator[Records]:
        for records in _read_corrected(sources, request, progress):
            if on_rejects and records.rejects:
                on_rejects(records)
            yield records

    return batches()


def read_labelled(
    paths: Sequence[Path],
    settings: ReadSettings,
    on_rejects: OnRejects | None = None,
    progress: Progress = SILENT,
) -> Iterator[tuple[str, Target | None]]:
    """Yield the text and the target of each record. A record with no label has the target None.

    Parameters
    ----------
    paths : Sequence[Path]
        Files, folders and `hf:` data sets. `-` is standard input.
    settings : ReadSettings
        How the files are parsed, and which fields hold the text and the label.
    on_rejects : Callable[[Records], None] | None
        Receives each batch that has bad records. With None, a bad record is an error.
    progress : Progress
        Receives messages for the user.
    """
    batches = read_batches(paths, settings, True, on_rejects, progress)
    return (pair for batch in batches for pair in zip(batch.texts, batch.labels, strict=True))


def read_weighted(
    paths: Sequence[Path],
    settings: ReadSettings,
    on_rejects: OnRejects | None = None,
    progress: Progress = SILENT,
) -> Iterator[tuple[str, Target | None, float]]:
    """Yield each record's text, target and weight. The parameters are those of `read_labelled`."""
    batches = read_batches(paths, settings, True, on_rejects, progress)
    return (row for b in batches for row in zip(b.texts, b.labels, b.weights, strict=True))


def read_texts(
    paths: Sequence[Path],
    settings: ReadSettings,
    on_rejects: OnRejects | None = None,
    progress: Progress = SILENT,
) -> Iterator[str]:
    """Yield each record's text. The parameters are those of `read_labelled`."""
    batches = read_batches(paths, settings, False, on_rejects, progress)
    return (text for batch in batches for text in batch.texts)
