"""Draws a sample of a job's whole input, which is the same for every shard and every run.

It has three stages: files in proportion to their size, stretches of those that can be split, and
records. Each record comes with the number of records that it stands for (Horvitz and Thompson).
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastcbm.jobs.inputs import Inputs
from fastcbm.records.batch import Pending, Records, Request, Source
from fastcbm.records.reader import read_pending, read_source
from fastcbm.records.sources import natural_pieces

FEWEST_STRETCHES, MOST_STRETCHES, _COUNTED_STRETCHES = 32, 1024, 16
_GOLDEN = (math.sqrt(5) - 1) / 2  # Its multiples spread evenly, and keep step with no period.


class Stretch(NamedTuple):
    """A stretch is a file or a piece of one, which stands for `weight` times its records."""

    source: Source
    weight: float


class Sample:
    """About `records` records of all the `inputs`, read as the `request` says.

    Of an input of over `most_bytes`, about so many are read, unless its files cannot be split.
    """

    def __init__(self, inputs: Inputs, request: Request, records: int, most_bytes: int) -> None:
        self._inputs, self._request = inputs, replace(request, lenient=True)
        self._piece_bytes = most_bytes // MOST_STRETCHES
        total = sum(source.length for source in inputs.everything)
        if total <= most_bytes:
            places = range(len(inputs.everything))
            counted = self.stretches = [Stretch(inputs.fetched(place), 1) for place in places]
        else:
            few = self._spread_over(total, FEWEST_STRETCHES)
            fitting = len(few) * most_bytes // sum(one.source.length for one in few)
            count = min(max(fitting, FEWEST_STRETCHES), MOST_STRETCHES)
            self.stretches = self._spread_over(total, count)
            counted = self.stretches[:: -(-len(self.stretches) // _COUNTED_STRETCHES)]
        found = sum(one.weight * self._count(one.source, records) for one in counted)
        covered = sum(one.weight * one.source.length for one in counted)
        # It is rounded, since how far a compressed file has been read depends on Python's version.
        rate = records / max(1, found * (total / max(1, covered)))
        self._rate = 2 ** (math.ceil(4 * math.log2(rate)) / 4)
        self.is_everything = total <= most_bytes and self._rate >= 1

    def _spread_over(self, total: int, count: int) -> list[Stretch]:
        """Return about `count` stretches, evenly spaced over the `total` bytes of the input."""
        stretches: list[Stretch] = []
        step, start = total / count, 0
        for place, listed in enumerate(self._inputs.everything):
            stop = start + listed.length
            hits, start = math.floor(stop / step + 0.5) - math.floor(start / step + 0.5), stop
            if not hits:
                continue
            source = self._inputs.fetched(place)
            size, weight = source.length, max(1, step / source.length)
            # A file of the hub has to be downloaded whole, so reading a piece would save little.
            whole = source.hub_name is not None
            pieces = (
                1 if whole else natural_pieces(source, self._request.settings, self._piece_bytes)
            )
            strata = min(hits, pieces)
            for first, last in pairwise(pieces * k // strata for k in range(strata + 1)):
                piece = first + int(len(stretches) * _GOLDEN % 1 * (last - first))
                low, high = size * piece // pieces, size * (piece + 1) // pieces
                chosen = source if pieces == 1 else replace(source, start=low, stop=high)
                stretches.append(Stretch(chosen, weight * (last - first)))
        return stretches

    def _count(self, source: Source, enough: int) -> float:
        """Count the records of a `source`, or estimate them once there are more than `enough`."""
        count = 0
        for batch in read_source(source, self._request):
            if (count := count + len(batch.texts)) > enough and batch.done:
                return count / batch.done
        return count

    def batches(self) -> Iterator[tuple[Pending, float, float]]:
        """Yield batches of the sample, each with its records' weight and the share that is done."""
        for place, (source, weight) in enumerate(self.stretches):
            rate = min(1, self._rate * weight)
            for pending in read_pending(source, self._request):
                drawn = partial(_drawn, pending, rate, place * math.sqrt(2))
                yield drawn, weight / rate, place / len(self.stretches)


def _drawn(pending: Pending, rate: float, phase: float) -> Records:
    """Return the share `rate` of a batch's records, chosen by their numbers in the file."""
    records = pending()
    numbers = records.numbers
    lines = np.arange(numbers.start, numbers.stop) if isinstance(numbers, range) else numbers
    return records.take(np.flatnonzero((np.multiply(lines, _GOLDEN) + phase) % 1 < rate))
