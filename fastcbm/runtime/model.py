"""A trained model in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fastcbm.branches.base import Branch
from fastcbm.branches.epoch import Epoch, best_epoch
from fastcbm.branches.network.branch import NetworkBranch
from fastcbm.config import Arch, Head, Precision, Task
from fastcbm.records.labels import Label
from fastcbm.runtime.blend import Blend
from fastcbm.runtime.cascade import Cascade
from fastcbm.text.sketch import TextSketch
from fastcbm.text.tokenizer import TokenRules

# This is a little under the 0.5% that is promised, since the share is estimated from a sample.
MOST_CHANGED_LABELS = 0.004


@dataclass(frozen=True)
class TrainingRecord:
    """How a model came to be."""

    embeddings: str
    train_texts: int
    valid_texts: int
    metric: str
    """What the scores measure. Higher is better."""
    fingerprint: str
    """A hash of the data and the settings, by which `resume` knows its own run."""
    epochs: tuple[Epoch, ...] = ()
    """The epochs of the branch that has them, with its scores alone."""
    valid_score: float | None = 0
    """The whole model's score, or None if nothing could measure it."""
    branch_scores: dict[str, float] = field(default_factory=dict)
    calibrated: bool = False
    teacher: str | None = None
    teacher_score: float | None = None
    unlabelled_texts: int = 0
    """How many of the training and validation texts had no label from the user."""
    augmented_texts: int = 0
    """How many of the training texts are changed copies of others."""
    text_fields: Sequence[str] = field(default_factory=list)
    label_fields: Sequence[str] = field(default_factory=list)
    """The fields that the training files were read by. Texts from Python have none."""
    class_numbers: dict[str, int] = field(default_factory=dict)
    """The number that stood for each label in the training files, if they had both."""
    encoder: str | None = None
    method: str | None = None
    """What validation picked for the network, in words."""
    kept_epoch: int | None = None
    """It is 0 where the encoder stayed frozen. Formats 1 and 2 kept the best score."""
    folds: int = 1
    valid_interval: Sequence[float] = field(default_factory=list)
    """The 95% interval of `valid_score`."""
    never_predicted: Sequence[Label] = field(default_factory=list)
    """The labels that some validation texts have, and that none of them was given."""
    labellers: Sequence[str] = field(default_factory=list)
    """What labelled the texts that the user did not, in words."""
    first_score: float | None = None
    """The validation score of a model that did without the guessed labels."""
    agreement: float | None = None
    """The model's score against guessed labels, where `valid_score` is not its own."""
    whole_bytes: int | None = None
    whole_score: float | None = None
    """The size and the validation score that the model had before `max_size` made it smaller."""

    @property
    def best(self) -> int:
        """The number of the epoch whose weights were kept."""
        return best_epoch(self.epochs).number if self.kept_epoch is None else self.kept_epoch


@dataclass(frozen=True, eq=False)
class Model:
    """A model's branches, and what turns their outputs into answers."""

    arch: Arch
    head: Head
    """How the last layer of the costliest branch was fitted."""
    task: Task
    labels: list[Label]
    """One for each output. Regression has one output and no labels."""
    priors: list[float]
    """Each output's mean in the training set, which is what a text with no tokens gets."""
    rules: TokenRules
    """How a text is read as words."""
    branches: dict[str, Branch]
    """The branches by name, the cheapest first."""
    blend: Blend
    training: TrainingRecord
    trained_on: TextSketch
    """It matches the training texts, and many others."""
    cascade: Cascade | None = None
    thresholds: list[float] = field(default_factory=list)
    """In multi-label, the probability from which each label is given."""
    changed_labels: dict[Precision, float] = field(default_factory=dict)
    """For each lower precision, the share of labels that training expects to differ from fp32's."""
    offset: float = 0
    """In regression, what is added to the logits in float64, where float32 would round them off."""

    @property
    def is_dense(self) -> bool:
        """Whether a branch has a precision, and can run on a GPU."""
        return any(branch.is_dense for branch in self.branches.values())

    @property
    def separable_network(self) -> NetworkBranch | None:
        """The second of two branches, if it is a network whose convolutions can answer alone."""
        _, *others = self.branches.values()
        if len(others) == 1 and isinstance(network := others[0], NetworkBranch):
            is_linear = "fuse_weight" in network.weights and not network.config.dense_units
            return network if is_linear else None
        return None

    def is_faithful(self, precision: Precision) -> bool:
        return precision == "fp32" or self.changed_labels.get(precision, 1) <= MOST_CHANGED_LABELS
