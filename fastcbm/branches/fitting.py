"""What a branch is given to fit itself, and what it gives back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from fastcbm.architecture import Weights
from fastcbm.branches.base import Branch, Outputs
from fastcbm.branches.epoch import Epoch
from fastcbm.branches.network.encoder import Encoder
from fastcbm.config import Head, TrainSettings
from fastcbm.data.class_list import Meanings
from fastcbm.data.corpus import Corpus
from fastcbm.data.objective import Objective
from fastcbm.data.split import Split
from fastcbm.nn.ranks import Ranks
from fastcbm.progress import Progress
from fastcbm.tensor_file import Header
from fastcbm.text.batch import Doubles, Indices


class Steps(Protocol):
    """Training that can stop after any step, and go on later as if it never had."""

    @property
    def finished(self) -> bool: ...

    def advance(self) -> bool:
        """Take one step, and return whether it ended an epoch."""

    def snapshot(self) -> tuple[Header, Weights]:
        """Return all that it has to remember."""

    def restore(self, header: Header, tensors: Weights) -> None:
        """Go back to a `snapshot`."""


@dataclass(frozen=True)
class Inherited:
    """What a run takes over from the model that `init` names."""

    branches: Mapping[str, Branch]
    head: Head
    outputs: dict[int, int]
    """It maps our outputs to those of that model that mean the same."""
    centre: float
    """The objective's centre, as that model's branches would give it."""


class Kind(Protocol):
    """What a blend knows of one of its parts, such as a class of `Branch`."""

    @property
    def name(self) -> str: ...

    @property
    def share(self) -> float: ...


class HeldOut(NamedTuple):
    """The outputs of a `kind` of branch for validation rows, each by the fold that held it out."""

    kind: Kind
    outputs: Outputs
    are_margins: bool
    """Whether the outputs are on an SVM's scale, and not logits."""


class Calibration(NamedTuple):
    """The scale and bias that turn a lone branch's outputs into logits, and their mean loss."""

    scale: float
    bias: Doubles
    loss: float


class Calibrate(Protocol):
    """This is how a branch has its held-out outputs calibrated while it is fitted."""

    def __call__(self, branch: HeldOut, rows: Indices | None = None) -> Calibration:
        """Calibrate a `branch` on its outputs for `rows`, or else for all validation rows."""


@dataclass(frozen=True)
class Fitted:
    """A trained branch, and how it was chosen."""

    branch: Branch
    held_out: HeldOut
    validated: Callable[[], Branch]
    """It gives the branch as the last fold validated it, before it learnt those rows."""
    epochs: tuple[Epoch, ...] = ()
    kept_epoch: int | None = None
    method: str | None = None
    """What validation picked, in words."""


@dataclass(frozen=True)
class FitJob:
    """The data and the means with which a branch is trained."""

    settings: TrainSettings
    """Their defaults that depend on other settings are filled in."""
    corpus: Corpus
    objective: Objective
    split: Split
    meanings: Meanings | None
    inherited: Inherited | None
    encoder: Encoder | None
    fine_tunes: bool
    """Whether a whole pretrained network is trained on, which takes gentler steps."""
    is_english: bool
    self_taught: bool
    """Whether the frozen encoder alone guessed the validation labels, which then favour it."""
    rng: np.random.Generator
    threads: int
    ranks: Ranks
    progress: Progress
    run: Callable[[Steps], None]
    """It takes steps, with any checkpoints, until they are finished or the user stops them."""
    calibrate: Calibrate
    room: int | None = None
    """The most bytes that the branch may take in a file, if `max_size` calls for a limit."""
