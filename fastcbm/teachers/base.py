"""What every kind of teacher has: a name, an identity, and outputs that are computed once."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import xxhash
from numpy.typing import NDArray

from fastcbm.config import cache_folder
from fastcbm.errors import FastcbmError
from fastcbm.records.files import atomic_path

Outputs = dict[str, NDArray[Any]]


def teacher_folder(identity: str) -> Path:
    """Return the cache for this `identity`. It is private, since outputs reveal their texts."""
    folder = cache_folder() / "teachers" / identity
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder


class Teacher(ABC):
    """A model that is asked about texts. A new kind sets the attributes and defines `compute`.

    Attributes:
        source: What the user named it by.
        identity: A hash of all that decides its outputs, which names its folder in the cache.
    """

    source: str
    identity: str

    @abstractmethod
    def compute(self, texts: Sequence[str]) -> Outputs:
        """Return named arrays for the texts, without the cache."""

    @property
    def folder(self) -> Path:
        """Return its part of the cache."""
        return teacher_folder(self.identity)

    def cache_path(self, texts: Sequence[str]) -> Path:
        """Return the file that holds the outputs for these texts, once they are computed."""
        digest = xxhash.xxh3_128_hexdigest(json.dumps(list(texts)).encode())
        return self.folder / f"{digest}.safetensors"

    def outputs(self, texts: Sequence[str]) -> Outputs:
        """Return what `compute` gives, from the cache if these texts were asked about before."""
        path = self.cache_path(texts)
        if path.exists():
            return safetensors.numpy.load_file(path)
        outputs = self.compute(texts)
        if not all(np.isfinite(values).all() for values in outputs.values()):
            raise FastcbmError(f"The teacher {self.source} gave NaN or infinite outputs.")
        with atomic_path(path, overwrite=True) as partial:
            safetensors.numpy.save_file(outputs, partial)
        return outputs
