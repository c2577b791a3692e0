"""Writes scored batches: the records that pass, and those that are rejected."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial, reduce
from itertools import filterfalse
from typing import Any, NamedTuple

import numpy as np

from fastcbm.config import OutputFormat
from fastcbm.errors import InputError
from fastcbm.jobs.engines import Engines
from fastcbm.jobs.inputs import Inputs
from fastcbm.jobs.job import Job
from fastcbm.jobs.predictions import Answers, Predictions
from fastcbm.jobs.tally import ModelTally, Tally
from fastcbm.records.added import take_values
from fastcbm.records.batch import ANY_ENDING, Records, Request, Source, picked
from fastcbm.records.fields import find
from fastcbm.records.formats import named_format
from fastcbm.records.output import checked_writer
from fastcbm.records.packed import Indices
from fastcbm.records.rejects import reject_lines
from fastcbm.records.writer import Added, Data, Writer
from fastcbm.runtime.model import Model


def output_format(job: Job, first: Source) -> OutputFormat:
    """Return the format that the job names, or else the one that suits its `first` input."""
    named = "jsonl" if job.render else job.output_format or named_format(job.output)
    if named == "lines" and job.answers.explain:
        raise InputError("Plain lines cannot hold what `explain=True` finds. Write JSONL or CSV.")
    if named == "lines" and not job.answers.filters:
        if job.output_format:
            raise InputError("Plain lines hold no predictions. Filter with `keep` or `min_score`.")
        return "fasttext"
    return named or usual_format(first)


def usual_format(first: Source) -> OutputFormat:
    """Return CSV or TSV for an input in that format, and JSONL for any other."""
    format = first.format or named_format(first.path)
    return format if format in ("csv", "tsv") else "jsonl"


class Encoded(NamedTuple):
    """A batch's bytes for the output and for the rejects, its counts, and the writer's state."""

    data: Data
    rejects: Data
    tally: Tally
    state: dict[str, Any]


class Sink:
    """Turns the answers of some `models` into the bytes of a `job`'s output and rejects.

    It keeps nothing of a batch, so threads may share it.
    """

    def __init__(self, models: Mapping[str, Model], job: Job, inputs: Inputs) -> None:
        self.format = output_format(job, inputs.first)
        kind = checked_writer(job.output, self.format)
        self._job, self._inputs = job, inputs
        self.predictions: dict[str, Predictions] = {}
        examples: dict[str, Any] = {}
        tallies = {}
        for name, model in models.items():
            settings = job.answers.for_model(name, list(models))
            if not model.labels and any(other.labels for other in models.values()):
                settings = replace(settings, top_k=None, all_scores=False, abstain_below=0)
            try:
                self.predictions[name] = predictions = Predictions(model, settings, kind.flat)
            except InputError as error:
                raise InputError(f"{name}: {error}") if name else error from None
            if shared := examples.keys() & predictions.examples.keys():
                raise InputError(f'Two models would write "{min(shared)}". Rename one of them.')
            examples |= predictions.examples
            threshold = settings.known_threshold
            tallies[name] = ModelTally(threshold=str(threshold) if threshold else None)
        self.writer: Writer = kind(examples, job.raw_cells)
        self.nothing_done = Tally(models=tallies)

    def request(self, batch_bytes: int, threads: int, refresh: bool) -> Request:
        """Return how the inputs are read. With `refresh`, new fields take the place of old ones."""
        job, new = self._job, tuple(self.writer.examples)
        request = Request(job.reading, False, bool(job.rejects), new, batch_bytes)
        texts = [name for name in job.reading.text_fields if not name.isdecimal()]

        def is_text(name: str) -> bool:
            if name.endswith(ANY_ENDING):
                return any(text.strip().casefold().startswith(name[:-1]) for text in texts)
            return any(find(text, [name], nested=True) for text in texts)

        if refresh:
            models, prefix = self.predictions.values(), job.answers.prefix
            stale = {name for one in models for name in one.stale_fields(prefix)}
            request = replace(
                request,
                reserved=tuple(filter(is_text, new)),
                replaced=tuple(filterfalse(is_text, new)),
                stale=tuple(filterfalse(is_text, sorted(stale))),
            )
        could_replace = not any(map(is_text, new))
        return replace(request, could_replace=could_replace, threads=threads, packed=True)

    def answers(self, engines: Engines, records: Records) -> dict[str, Answers]:
        """Score some `records` on each of the `engines`."""
        return {
            name: predictions.answers(engines[name], self._inputs.texts_for(name, records))
            for name, predictions in self.predictions.items()
        }

    def encode(
        self, records: Records, answers: Mapping[str, Answers], state: dict[str, Any]
    ) -> Encoded:
        """Encode the `records` with their `answers`, as a writer in this `state` would."""
        writer = replace(self.writer, state=dict(state))
        records, flawed = replace(records, rejects=list(records.rejects)), len(records.rejects)
        passes = reduce(np.logical_and, (one.passes for one in answers.values()))
        added = {name: values for one in answers.values() for name, values in one.added.items()}
        try:
            header = writer.begin(records.rows)
        except InputError as error:
            raise InputError(f"{records.source.name}: {error}.") from None
        encode, kept = partial(self._encode, writer, records, added), np.flatnonzero(passes)
        refused = partial(reject, records, job=self._job)
        data = encode_what_fits(encode, kept, refused, records.source)
        tally = Tally(
            written=len(kept) - (len(records.rejects) - flawed),
            filtered=len(passes) - len(kept),
            rejected=len(records.rejects),
            models={name: self.predictions[name].tally(answers[name], passes) for name in answers},
        )
        return Encoded(
            header + data if header else data, reject_lines(records), tally, writer.state
        )

    def _encode(self, writer: Writer, records: Records, added: Added, places: Indices) -> Data:
        if len(places) == len(records.numbers) and not self._job.render:
            return writer.encode(records.rows, added)
        chosen = {name: take_values(values, places) for name, values in added.items()}
        if self._job.render:
            lists: Added = {name: list(values) for name, values in chosen.items()}
            return self._job.render(picked(records.texts, places), lists)
        return writer.encode(records.rows.take(places), chosen)


def encode_what_fits[Places: (list[int], Indices)](
    encode: Callable[[Places], Data],
    places: Places,
    refused: Callable[[int, str], None],
    source: Source,
) -> Data:
    """Encode a batch, halving it as needed to find the rows that the format cannot hold.

    Parameters
    ----------
    encode : Callable[[Places], bytes]
        Encodes the rows at some places, or raises InputError.
    places : list[int] | NDArray[np.int64]
        The rows to encode, in order.
    refused : Callable[[int, str], None]
        Receives the place of each row that does not fit, and the reason.
    source : Source
        The batch's file, for an error that is no row's fault.
    """
    try:
        return encode(places)
    except InputError as error:
        reason = str(error)
    if not len(places):
        raise InputError(f"{source.name}: {reason}.")
    if len(places) == 1:
        refused(int(places[0]), reason)
        return b""
    halves = places[: len(places) // 2], places[len(places) // 2 :]
    return b"".join([encode_what_fits(encode, half, refused, source) for half in halves])


def reject(records: Records, place: int, reason: str, job: Job) -> None:
    """Add a record to its batch's rejects, or raise if the job has no file for those."""
    rejected = records.rejected(place, reason)
    if not job.rejects:
        raise records.error(rejected)
    records.rejects.append(rejected)
