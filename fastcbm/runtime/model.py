"""A trained model in memory."""

from dataclasses import dataclass, field

from fastcbm.architecture import Weights
from fastcbm.config import Arch, NetworkConfig, Precision
from fastcbm.records.labels import Label
from fastcbm.text.tokenizer import Tokenizer

# A margin under the 0.5% that is promised, since the share is estimated from a sample.
MOST_CHANGED_LABELS = 0.004


@dataclass(frozen=True)
class Epoch:
    number: int
    train_loss: float
    valid_loss: float
    valid_accuracy: float


@dataclass(frozen=True)
class TrainingRecord:
    """How a model came to be."""

    embeddings: str
    train_texts: int
    valid_texts: int
    best_epoch: int
    epochs: tuple[Epoch, ...]

    @property
    def best(self) -> Epoch:
        return self.epochs[self.best_epoch - 1]


@dataclass(frozen=True, eq=False)
class Model:
    arch: Arch
    config: NetworkConfig
    tokenizer: Tokenizer
    labels: list[Label]
    label_counts: list[int]
    weights: Weights
    """By the names of `nn.Network`'s parameters. The embeddings are float16, the rest float32."""
    training: TrainingRecord
    changed_labels: dict[Precision, float] = field(default_factory=dict)
    """For each lower precision, the share of labels that training expects to differ from fp32's."""

    def is_faithful(self, precision: Precision) -> bool:
        return precision == "fp32" or self.changed_labels.get(precision, 1) <= MOST_CHANGED_LABELS
