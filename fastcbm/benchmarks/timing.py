"""Timing that is fair on a machine whose speed drifts."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

Name = TypeVar("Name")


def seconds_per_call(call: Callable[[], object], budget: float) -> float:
    """The mean of as many calls as fit in `budget` seconds, and of one at least."""
    start, calls = time.perf_counter(), 0
    while True:
        call()
        calls += 1
        if (elapsed := time.perf_counter() - start) >= budget:
            return elapsed / calls


def race(
    calls: Mapping[Name, Callable[[], object]], budget: float, rounds: int = 5
) -> dict[Name, float]:
    """Each call's median seconds. They take turns, so that a slow spell falls on all of them."""
    times: dict[Name, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            # Refills the caches, and outlasts the spinning threads of the one before.
            if min(times[name], default=0) < 1:
                call()
            times[name].append(seconds_per_call(call, budget / rounds))
    return {name: statistics.median(values) for name, values in times.items()}
