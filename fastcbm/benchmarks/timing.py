"""Times calls fairly on a machine whose speed drifts."""

import statistics
import time
from collections.abc import Callable, Mapping


def seconds_per_call(call: Callable[[], object], budget: float) -> float:
    """Repeat a `call` for `budget` seconds, or once at least, and return its mean time."""
    start, calls = time.perf_counter(), 0
    while True:
        call()
        calls += 1
        if (elapsed := time.perf_counter() - start) >= budget:
            return elapsed / calls


def race[Name](
    calls: Mapping[Name, Callable[[], object]], budget: float, rounds: int = 5
) -> dict[Name, float]:
    """Return each call's median seconds. They take turns, so that a slow spell falls on all.

    Parameters
    ----------
    calls : mapping
        The calls, by name.
    budget : float
        The seconds to spend on each call, over all rounds.
    rounds : int, default=5
        How many turns each call gets.
    """
    times: dict[Name, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            # Refills the caches, and outlasts the spinning threads of the one before.
            if min(times[name], default=0) < 1:
                call()
            times[name].append(seconds_per_call(call, budget / rounds))
    return {name: statistics.median(values) for name, values in times.items()}
