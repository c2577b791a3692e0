"""What training tells whoever is watching."""

import warnings

from fastcbm.runtime.model import Epoch


class Observer:
    """Ignores everything. A display overrides what it shows."""

    def stage(self, description: str, done: int = 0, total: int | None = None) -> None:
        """Work other than the network's steps begins, or has come this far."""

    def note(self, message: str) -> None:
        """The user should know this about their data."""

    def step(self, epoch: int, done: int, total: int, loss: float) -> None:
        """`done` of the epoch's `total` batches are done."""

    def epoch(self, result: Epoch, metric: str, is_best: bool) -> None:
        """An epoch has been validated."""


class Warner(Observer):
    """For callers with no display."""

    def note(self, message: str) -> None:
        warnings.warn(message, stacklevel=1)
