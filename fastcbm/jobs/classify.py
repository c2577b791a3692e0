"""Labels every record of some files, in order and in constant memory, and can be resumed."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from itertools import accumulate, islice
from pathlib import Path

from fastcbm.errors import FastcbmError, InputError
from fastcbm.jobs.job import Job, Tally, Watcher
from fastcbm.jobs.journal import Journal, Progress
from fastcbm.jobs.sink import Sink
from fastcbm.jobs.start import check_paths, find_progress
from fastcbm.records.batch import BadRecord, Position, Records, Request, Source
from fastcbm.records.files import is_stream
from fastcbm.records.output import Output, beside
from fastcbm.records.reader import read_source
from fastcbm.records.sources import UNSPLIT, find_sources, shard_of
from fastcbm.runtime.engine import Engine
from fastcbm.runtime.scores import Scores

COMMIT_SECONDS = 0.5
# A run that fails sooner than this on its input leaves nothing behind to resume or to clear away.
WORTH_KEEPING_SECONDS = 10


def classify_files(
    engine: Engine,
    job: Job,
    watcher: Watcher | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
) -> Tally:
    watcher = watcher or Watcher()
    sources = find_sources(job.inputs, job.reading, note=watcher.note)
    check_paths(job, sources, resume, overwrite)
    own = shard_of(sources, job.shard, job.reading) if job.shard else sources
    if own[0].stop == 0:
        watcher.note(f"This shard has no records. {UNSPLIT}")
    resumable = not is_stream(job.output) and all(source.size is not None for source in sources)
    identity = job.identity(engine.model, engine.settings, sources) if resumable else {}
    return classify_sources(engine, job, sources[0], own, identity, watcher, resume, overwrite)


def classify_sources(
    engine: Engine,
    job: Job,
    first: Source,
    sources: Sequence[Source],
    identity: dict[str, str],
    watcher: Watcher,
    resume: bool,
    overwrite: bool,
    wait: bool = False,
) -> Tally:
    """`sources` are a shard of those that begin with `first`.

    Without an `identity` no progress is kept. `wait` outwaits another run on this output.
    """
    sink = Sink(engine.model, job, first)
    progress = Progress(identity, engine.precision, engine.batch_bytes, overwrite)
    with ExitStack() as files:
        journal = None if is_stream(job.output) else Journal(job.output)
        if journal:
            files.enter_context(journal.locked(wait))
            if earlier := find_progress(journal, job, progress, engine.settings, resume, overwrite):
                progress = replace(earlier, overwrite=overwrite or earlier.overwrite)
                watcher.resumed(progress.tally, progress.done, progress.precision)
        if progress.renames is None:
            if progress.precision != engine.precision:
                engine = Engine(
                    engine.model, replace(engine.settings, precision=progress.precision)
                )
            run = _Run(job, sink, journal if identity else None, progress, files)
            progress = run.complete(engine, sources, watcher)
        _publish(job, journal, progress)
    return progress.tally


class _Run:
    def __init__(
        self, job: Job, sink: Sink, journal: Journal | None, progress: Progress, files: ExitStack
    ) -> None:
        self._job, self._sink, self._journal, self._progress = job, sink, journal, progress
        sink.writer.state = dict(progress.writer)
        self._outputs = [files.enter_context(closing(Output(job.output, progress.output_bytes)))]
        if job.rejects:
            self._outputs.append(
                files.enter_context(closing(Output(job.rejects, progress.rejects_bytes)))
            )

    def complete(self, engine: Engine, sources: Sequence[Source], watcher: Watcher) -> Progress:
        began, is_new = time.monotonic(), self._progress.position is None
        try:
            self._stream(engine, sources, watcher)
            return self._finish()
        except BaseException as error:
            brief = is_new and time.monotonic() - began < WORTH_KEEPING_SECONDS
            if (
                not self._journal
                or self._progress.position is None
                or (brief and isinstance(error, InputError))
            ):
                self._discard()
                raise
            with suppress(OSError):  # On a full disk the last commit stands.
                self._commit()
            kept = f"{self._progress.tally.read:,} records are done. To go on, add --resume"
            if isinstance(error, BadRecord):
                raise InputError(f"{error} {kept} and --rejects FILE.") from None
            if isinstance(error, OSError):
                raise FastcbmError(f"{error}. To go on, add --resume.") from None
            if isinstance(error, KeyboardInterrupt | SystemExit):
                watcher.note(f"Stopped. {kept} to the same command.")
            raise

    def _stream(self, engine: Engine, sources: Sequence[Source], watcher: Watcher) -> None:
        job, start = self._job, self._progress
        reserved = tuple(self._sink.writer.examples)
        request = Request(job.reading, False, bool(job.rejects), reserved, start.batch_bytes)
        sizes = [source.length for source in sources]
        before = [0, *accumulate(sizes)]
        measurable = before[-1] and all(source.size is not None for source in sources)

        def batches() -> Iterator[tuple[int, Records]]:
            position = Position(*start.position) if start.position else None
            for index in range(start.source, len(sources)):
                for records in read_source(sources[index], request, position):
                    yield index, records
                position = None

        def score(engine: Engine, item: tuple[int, Records]) -> tuple[int, Records, Scores]:
            return *item, engine.score(item[1].texts)

        if start.position is None and sources[0] != self._sink.first:
            # Every shard takes its columns from where one run would.
            for records in islice(read_source(self._sink.first, replace(request, lenient=True)), 1):
                self._outputs[0].write(self._sink.writer.begin(records.rows))
        committed = time.monotonic()
        with closing(engine.stream(score, batches())) as scored:
            for index, records, scores in scored:
                *pieces, tally = self._sink.encode(records, scores)
                for output, piece in zip(self._outputs, pieces, strict=False):
                    output.write(piece)
                # One assignment, so that an interrupt finds it whole.
                self._progress = replace(
                    self._progress,
                    source=index,
                    position=records.end,
                    done=(before[index] + records.done * sizes[index]) / before[-1]
                    if measurable
                    else None,
                    tally=self._progress.tally + tally,
                    output_bytes=self._outputs[0].size,
                    rejects_bytes=self._outputs[1].size if job.rejects else 0,
                    rejects_name=job.rejects.name if job.rejects else "",
                    writer=dict(self._sink.writer.state),
                )
                if self._journal and time.monotonic() - committed >= COMMIT_SECONDS:
                    self._commit()
                    committed = time.monotonic()
                watcher.advanced(self._progress.tally, self._progress.done)

    def _commit(self) -> None:
        for output in self._outputs:
            output.sync()
        if self._journal:
            self._journal.write(self._progress)

    def _finish(self) -> Progress:
        main, *others = self._outputs
        wholes = [(output.finish(), output.path) for output in others]
        wholes.append((whole := main.finish(self._sink.writer), main.path))
        renames = [(str(file), str(path.resolve())) for file, path in wholes if file]
        size = whole.stat().st_size if whole else 0
        finished = replace(self._progress, renames=renames, writer={}, output_bytes=size, done=1)
        if self._journal:
            self._journal.write(finished)
        self._progress = finished
        return finished

    def _discard(self) -> None:
        if self._journal:
            self._journal.remove()
        for output in self._outputs:
            if output.partial:
                output.partial.unlink(missing_ok=True)


def _publish(job: Job, journal: Journal | None, progress: Progress) -> None:
    """The output takes its name last. A run that was killed in here does the rest when resumed."""
    for whole, path in (map(Path, pair) for pair in progress.renames or []):
        if not whole.exists():
            continue
        if path.exists():
            if not progress.overwrite:
                raise InputError(
                    f"{path} appeared during the run and was kept. The result is in {whole}."
                )
            whole.chmod(path.stat().st_mode)
        whole.replace(path)
    if journal:
        beside(job.output, ".partial").unlink(missing_ok=True)
        if journal.path.exists():
            journal.leave_receipt(replace(progress, renames=[]))
