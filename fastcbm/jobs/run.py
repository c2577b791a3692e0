"""The loop of a job, which reads, scores and writes, and saves its progress now and then.

One thread cuts the input into batches, and one appends to the output. Any thread does the rest.
"""

import os
import stat
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from fastcbm.errors import FastcbmError, InputError
from fastcbm.jobs.batching import threads_for
from fastcbm.jobs.engines import Engines, most_threads
from fastcbm.jobs.inputs import Inputs
from fastcbm.jobs.job import Job
from fastcbm.jobs.journal import Checkpoint, Journal
from fastcbm.jobs.predictions import Answers
from fastcbm.jobs.sink import Encoded, Sink
from fastcbm.progress import Progress
from fastcbm.records.batch import BadRecord, Pending, Position, Records
from fastcbm.records.changes import InputChanged
from fastcbm.records.files import is_stream
from fastcbm.records.output import Output
from fastcbm.records.reader import read_pending, read_source
from fastcbm.records.writer import Writer
from fastcbm.runtime.engine import stream

COMMIT_SECONDS = 0.5
# A run that fails sooner than this on its input leaves nothing behind to resume or to clear away.
WORTH_KEEPING_SECONDS = 10


class _Scored(NamedTuple):
    """A batch of the `source` at some place, perhaps `encoded` by a writer in some `state`."""

    source: int
    records: Records
    answers: dict[str, Answers]
    state: dict[str, Any] | None
    encoded: Encoded | None


