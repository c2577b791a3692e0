"""Finds the threshold that keeps the best share of all records, before any of them is written.

It comes from a sample of the whole input, so shards, Ray and resumed runs need not talk to agree.
"""

import math
from collections.abc import Mapping
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from fastcbm.config.answers import Threshold
from fastcbm.jobs.engines import Engines, models_of, most_threads
from fastcbm.jobs.inputs import Inputs
from fastcbm.jobs.job import Job
from fastcbm.jobs.sampling import Sample
from fastcbm.jobs.sink import Sink
from fastcbm.progress import Progress
from fastcbm.records import BATCH_BYTES
from fastcbm.records.batch import Pending
from fastcbm.runtime.cut import Cut, tie_breakers
from fastcbm.runtime.engine import stream

# With so many of a sample over the threshold, the share that is kept is off by 1.5% of itself.
SAMPLED_ABOVE, FEWEST_SAMPLED, MOST_SAMPLED = 4000, 20_000, 1_000_000
SAMPLE_BYTES = 128 << 20  # A share of under 10% gets up to ten times as many.
_TOLERATED_TIES = 0.005  # A sample is not precise enough for parting fewer.

_Columns = NDArray[np.float64]
"""The rows are the records' scores, their tie breakers and their weights."""


def find_thresholds(
    engines: Engines, job: Job, inputs: Inputs, progress: Progress, refresh: bool
) -> dict[str, str]:
    """Return the `threshold` that each `keep_top` of a `job` stands for, by its model's name.

    `refresh` says whether the records may have old predictions.
    """
    settings = {name: job.answers.for_model(name, list(engines)) for name in engines}
    shares = {name: share for name, one in settings.items() if (share := one.top_share)}
    smallest, ranking = min(shares.values()), {name: engines[name] for name in shares}
    records = int(min(max(SAMPLED_ABOVE / smallest, FEWEST_SAMPLED), MOST_SAMPLED))
    most_bytes = int(SAMPLE_BYTES * min(max(0.1 / smallest, 1), 10))
    sink = Sink(models_of(engines), job, inputs)
    # A fault that would stop the run at its first record should not wait for the sample.
    request = sink.request(BATCH_BYTES, 1, refresh)
    sample = Sample(inputs, request, records, most_bytes)
    cuts = {name: cut for name in shares if (cut := sink.predictions[name].cut)}
    # A cascade has to know about where the cut is, and its first stage alone can tell.
    errors = {
        name: intervals
        for name, engine in ranking.items()
        if (intervals := engine.stages and engine.stages[0].intervals)
    }
    if quick := {name: ranking[name].at_share(0) for name in errors}:
        for name, columns in _scored(quick, cuts, sample, inputs, progress).items():
            rough = threshold_for(shares[name], columns, 0).score
            cuts[name] = cuts[name].for_ranking(ranking[name].model, rough, errors[name])
    scored = _scored(ranking, cuts, sample, inputs, progress)
    found = {}
    for name, share in shares.items():
        tolerance = 0 if sample.is_everything else _TOLERATED_TIES
        found[name] = str(threshold_for(share, scored[name], tolerance))
        count = f"{scored[name].shape[1]:,} records"
        basis = f"all {count}" if sample.is_everything else f"a sample of {count}"
        value = f"{name}:{found[name]}" if name else found[name]
        progress.note(f"By {basis}, the top {100 * share:g}% start at `threshold={value!r}`.")
    return found


def _scored(
    engines: Engines,
    cuts: Mapping[str, Cut],
    sample: Sample,
    inputs: Inputs,
    progress: Progress,
) -> dict[str, _Columns]:
    """Score the `sample` on each of the `engines`, by its one of the `cuts`."""

    def score(engines: Engines, item: tuple[Pending, float, float]) -> tuple[list[_Columns], float]:
        pending, weight, done = item
        records, columns = pending(), []
        for name, engine in engines.items():
            texts, cut = inputs.texts_for(name, records), cuts[name]
            scores = cut.scores_of(engine.score(texts, cut))
            breakers = tie_breakers(engine.model, texts)
            columns.append(np.array([scores, breakers, np.full(len(texts), weight)]))
        return columns, done

    parts = [[np.zeros((3, 0))] * len(engines)]
    with closing(stream(engines, score, sample.batches(), most_threads(engines))) as scored:
        for columns, done in scored:
            if columns[0].size:
                parts.append(columns)
            progress.stage("Finding the threshold", round(100 * done), 100)
    return dict(zip(engines, map(np.hstack, zip(*parts, strict=True)), strict=True))


def threshold_for(share: float, sample: _Columns, tolerance: float) -> Threshold:
    """Return the threshold that keeps this `share` of a `sample`, and at least one record.

    Records with equal scores are parted by their tie breakers, unless keeping them all would
    add no more than the share `tolerance` to what is kept.
    """
    scores, breakers, weights = sample[:, np.lexsort((sample[1], -sample[0]))]
    wanted = share * weights.sum()
    kept = max(1, int(np.count_nonzero(weights.cumsum() - weights / 2 <= wanted)))
    if kept >= np.count_nonzero(scores > -np.inf):
        return Threshold(-math.inf)
    score, last = float(scores[kept - 1]), float(breakers[kept - 1])
    beyond = np.flatnonzero((scores == score) & (breakers > last))
    if weights[beyond].sum() <= tolerance * wanted:
        return Threshold(score)
    # The shortest decimal between the last text that is kept and the next one.
    shares = ((math.floor(last * 10**digits) + 1) / 10**digits for digits in range(1, 13))
    return Threshold(score, next(one for one in shares if last < one <= breakers[beyond[0]]))
