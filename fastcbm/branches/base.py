"""The interface of a branch: it fits, scores, attributes, stores and exports itself."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastcbm.architecture import Weights
from fastcbm.config import Arch, RunSettings
from fastcbm.records import BATCH_BYTES
from fastcbm.tensor_file import Header, compressed_bytes
from fastcbm.text.batch import Floats, Indices
from fastcbm.text.tokenizer import TokenRules

if TYPE_CHECKING:  # These import torch and onnx, which classifying does without.
    from fastcbm.branches.fitting import FitJob, Fitted
    from fastcbm.branches.graph import Exported, Graph

NO_TOKENS = -1


class TooLarge(Exception):
    """A branch cannot be made to fit its `FitJob.room`. It lacks so many bytes."""

    def __init__(self, excess: int) -> None:
        self.excess = excess


class Outputs(NamedTuple):
    """What a branch says of some texts."""

    values: Floats
    """Logits, margins or numbers, as [texts, outputs]."""
    familiarity: Floats
    """From 0, for a text of which the branch knows nothing, to 1. An empty one has NO_TOKENS."""

    def take(self, places: Indices) -> "Outputs":
        return Outputs(self.values[places], self.familiarity[places])

    @staticmethod
    def joined(parts: Sequence["Outputs"]) -> "Outputs":
        return Outputs(*map(np.concatenate, zip(*parts, strict=True)))


class Scorer(ABC):
    """A branch that is ready to run, on a given device and number of threads."""

    threads: int
    batch_bytes = BATCH_BYTES
    """How much of a file is worth handing to one thread at once."""

    @abstractmethod
    def score(self, texts: Sequence[str]) -> Outputs:
        """Score the `texts`. A text's outputs must not depend on the others, or on the threads."""

    @abstractmethod
    def attribute(
        self, texts: tuple[str, ...], directions: Floats, scored: NDArray[np.bool_]
    ) -> Any:
        """Return each word's part in `directions` . outputs, as `_C.top_spans` takes them.

        It is called on the result of `for_attribution`, after that has scored the `texts` that
        `scored` marks. The other texts' directions are zero.
        """

    def for_attribution(self) -> Self:
        """Return a scorer for one caller, which keeps what `attribute` needs of a forward pass."""
        return self

    def on_one_thread(self) -> Self:
        """Return a scorer with the same weights, for callers that bring their own threads."""
        single = copy.copy(self)
        single.threads = 1
        return single


class Branch(ABC):
    """A trained branch. A new kind is a subclass in a folder of its own, listed in `BRANCHES`."""

    name: ClassVar[str]
    """Its key in a model's file and blend."""
    title: ClassVar[str]
    """What a user reads."""
    share: ClassVar[float]
    """Its usual weight beside the other branches, from which calibration starts."""
    surely_familiar: ClassVar[float] = 0.5
    """From this familiarity on a text is trusted, however alike the training texts were."""
    is_dense: ClassVar[bool] = False
    """Whether it is matrix arithmetic, which has a precision and can run on a GPU."""

    @property
    def measures_familiarity(self) -> bool:
        """Whether its `Outputs.familiarity` tells texts like its training texts from others."""
        return False

    @staticmethod
    @abstractmethod
    def is_in(arch: Arch) -> bool:
        """Tell whether models of this architecture have the branch."""

    @staticmethod
    @abstractmethod
    def fit(job: "FitJob") -> "Fitted":
        """Train a branch, and score the held-out rows with it."""

    @abstractmethod
    def scorer(self, settings: RunSettings) -> Scorer:
        """Make it ready to run. The `settings` name a precision and a device, and never `auto`."""

    @abstractmethod
    def stored(self) -> tuple[Header, Weights]:
        """Return its entries in a model's header, and its tensors."""

    def stored_bytes(self) -> int:
        """Return how much it adds to a model's file."""
        return compressed_bytes(*self.stored())

    @classmethod
    @abstractmethod
    def restored(cls, header: Header, tensors: Weights, rules: TokenRules, outputs: int) -> Self:
        """Take its tensors out of those of a model's file, and raise ValueError if one is wrong.

        Parameters
        ----------
        header, tensors : dict
            The contents of the file, in any format.
        rules : TokenRules
            The rules that the header holds.
        outputs : int
            How many outputs it must have.
        """

    @abstractmethod
    def export(self, graph: "Graph") -> "Exported":
        """Add its inputs and nodes to an ONNX `graph`."""

    @abstractmethod
    def facts(self) -> dict[str, Any]:
        """Return what `fastcbm info` shows of it."""