class Run:
    """One run of a job, from `checkpoint` on. Without a `journal`, it cannot be resumed."""

    def __init__(
        self,
        job: Job,
        sink: Sink,
        journal: Journal | None,
        checkpoint: Checkpoint,
        files: ExitStack,
    ) -> None:
        self._job, self._sink, self._journal, self._checkpoint = job, sink, journal, checkpoint
        self._outputs = [files.enter_context(closing(Output(job.output, checkpoint.output_bytes)))]
        if job.rejects:
            rejects = _rejects_output(job.rejects, job.output, checkpoint.rejects_bytes)
            self._outputs.append(files.enter_context(closing(rejects)))
        # A writer's state seldom changes after its first batch. While it does not, it is here.
        self._steady_state: dict[str, Any] | None = None
        self._committer = files.enter_context(ThreadPoolExecutor(1, "commit"))
        self._committing: Future[None] | None = None

    def complete(self, engines: Engines, inputs: Inputs, progress: Progress) -> Checkpoint:
        """Write the rest of the output. After a failure, keep what is worth resuming."""
        began, is_new = time.monotonic(), self._checkpoint.position is None
        try:
            return self._finish(self._stream(engines, inputs, progress), most_threads(engines))
        except BaseException as error:
            brief = is_new and time.monotonic() - began < WORTH_KEEPING_SECONDS
            resumable = self._journal and self._checkpoint.position is not None
            if not resumable or (brief and isinstance(error, InputError)):
                self._discard()
                raise
            with suppress(OSError):  # On a full disk the last commit stands.
                self._committer.shutdown()
                self._await_commit()
                self._commit(self._checkpoint)
            if isinstance(error, InputChanged):
                raise InputError(f"{error} Add `overwrite=True` to drop what was done.") from None
            kept = f"{self._checkpoint.tally.read:,} records are done. To go on, add `resume=True`"
            if isinstance(error, BadRecord):
                raise InputError(f"{error} {kept} and a file for `rejects`.") from None
            if isinstance(error, OSError):
                raise FastcbmError(f"{error}. To go on, add `resume=True`.") from None
            if isinstance(error, KeyboardInterrupt | SystemExit):
                progress.note(f"Stopped. {kept} to the same command.")
            raise

    def _stream(self, engines: Engines, inputs: Inputs, progress: Progress) -> Writer:
        """Write the remaining batches, and return the writer as they leave it."""
        job, start, sources = self._job, self._checkpoint, inputs.sources
        threads, waiting = threads_for(engines, start.batch_bytes, self._sink.format)
        request = self._sink.request(start.batch_bytes, threads, start.overwrite)
        sizes = [source.length for source in sources]
        before = [0, *accumulate(sizes)]
        measurable = before[-1] and all(source.size is not None for source in sources)

        def batches() -> Iterator[tuple[int, Pending]]:
            position = Position(*start.position) if start.position else None
            for index in range(start.source, len(sources)):
                for pending in read_pending(sources[index], request, position):
                    yield index, pending
                position = None

        state = start.writer
        if start.position is None and inputs.first not in sources[:1]:
            # Every shard takes its columns from where one run would.
            writer = replace(self._sink.writer, state=(state := {}))
            for records in islice(read_source(inputs.first, replace(request, lenient=True)), 1):
                self._outputs[0].write(writer.begin(records.rows))
        committed, has_refreshed = time.monotonic(), False
        with closing(stream(engines, self._score, batches(), threads, waiting)) as scored:
            for index, records, answers, assumed, encoded in scored:
                if not encoded or assumed != state:
                    encoded = self._encode(records, answers, state)
                is_steady = encoded.state == state and not job.render
                self._steady_state, state = state if is_steady else None, encoded.state
                for output, piece in zip(self._outputs, encoded[:2], strict=False):
                    output.append(piece)
                read = records.done * sizes[index]
                # One assignment, so that an interrupt finds it whole.
                self._checkpoint = replace(
                    self._checkpoint,
                    source=index,
                    position=records.end,
                    done=(before[index] + read) / before[-1] if measurable else None,
                    tally=self._checkpoint.tally + encoded.tally,
                    output_bytes=self._outputs[0].size,
                    rejects_bytes=self._outputs[1].size if job.rejects else 0,
                    rejects_name=job.rejects.name if job.rejects else "",
                    writer=state,
                )
                if self._outputs[0].partial and time.monotonic() - committed >= COMMIT_SECONDS:
                    self._start_commit()
                    committed = time.monotonic()
                if records.is_refreshed and not has_refreshed:
                    has_refreshed = True
                    progress.note(f"Replacing the old predictions in {records.source.name}.")
                progress.advanced(self._checkpoint.tally.read, self._checkpoint.done)
        return replace(self._sink.writer, state=state)

    def _score(self, engines: Engines, item: tuple[int, Pending]) -> _Scored:
        """Do in any thread all that can be done before the earlier batches are written."""
        records, encoded = item[1](), None
        answers = self._sink.answers(engines, records)
        if not self._job.render:  # Many batches may wait for their turn, and need no texts then.
            records = replace(records, values=[], text_parts=(), texts=())
        if (state := self._steady_state) is not None:
            with suppress(InputError):  # It is raised in its turn, if the state was the right one.
                encoded = self._encode(records, answers, state)
        return _Scored(item[0], records, answers, state, encoded)

    def _encode(
        self, records: Records, answers: dict[str, Answers], state: dict[str, Any]
    ) -> Encoded:
        """Encode a batch for a writer in this `state`, and compress it."""
        encoded = self._sink.encode(records, answers, state)
        data = self._outputs[0].compressed(encoded.data)
        return encoded._replace(data=data, rejects=self._outputs[-1].compressed(encoded.rejects))

    def _start_commit(self) -> None:
        """Save the progress in another thread, which waits for the disk while the run goes on."""
        if not self._committing or self._committing.done():
            self._await_commit()
            self._committing = self._committer.submit(self._commit, self._checkpoint)

    def _await_commit(self) -> None:
        """Raise if the last commit failed, since the disk reports a lost write only once."""
        if self._committing:
            self._committing.result()

    def _commit(self, checkpoint: Checkpoint) -> None:
        for output in self._outputs:
            output.sync()
        if self._journal:
            self._journal.write(checkpoint)
        if not self._sink.writer.spooled:  # A draft is read again.
            self._outputs[0].uncache()

    def _finish(self, writer: Writer, threads: int) -> Checkpoint:
        self._await_commit()
        main, *others = self._outputs
        wholes = [(output.finish(), self._job.rejects) for output in others]
        wholes.append((whole := main.finish(writer, threads), main.path))
        renames = [(str(file), str(path.resolve())) for file, path in wholes if file and path]
        size = whole.stat().st_size if whole else 0
        finished = replace(self._checkpoint, renames=renames, writer={}, output_bytes=size, done=1)
        if self._journal:
            self._journal.write(finished)
        self._checkpoint = finished
        return finished

    def _discard(self) -> None:
        self._committer.shutdown()
        if self._journal:
            self._journal.remove()
        for output in self._outputs:
            output.discard()


def _rejects_output(path: Path, output: Path, kept_bytes: int) -> Output:
    """Open a draft of the rejects that is named for its output, so that no other job resets it."""
    if is_stream(path):
        return Output(path)
    real = path.resolve()
    tag = xxhash.xxh32_hexdigest(os.fsencode(os.path.relpath(output.resolve(), real.parent)))
    draft = Output(real.with_name(f"{real.stem}.{tag}{path.suffix}"), kept_bytes)
    if draft.partial and real.exists():  # What replaces a private file is private from the start.
        draft.partial.chmod(real.stat().st_mode | stat.S_IRUSR | stat.S_IWUSR)
    return draft
