"""The one way in which long work tells its caller how it is going."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

from fastcbm.config import Precision


class ClassOverview(NamedTuple):
    """What a model that had no labels makes of one class."""

    label: str | int | float | bool
    share: float
    """The share of the unlabelled texts that get the label."""
    texts: list[str]
    """The start of a text that it is sure of, and of a middling one."""


class Progress:
    """Receives what a run has to say, and ignores it. A display overrides what it shows."""

    def stage(self, description: str, done: int = 0, total: int | None = None) -> None:
        """Show that the work of this `description` has done so much of its `total`, if known."""

    def advanced(self, records: int, share: float | None = None) -> None:
        """Show that so many `records` are done, which are this `share` of the input, if known."""

    def resumed(self, records: int, share: float | None, precision: Precision) -> None:
        """Learn that a job goes on after so many `records`, in its earlier run's `precision`."""

    def report(self, line: str) -> None:
        """Show a `line` with a result on the way, such as an epoch's score."""

    def overview(self, classes: Sequence[ClassOverview]) -> None:
        """Show what a model that had no labels makes of its `classes`."""

    def note(self, message: str) -> None:
        """Show a `message` that the user should read, such as a flaw in their data."""


SILENT = Progress()


class Warner(Progress):
    """Turns notes into Python warnings, for callers that have no display."""

    classes: Sequence[ClassOverview] = ()

    def overview(self, classes: Sequence[ClassOverview]) -> None:
        self.classes = classes

    def note(self, message: str) -> None:
        warnings.warn(message, stacklevel=1)
