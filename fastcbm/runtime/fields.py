"""Reads files by the fields that a model was trained on, where the user names none."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fastcbm.config import ReadSettings, Unnamed
from fastcbm.errors import InputError
from fastcbm.progress import SILENT, Progress
from fastcbm.records.batch import Request, Source
from fastcbm.records.fields import find
from fastcbm.records.files import STANDARD_STREAM
from fastcbm.records.hub_sets import hub_files, is_hub_set
from fastcbm.records.reader import read_source
from fastcbm.records.sources import find_sources
from fastcbm.records.streams import start_of_standard_input
from fastcbm.runtime.model import Model

_FILES_TRIED, _BYTES_TRIED = 8, 1 << 16


def with_model_fields(
    reading: ReadSettings,
    model: Model,
    paths: Sequence[Path],
    labelled: bool = False,
    progress: Progress = SILENT,
) -> ReadSettings:
    """Fill in the fields that the user left unnamed with those that a model was trained on.

    `text` and `label` stay for files that have those and lack the model's, and for a named pipe,
    which cannot be read twice. Column numbers say nothing of a file with a header, so they apply
    only with `header=False`.

    Parameters
    ----------
    reading : ReadSettings
        What the user said of the files.
    model : Model
        The model that will classify them, or that training goes on from.
    paths : sequence of Path
        The files and folders. The start of the first few is read.
    labelled : bool, default=False
        Whether labels will be read too.
    progress : Progress, optional
        It is told when the model's fields are passed over.
    """
    remembered = {"text_fields": tuple(model.training.text_fields)}
    remembered |= {"label_field": tuple(model.training.label_fields)} if labelled else {}
    for setting, names in remembered.items():
        default = getattr(reading, setting)
        by_number = any(map(str.isdecimal, names)) and reading.header is not False
        if not isinstance(default, Unnamed) or names in ((), default) or by_number:
            continue
        change: dict[str, Any] = {setting: names}
        trained, of_labels = replace(reading, **change), setting == "label_field"
        with ExitStack() as copies:
            sources = list(islice(_sources(paths, reading, labelled), _FILES_TRIED))
            files = [source for source in sources if source.size is not None]
            starts = [_start(s, copies) for s in sources if s.path == STANDARD_STREAM]
            fits = _fits(trained, files + starts, of_labels)
        # If neither fits, the reader's error should name the model's fields.
        if fits or (files and not _fits(reading, files, of_labels)):
            reading = trained
        else:
            shown = ", ".join(f'"{name}"' for name in names)
            progress.note(f'Reading "{default[0]}", though the model was trained on {shown}.')
    return reading


def lack_labels(reading: ReadSettings, paths: Sequence[Path]) -> bool:
    """Tell whether the user named no label field, and the files have texts but no `label`."""
    if not isinstance(reading.label_field, Unnamed) or reading.weight_field:
        return False
    sources = islice(_sources(paths, reading, True), _FILES_TRIED)
    files = [source for source in sources if source.size is not None]
    return _fits(reading, files, False) and not _fits(reading, files, True)


def field_names(
    reading: ReadSettings, paths: Sequence[Path], labelled: bool
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the text and label fields for a model to remember, with names in place of numbers.

    The names are those in the first of the `paths`. Labels are read if `labelled` says so.
    """
    fields, header = (reading.text_fields, reading.label_fields), []
    if reading.header is not False and any(map(str.isdecimal, chain(*fields))):
        source = next(_sources(paths, reading, labelled), None)
        if source and source.size is not None:
            request = Request(reading, labelled, lenient=True, batch_bytes=_BYTES_TRIED)
            if batch := next(read_source(source, request), None):
                header = batch.rows.take(range(min(1, len(batch.texts)))).table().header

    def named(field: str) -> str:
        found = find(field, header) if field.isdecimal() else None
        name = header[found.column] if found else ""
        return name if name.strip() and header.count(name) == 1 else field

    return tuple(map(named, fields[0])), tuple(map(named, fields[1]))


def _start(piped: Source, copies: ExitStack) -> Source:
    """Return a file with the start of standard input, which lasts until `copies` is closed."""
    copy = Path(copies.enter_context(TemporaryDirectory()), "start")
    return Source(copy, piped.format, copy.write_bytes(start_of_standard_input()))


def _sources(paths: Sequence[Path], reading: ReadSettings, labelled: bool) -> Iterator[Source]:
    for path in paths:
        if is_hub_set(path):  # Its files share their columns, and a shard must not fetch them all.
            yield hub_files(path, SILENT)[0].download()
        else:
            yield from find_sources([path], reading, labelled)


def _fits(reading: ReadSettings, files: Sequence[Source], labelled: bool) -> bool:
    """Return whether any of the files can be read by these fields."""
    request = Request(reading, labelled, lenient=True, batch_bytes=_BYTES_TRIED)
    for source in files:
        try:
            with closing(read_source(source, request)) as batches:  # type: ignore[type-var]
                if any(batch.texts for batch in batches):
                    return True
        except InputError:
            continue
    return False
