"""Keeps in OUTPUT.progress how far a run had come when its output was last safe on disk."""

import json
import os
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fastcbm.config import Precision
from fastcbm.errors import InputError
from fastcbm.jobs.tally import Tally
from fastcbm.records.output import beside, writing

_RECEIPT = "user.fastcbm.job"


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint is a run's position in its input, and the state of its outputs at that point."""

    identity: dict[str, str]
    precisions: list[Precision]
    batch_bytes: int
    overwrite: bool
    source: int = 0
    position: tuple[int, int] | None = None
    done: float | None = 0
    tally: Tally = field(default_factory=Tally)
    output_bytes: int = 0
    rejects_bytes: int = 0
    rejects_name: str = ""
    writer: dict[str, Any] = field(default_factory=dict)
    renames: list[tuple[str, str]] | None = None
    """The finished files that still need their final names. It is None until all is written."""


def _encoded(checkpoint: Checkpoint) -> bytes:
    return json.dumps(checkpoint, default=vars).encode()


def _parsed(data: bytes) -> Checkpoint:
    facts = json.loads(data)
    return Checkpoint(**facts | {"tally": Tally.parsed(facts["tally"])})


class Journal:
    """Stores the progress of the run that writes `output`, and a receipt once it has finished."""

    def __init__(self, output: Path) -> None:
        self._output, self.path = output, beside(output, ".progress")
        self._next = beside(output, ".next.progress")

    def read(self) -> Checkpoint | None:
        try:
            return _parsed(self.path.read_bytes())
        except FileNotFoundError:
            return None
        except (ValueError, TypeError, KeyError):
            raise InputError(
                f"{self.path} is damaged or of another version. Remove it to start afresh."
            ) from None

    def write(self, checkpoint: Checkpoint) -> None:
        with writing(self._output):
            try:
                with self._next.open("wb") as file:
                    file.write(_encoded(checkpoint))
                    file.flush()
                    os.fsync(file.fileno())
                self._next.replace(self.path)
            finally:
                self._next.unlink(missing_ok=True)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        self._next.unlink(missing_ok=True)

    def leave_receipt(self, checkpoint: Checkpoint) -> None:
        """Record the finished job in an extended attribute of the output, or else beside it."""
        try:
            # It is compressed, since ext4 has only 4 KB for all of a file's attributes.
            os.setxattr(self._output, _RECEIPT, zlib.compress(_encoded(checkpoint)))
            self.remove()
        except (OSError, AttributeError):
            self._next.unlink(missing_ok=True)
            self.path.replace(self._receipt_file)

    @property
    def _receipt_file(self) -> Path:
        return self.path.with_name(f".{self._output.resolve().name}.finished")

    def receipt(self) -> Checkpoint | None:
        """Return the record of the run that wrote the output, unless its size has changed since."""
        file = self._receipt_file
        for attribute in (True, False):
            with suppress(OSError, AttributeError, ValueError, TypeError, KeyError, zlib.error):
                data = (
                    zlib.decompress(os.getxattr(self._output, _RECEIPT))
                    if attribute
                    else file.read_bytes()
                )
                if (checkpoint := _parsed(data)).output_bytes == self._output.stat().st_size:
                    return checkpoint
        return None
