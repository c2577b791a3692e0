"""A folder beside the model file, holding what an unfinished run needs to go on."""

from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import torch

from fastcbm.errors import InputError
from fastcbm.runtime.model import Epoch
from fastcbm.runtime.tensor_file import read_tensors, write_tensors
from fastcbm.training.loop import Loop, Progress

_BEST = "best."
_VERSION = 1


class Checkpoint:
    def __init__(self, output: Path) -> None:
        self.folder = output.with_name(output.name + ".checkpoint")
        self.state = self.folder / "state.safetensors"
        self.best_model = self.folder / "best.fcbm"

    def save(self, loop: Loop, fingerprint: str) -> None:
        self.folder.mkdir(exist_ok=True)
        tensors = {
            name: tensor.cpu().numpy() for name, tensor in loop.trainer.optimiser.state.items()
        }
        tensors |= {_BEST + name: weight for name, weight in loop.best_weights.items()}
        header = {
            "kind": "checkpoint",
            "fingerprint": fingerprint,
            "progress": asdict(loop.progress),
        }
        write_tensors(self.state, _VERSION, header, tensors, overwrite=True)

    def restore(self, loop: Loop, fingerprint: str) -> None:
        header, tensors = read_tensors(
            self.state, _VERSION, "checkpoint", f"Delete {self.folder} to start afresh."
        )
        if header["fingerprint"] != fingerprint:
            raise self.of_another_run()
        for name, tensor in loop.trainer.optimiser.state.items():
            tensor.copy_(torch.from_numpy(tensors.pop(name)))
        loop.best_weights = {name.removeprefix(_BEST): weight for name, weight in tensors.items()}
        progress = header["progress"]
        loop.progress = Progress(
            **progress | {"epochs": [Epoch(**epoch) for epoch in progress["epochs"]]}
        )

    def of_another_run(self) -> InputError:
        return InputError(
            f"{self.folder} is of a run with other data or settings. Give the same ones, "
            "or start afresh with --overwrite in place of --resume."
        )

    def remove(self) -> None:
        """Only our own files: the user may have put others there."""
        for path in (self.state, self.best_model, *self.folder.glob("*.partial")):
            path.unlink(missing_ok=True)
        with suppress(OSError):
            self.folder.rmdir()
