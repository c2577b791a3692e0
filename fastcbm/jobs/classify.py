"""Labels every record of some files, in order and in constant memory, and can be resumed."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from fastcbm.errors import InputError
from fastcbm.jobs.batching import batch_bytes
from fastcbm.jobs.engines import by_name, in_precisions, models_of
from fastcbm.jobs.inputs import Inputs, find_model_inputs
from fastcbm.jobs.job import Job
from fastcbm.jobs.journal import Checkpoint, Journal
from fastcbm.jobs.run import Run
from fastcbm.jobs.sink import Sink
from fastcbm.jobs.start import AFRESH, check_paths, find_checkpoint
from fastcbm.jobs.summary import write_summary
from fastcbm.jobs.tally import Tally
from fastcbm.jobs.top import find_thresholds
from fastcbm.progress import SILENT, Progress
from fastcbm.records.files import is_stream, locked, publish
from fastcbm.records.output import beside
from fastcbm.records.sources import UNSPLIT
from fastcbm.runtime.engine import Engine


def classify_files(
    engine: Engine | Mapping[str, Engine],
    job: Job,
    progress: Progress = SILENT,
    *,
    resume: bool = False,
    overwrite: bool = False,
) -> Tally:
    """Classify every record of a job's inputs, and return the counts.

    Parameters
    ----------
    engine : Engine | Mapping[str, Engine]
        The model, ready to score. Several go by names, which start the names of their fields.
    job : Job
        The files to read and to write, and the fields to add.
    progress : Progress
        Receives notes, and the number of records that are done.
    resume : bool
        Whether to continue an unfinished run of the same job, if there is one.
    overwrite : bool
        Whether existing files, an unfinished run and the records' old predictions may be replaced.
    """
    engines = by_name(engine)
    models, running = models_of(engines), {name: one.settings for name, one in engines.items()}
    job, inputs = find_model_inputs(job, models, progress)
    check_paths(job, inputs, resume, overwrite)
    if not inputs.sources:
        progress.note(f"This shard has no records. {UNSPLIT}")
    resumable = not (is_stream(job.output) or inputs.piped)
    identity = job.identity(models, running, inputs.identity) if resumable else {}
    return classify_inputs(
        engines, job, inputs, identity, progress, resume=resume, overwrite=overwrite
    )


def classify_inputs(
    engine: Engine | Mapping[str, Engine],
    job: Job,
    inputs: Inputs,
    identity: dict[str, str],
    progress: Progress,
    *,
    resume: bool,
    overwrite: bool = False,
    wait: bool = False,
) -> Tally:
    """Run a job whose paths have been checked.

    Without an `identity`, no progress is kept. With `wait`, another run on the same output is
    waited for instead of being an error. The other parameters are those of `classify_files`.
    """
    engines = by_name(engine)
    sink = Sink(models_of(engines), job, inputs)
    precisions = [one.precision for one in engines.values()]
    any_precision = all(one.settings.precision == "auto" for one in engines.values())
    size = batch_bytes(engines, job, inputs, sink.format)
    checkpoint = Checkpoint(identity, precisions, size, overwrite)
    with ExitStack() as files:
        for path in job.outputs:
            files.enter_context(locked(path, wait))
        journal = None if is_stream(job.output) else Journal(job.output)
        earlier = journal and find_checkpoint(
            journal, job, checkpoint, any_precision, resume, overwrite
        )
        if earlier:
            checkpoint = replace(earlier, overwrite=overwrite or earlier.overwrite)
            progress.resumed(checkpoint.tally.read, checkpoint.done, checkpoint.precisions[0])
        if checkpoint.renames is None:
            engines = in_precisions(engines, checkpoint.precisions)
            if job.answers.keep_top:
                inputs = inputs.rereadable(files)
                found = checkpoint.tally.thresholds or find_thresholds(
                    engines, job, inputs, progress, checkpoint.overwrite
                )
                job = replace(job, answers=job.answers.with_thresholds(found))
                sink = Sink(models_of(engines), job, inputs)
            checkpoint = replace(checkpoint, tally=sink.nothing_done + checkpoint.tally)
            run = Run(job, sink, journal if identity else None, checkpoint, files)
            checkpoint = run.complete(engines, inputs, progress)
        _publish(job, journal, checkpoint)
        write_summary(job, checkpoint.tally, checkpoint.overwrite)
    return checkpoint.tally


def _publish(job: Job, journal: Journal | None, checkpoint: Checkpoint) -> None:
    """Rename the finished files, the output last. Resuming completes an interrupted rename."""
    for whole, path in (map(Path, pair) for pair in checkpoint.renames or []):
        if whole.exists():
            publish(whole, path, checkpoint.overwrite)
    if journal:
        if job.output.stat().st_size != checkpoint.output_bytes:
            raise InputError(f"The finished {job.output} was removed or changed. {AFRESH}")
        beside(job.output, ".partial").unlink(missing_ok=True)
        if journal.path.exists():
            journal.leave_receipt(replace(checkpoint, renames=[]))
