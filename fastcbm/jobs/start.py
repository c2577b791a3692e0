"""Decides whether a job may start, and finds where an earlier run of it left off."""

from pathlib import Path

from fastcbm.config import Precision
from fastcbm.errors import InputError
from fastcbm.jobs.inputs import Inputs
from fastcbm.jobs.job import Job
from fastcbm.jobs.journal import Checkpoint, Journal
from fastcbm.records.files import check_apart, check_writable, is_stream, unfinished_run
from fastcbm.records.output import beside

AFRESH = "To start afresh, give `overwrite=True` in place of `resume=True`."


def check_paths(job: Job, inputs: Inputs, resume: bool, overwrite: bool) -> None:
    """Raise if the job could not write its files, or would damage an input or another file."""
    read = [source.path for source in inputs.everything]
    check_apart(*job.outputs)
    for path in job.outputs:
        check_writable(path, overwrite or resume, read)
        if is_stream(path):
            continue
        for ending in (".partial", ".whole.partial", ".progress"):
            check_writable(beside(path, ending), True, read, streams=False)
        check_outside_inputs(job, path)
    if resume and (is_stream(job.output) or inputs.piped):
        raise InputError("`resume=True` needs files to read and a file as `output`, not pipes.")


def check_outside_inputs(job: Job, path: Path) -> None:
    """Raise if `path` is in a folder that the `job` reads."""
    for folder in job.inputs:
        if folder.is_dir() and folder.resolve() in path.resolve().parents:
            raise InputError(f"{path} is inside the input folder {folder}. Write it elsewhere.")


def find_checkpoint(
    journal: Journal,
    job: Job,
    fresh: Checkpoint,
    any_precision: bool,
    resume: bool,
    overwrite: bool,
) -> Checkpoint | None:
    """Return the earlier run to continue, or None to start anew. Raise if neither is safe.

    With `any_precision`, that run's precisions need not be those of the `fresh` one.
    """
    if not resume:
        if journal.path.exists() and not overwrite:
            raise unfinished_run(journal.path)
        for path in job.outputs:
            check_writable(path, overwrite)  # Another run may have finished since the first check.
        journal.remove()
        return None

    earlier = journal.read()
    has_output = job.output.exists() or beside(job.output, ".partial").exists()
    if earlier and earlier.renames and not has_output:
        earlier = None
    if earlier:
        if change := _change(earlier, fresh, job, any_precision):
            raise InputError(f"Cannot resume {job.output}: {change}. {AFRESH}")
    elif job.output.exists():
        earlier = journal.receipt()
        change = (
            _change(earlier, fresh, job, any_precision) if earlier else "it is not from this job"
        )
        if not change:
            return earlier
        if not overwrite:
            raise InputError(
                f"{job.output} exists, and {change}. Replace it with `overwrite=True`."
            )
        earlier = None
    if not (earlier and earlier.renames):
        for path in job.outputs:
            check_writable(path, overwrite or bool(earlier and earlier.overwrite))
    return earlier


def _change(earlier: Checkpoint, fresh: Checkpoint, job: Job, any_precision: bool) -> str | None:
    if earlier.tally.rejected and earlier.rejects_name != (job.rejects and job.rejects.name):
        return f"its rejects went to {earlier.rejects_name}"
    wanted = None if any_precision else fresh.precisions
    return changes(earlier.identity, fresh.identity, earlier.precisions, wanted)


def changes(
    before: dict[str, str],
    now: dict[str, str],
    used: list[Precision],
    wanted: list[Precision] | None,
) -> str | None:
    """Say what differs between two runs' identities and precisions, or return None."""
    changed = [name for name, value in now.items() if before.get(name) != value]
    changed += [] if wanted in (None, used) else ["precision"]
    return f"the {' and the '.join(changed)} changed" if changed else None
