"""Writes a finished job's counts as JSON."""

import json
from contextlib import closing

from fastcbm.jobs.job import Job
from fastcbm.jobs.tally import Tally
from fastcbm.records.files import atomic_path, is_stream
from fastcbm.records.output import Output, compressor


def write_summary(job: Job, tally: Tally, overwrite: bool) -> None:
    """Write the `tally` to the `job`'s summary, if it has one and that does not say so already."""
    if not (path := job.summary):
        return
    data = compressor(path)(json.dumps(tally.summary(), indent=2).encode() + b"\n")
    if is_stream(path):
        with closing(Output(path)) as output:
            output.append(data)
    elif not (path.is_file() and path.read_bytes() == data):
        with atomic_path(path, overwrite) as partial:
            partial.write_bytes(data)
