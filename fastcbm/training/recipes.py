"""The constants of training, chosen on validation splits."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Recipe:
    rates: Mapping[str, float] = field(default_factory=lambda: {"embeddings": 2.0})
    """Multiples of the learning rate, by parameter."""
    warmup_steps: int = 100
    weight_decay: float = 0.01
    embedding_dropout: float = 0.2
    """One mask for each distinct token of a batch, so that its projection can be shared."""
    head_dropout: float = 0.5
    label_smoothing: float = 0.1
    average_span: float = 0.25
    """The saved weights are an average over about this share of the latest steps."""
    adversarial_step: float = 0.0
    """How far a second pass moves the embeddings against the model, relative to their size."""
    patience: int = 3


RECIPES = {"plain": Recipe(), "default": Recipe()}
