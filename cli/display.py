"""Shows progress: as a live bar in a terminal, and as a plain line now and then in a log."""

import sys
import time
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Self

from fastcbm.config import Precision
from fastcbm.errors import Interrupted
from fastcbm.progress import ClassOverview, Progress
from fastcbm.records.files import STANDARD_STREAM

from .flags import with_flags
from .render import counted, printable, say

if TYPE_CHECKING:
    from rich.progress import Progress as Bar

# A short job ends before its bar is due, and so never pays for importing rich.
BAR_SECONDS, RECORDS_SECONDS, STAGE_SECONDS = 1, 10, 60


class Display(Progress):
    """Shows a command's progress on standard error. It draws no bar over the `output`."""

    def __init__(self, output: Path | None = None) -> None:
        self._live = sys.stderr.isatty() and not (output == STANDARD_STREAM and sys.stdout.isatty())
        self._bar: Bar | None = None
        self._stage = ""
        self._began = self._shown = time.monotonic()
        self._share_before = 0.0
        self.records_before = 0
        self.resumed_precision: Precision | None = None
        self.classes: Sequence[ClassOverview] = ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if self._bar:
            self._bar.live.stop()
        if isinstance(error, Interrupted):
            say(f"Stopped. {error}")

    @property
    def seconds(self) -> float:
        """This is the time since the display began."""
        return time.monotonic() - self._began

    def rate(self, records: int) -> str:
        """Say how fast this run has come to so many `records`."""
        return f"{(records - self.records_before) / self.seconds:,.0f} a second"

    def stage(self, description: str, done: int = 0, total: int | None = None) -> None:
        name = description.partition(" (")[0]  # Counts in brackets do not begin a new stage.
        if is_new := name != self._stage:
            self._stage, self._shown = name, time.monotonic()
        if self._live:
            self._draw(description, done, total, is_new)
        elif total and self._is_due(STAGE_SECONDS):
            say(f"{description}: {done:,} of {total:,}")

    def advanced(self, records: int, share: float | None = None) -> None:
        line = f"{counted(records, 'record')}, {self.rate(records)}"
        if self._live:
            if self.seconds >= BAR_SECONDS:
                self._draw(line, share or 0, None if share is None else 1)
        elif self._is_due(RECORDS_SECONDS):
            if share and share > self._share_before:
                left = self.seconds * (1 - share) / (share - self._share_before)
                line = f"{share:.1%}: {line}, {timedelta(seconds=round(left))} left"
            say(line)

    def resumed(self, records: int, share: float | None, precision: Precision) -> None:
        self.records_before, self._share_before = records, share or 0
        self.resumed_precision = precision
        self.note(f"Resuming after {counted(records, 'record')}.")

    def report(self, line: str) -> None:
        say(line)

    def overview(self, classes: Sequence[ClassOverview]) -> None:
        self.classes = classes  # They follow the summary, once the bar is gone.

    def note(self, message: str) -> None:
        if self._bar:
            self._bar.console.print(printable(with_flags(message)), style="yellow")
        else:
            say(message)

    def _is_due(self, seconds: float) -> bool:
        if due := time.monotonic() - self._shown >= seconds:
            self._shown = time.monotonic()
        return due

    def _draw(self, line: str, done: float, total: float | None, is_new: bool = False) -> None:
        bar = self._bar = self._bar or _new_bar()
        if is_new and bar.task_ids:
            bar.remove_task(bar.task_ids[0])
        if not bar.task_ids:
            bar.add_task(line, total=total, completed=int(done))
            bar.start()
        bar.update(bar.task_ids[0], description=line, completed=done)


def _new_bar() -> "Bar":
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
    )
