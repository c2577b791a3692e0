"""Sizes a job's batches, so that the Python around each one is a small share of its time."""

from fastcbm.config import OutputFormat
from fastcbm.jobs.engines import Engines, most_threads
from fastcbm.jobs.inputs import Inputs
from fastcbm.jobs.job import Job
from fastcbm.records.formats import BY_EXTENSION, extension_of

NGRAM_BATCH_BYTES, CASCADE_BATCH_BYTES = 4 << 20, 1 << 19
# Each thread holds some 15 MB of the largest batches, and one writer keeps few more threads busy.
_MOST_THREADS, _MOST_PARQUET_THREADS, _MOST_WAITING = 24, 12, 4
_BYTES_TIMES_OUTPUTS = 1 << 24  # A text may be a few bytes, and still has a score for every class.
# From these formats to those, no record becomes a Python object. Many a .json holds JSON Lines.
_AS_BYTES = ({"jsonl", "json", None}, {"jsonl", "json"}), ({"parquet"}, {"parquet"})


def batch_bytes(engines: Engines, job: Job, inputs: Inputs, format: OutputFormat) -> int:
    """Return how much of the `inputs` goes into a batch, for an output in this `format`.

    It does not depend on the number of threads, since a compressed output shows where batches end.
    """
    read = {one.format or BY_EXTENSION.get(extension_of(one.path)) for one in inputs.sources}
    as_bytes = any(read <= sources and format in targets for sources, targets in _AS_BYTES)
    sizes = []
    for engine in engines.values():
        size = 0
        if as_bytes and not (inputs.piped or job.answers.explain):
            if not engine.model.is_dense or (engine.stages and engine.settings.network_share == 0):
                size = NGRAM_BATCH_BYTES
            elif engine.stages:
                size = CASCADE_BATCH_BYTES
        bounded = min(size, _BYTES_TIMES_OUTPUTS // len(engine.model.priors))
        sizes.append(max(engine.batch_bytes, bounded))
    return min(sizes)


def threads_for(engines: Engines, batch_bytes: int, format: OutputFormat) -> tuple[int, int]:
    """Return how many threads take batches of `batch_bytes`, and how many more batches may wait."""
    threads = most_threads(engines)
    if batch_bytes <= max(CASCADE_BATCH_BYTES, *(one.batch_bytes for one in engines.values())):
        return threads, threads
    threads = min(threads, _MOST_PARQUET_THREADS if format == "parquet" else _MOST_THREADS)
    return threads, min(threads, _MOST_WAITING)
