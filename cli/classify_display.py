"""How far `classify` is: one line that rewrites itself in a terminal, and plain lines elsewhere."""

import sys
import time
from datetime import timedelta
from typing import Self

from fastcbm.config import Precision
from fastcbm.jobs.job import Job, Tally, Watcher

from .render import counted, say, sent_on

LIVE_SECONDS, LINE_SECONDS = 0.1, 10


class ClassifyDisplay(Watcher):
    def __init__(self, live: bool) -> None:
        self._live, self._began = live, time.monotonic()
        self._shown = self._began
        self._read_before, self._done_before = 0, 0.0
        self.precision: Precision | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._rewrite("")

    def _rewrite(self, line: str) -> None:
        if self._live:
            print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)

    def note(self, message: str) -> None:
        self._rewrite("")
        say(message)

    def resumed(self, tally: Tally, done: float | None, precision: Precision) -> None:
        self._read_before, self._done_before, self.precision = tally.read, done or 0, precision
        self.note(f"Resuming after {counted(tally.read, 'record')}.")

    def _rate(self, tally: Tally) -> str:
        return (
            f"{(tally.read - self._read_before) / (time.monotonic() - self._began):,.0f} a second"
        )

    def advanced(self, tally: Tally, done: float | None) -> None:
        now = time.monotonic()
        if now - self._shown < (LIVE_SECONDS if self._live else LINE_SECONDS):
            return
        self._shown, line = now, f"{counted(tally.read, 'record')}, {self._rate(tally)}"
        if done and done > self._done_before:
            left = (now - self._began) * (1 - done) / (done - self._done_before)
            line = f"{done:.1%}: {line}, {timedelta(seconds=round(left))} left"
        (self._rewrite if self._live else say)(line)

    def summarise(self, tally: Tally, how: str, job: Job, cascaded: bool) -> None:
        own = counted(tally.read - self._read_before, "record")
        say(
            f"Classified {own} in {time.monotonic() - self._began:.1f} s "
            f"({self._rate(tally)}), {how}."
        )
        where = f", which are in {job.rejects}" if tally.rejected else ""
        say(
            f"{tally.read:,} read = {tally.written:,} written + {tally.filtered:,} filtered "
            f"+ {tally.rejected:,} rejected{where}."
        )
        if tally.without_text:
            fate = "passed no filter" if job.answers.filters else "got null"
            say(f"{tally.without_text:,} had no text and {fate}.")
        if tally.abstained:
            say(f"{tally.abstained:,} scored under {job.answers.abstain_below} and got no label.")
        if cascaded:
            say(sent_on(tally.by_network, tally.scored))
