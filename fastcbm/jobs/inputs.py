"""Finds the files that a job reads, and its shard of them."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from fastcbm.config import Shard
from fastcbm.jobs.job import Job
from fastcbm.progress import Progress
from fastcbm.records.batch import Records, Source
from fastcbm.records.changes import InputChanged
from fastcbm.records.files import STANDARD_STREAM
from fastcbm.records.hub_sets import HubFile, hub_files, is_hub_set
from fastcbm.records.output import writing
from fastcbm.records.sources import find_sources, shard_of
from fastcbm.records.streams import standard_input
from fastcbm.records.texts import joined
from fastcbm.runtime.fields import with_model_fields
from fastcbm.runtime.model import Model


@dataclass(frozen=True)
class Inputs:
    """A job's input files, as they were when it began.

    Attributes
    ----------
    everything : Sequence[Source]
        All the files, including those of other shards.
    sources : Sequence[Source]
        The files, or parts of files, that this run reads.
    identity : list[str]
        A hash of each file, in order, for a resumed run to compare.
    on_hub : Mapping[int, HubFile]
        The files that have not been downloaded, by their places in `everything`.
    text_fields : Mapping[str, list[int]]
        For a model that reads only some of the job's text fields, their places.
    """

    everything: Sequence[Source]
    sources: Sequence[Source]
    identity: list[str]
    on_hub: Mapping[int, HubFile] = field(default_factory=dict)
    text_fields: Mapping[str, list[int]] = field(default_factory=dict)

    @property
    def first(self) -> Source:
        """The file from which every shard takes its columns."""
        return self.everything[0]

    @property
    def piped(self) -> bool:
        return any(source.size is None for source in self.everything)

    def part(self, sources: Sequence[Source]) -> Self:
        """Return the inputs of a worker that reads only `sources`."""
        return replace(self, everything=[self.first], sources=sources, identity=[], on_hub={})

    def fetched(self, place: int) -> Source:
        """Return the file at this `place` of `everything`, downloaded if it has to be."""
        return _downloaded(self.on_hub[place]) if place in self.on_hub else self.everything[place]

    def texts_for(self, name: str, records: Records) -> Sequence[str]:
        """Return the texts that the model with this `name` reads in some `records`."""
        places = self.text_fields.get(name)
        return joined([records.text_parts[place] for place in places]) if places else records.texts

    def rereadable(self, copies: ExitStack) -> Self:
        """Return the inputs with each pipe copied to a file, which lasts as long as `copies`."""
        if not self.piped:
            return self
        sources = [_copied(one, copies) if one.size is None else one for one in self.everything]
        return replace(self, everything=sources, sources=sources)


def _copied(pipe: Source, copies: ExitStack) -> Source:
    path = Path(copies.enter_context(TemporaryDirectory()), pipe.path.name)
    is_standard = pipe.path == STANDARD_STREAM
    data = standard_input() if is_standard else copies.enter_context(pipe.path.open("rb"))
    with writing(path), path.open("wb") as copy:
        shutil.copyfileobj(data, copy)
    return Source(path, pipe.format, path.stat().st_size, copy_of=pipe.name)


def _downloaded(file: HubFile) -> Source:
    """Download a `file` that other shards know by its size."""
    if (source := file.download()).size != file.size:
        raise InputChanged(f"{file.source.name} changed on the hub. Start all shards again.")
    return source


def find_model_inputs(
    job: Job, models: Mapping[str, Model], progress: Progress
) -> tuple[Job, Inputs]:
    """Return the `job` with the text fields of all its `models`, and the files that it reads."""
    wanted = {
        name: with_model_fields(job.reading, model, job.inputs, progress=progress).text_fields
        for name, model in models.items()
    }
    fields, *others = wanted.values()
    if more := [name for names in others for name in names if name not in fields]:
        fields = (*fields, *dict.fromkeys(more))
    job = replace(job, reading=replace(job.reading, text_fields=fields))
    places = {
        name: list(map(fields.index, names)) for name, names in wanted.items() if names != fields
    }
    return job, replace(find_inputs(job, progress), text_fields=places)


def find_inputs(job: Job, progress: Progress, labelled: bool = False) -> Inputs:
    """Find a job's files and its shard of them. Of a data set, only what it needs is downloaded.

    Parameters
    ----------
    job : Job
        The job, with the paths as the user gave them.
    progress : Progress
        Receives messages for the user.
    labelled : bool
        Whether a folder with a subfolder for each class is read as documents.
    """
    listed: list[Source | HubFile] = []
    for path in job.inputs:
        if is_hub_set(path):
            listed += hub_files(path, progress)
        else:
            listed += find_sources([path], job.reading, labelled, progress)
    everything = [file.source if isinstance(file, HubFile) else file for file in listed]
    on_hub = {index: file for index, file in enumerate(listed) if isinstance(file, HubFile)}
    for index in _needed(everything, job.shard):
        if needed := on_hub.pop(index, None):
            everything[index] = _downloaded(needed) if job.shard else needed.download()
    # A file of the hub is the same file on every machine, whenever it was downloaded.
    identity = [file.checksum if isinstance(file, HubFile) else file.fingerprint for file in listed]
    sources = shard_of(everything, job.shard, job.reading) if job.shard else everything
    return Inputs(everything, sources, identity, on_hub)


def _needed(sources: Sequence[Source], shard: Shard | None) -> list[int]:
    """Return the places of the files that a shard reads, and of the first for its columns."""
    starts = [0, *accumulate(source.length for source in sources)]
    shard = shard or Shard(0, 1)
    low, high = (starts[-1] * index // shard.count for index in (shard.index, shard.index + 1))
    return [
        index
        for index, (start, stop) in enumerate(pairwise(starts))
        if index == 0 or (start < high and low < stop)
    ]
