"""Writes the output of a job that cannot be resumed: all of it, or nothing."""

from collections.abc import Callable, Iterable
from contextlib import closing

from fastcbm.errors import InputError
from fastcbm.jobs.job import Job
from fastcbm.records.files import check_writable, is_stream, locked, publish
from fastcbm.records.output import Output, beside
from fastcbm.records.rejects import RejectLog, reject_log
from fastcbm.records.writer import Writer


def write_whole(
    job: Job, work: Callable[[RejectLog | None], tuple[Writer, Iterable[bytes]]], overwrite: bool
) -> int:
    """Write a job's output and rejects, and return the number of rejects.

    Parameters
    ----------
    job : Job
        The job, whose paths have been checked.
    work : Callable[[RejectLog | None], tuple[Writer, Iterable[bytes]]]
        Takes the log for bad records, and gives a writer and the bytes that it encodes.
    overwrite : bool
        Whether an existing output or rejects file may be replaced.
    """
    with locked(job.output):
        if not is_stream(job.output):
            for path in job.output, beside(job.output, ".partial"):
                check_writable(path, overwrite)
        with closing(Output(job.output)) as output:
            whole = None
            try:
                # The rejects take their name first, so an output never stands without them.
                with reject_log(job.rejects, overwrite, job.inputs) as log:
                    writer, pieces = work(log)
                    for piece in pieces:
                        output.write(piece)
                    whole = output.finish(writer)
                if whole:
                    publish(whole, job.output.resolve(), overwrite)
                output.discard()
            except BaseException as error:
                if not (whole and isinstance(error, InputError)):  # That error names the result.
                    output.discard()
                    if whole:
                        whole.unlink(missing_ok=True)
                raise
    return log.count if log else 0
