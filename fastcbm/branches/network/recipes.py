"""The constants of training, chosen on validation splits."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from fastcbm.config import TrainSettings

_RATES = {
    # A row moves only in the steps that use it.
    "embeddings": 2.0,
    # These read a ReLU, whose outputs share a sign, so Adam's steps add up over all their inputs.
    # At the full rate, nine in ten of the deep conv channels die within three epochs.
    "conv_second_weight": 0.2,
    "conv_second_bias": 0.2,
    "fuse_weight": 0.2,
}
# Fine-tuning takes five epochs on up to 40,000 rows, and fewer on more: two from 220,000 on.
_MOST_EPOCHS, _ROWS_FOR_MOST_EPOCHS, _EPOCHS_EXPONENT, _LEAST_EPOCHS = 5, 30_000, 0.35, 2
_BOLD_ROWS, _BOLDNESS_EXPONENT = 3000, 0.4
_LARGE_ROWS, _USUAL_WIDTH = 20_000, 384


@dataclass(frozen=True)
class Recipe:
    """A recipe holds the optimiser, the regularisation and the rule for stopping early."""

    optimiser: Literal["adamw", "sgd"] = "adamw"
    in_int8: bool = True
    """Whether a CPU multiplies in int8, if it has instructions for that."""
    fine_tunes: bool = False
    """Whether the start is a trained network, which the epochs have to beat."""
    learning_rate: float = 1e-3
    rates: Mapping[str, float] = field(default_factory=_RATES.copy)
    """Multiples of the learning rate, by parameter."""
    warmup_steps: int = 100
    epochs: int | None = None
    """With a planned number, the rate falls to zero. Without one, training stops early."""
    head_scale: float = 1.0
    """A frozen head starts so much less sure, or its own rows would have little left to teach."""
    held_out_rate: float = 0.5
    held_out_epochs: int | None = None
    """The validation rows are learnt last, at this share of the rate, and by default as often."""
    weight_decay: float = 0.01
    embedding_dropout: float = 0.2
    """One mask for each distinct token of a batch, so that its projection can be shared."""
    head_dropout: float = 0.5
    average_span: float = 0.25
    """The saved weights are an average over about this share of the latest steps, if any."""
    fgm_size: float = 0.0
    """How far FGM (Miyato et al. 2017) moves the embeddings for a second pass, for their size."""
    fgm_delay_steps: int = 1000
    """These steps, or the first epoch, go without FGM, which can keep a new network at chance."""
    patience_epochs: int = 3
    patience_steps: int = 3000
    """Training stops when either has passed since the validation score or loss last improved."""
    least_score_gain: float = 0.001
    least_loss_gain: float = 0.005
    """A smaller gain, in the score or as a share of the loss, does not count as improving."""


RECIPES = {
    "plain": Recipe(),
    "default": Recipe(fgm_size=0.03),
    "paper": Recipe(
        optimiser="sgd",
        learning_rate=0.01,
        # Ten for the momentum that rows go without, and ten since a table's spread is made
        # some three times GloVe's.
        rates={"embeddings": 100.0},
        weight_decay=0,
        embedding_dropout=0,
        average_span=0,
    ),
}


def recipe_for(settings: TrainSettings, fine_tunes: bool, rows: int, width: int) -> Recipe:
    """Return the recipe of the `settings`, or one that `fine_tunes` on so many `rows`.

    `width` is that of the table. A narrow one repeats itself less, and bears less dropout.
    """
    recipe = RECIPES[settings.recipe]
    if fine_tunes:
        # The fewer the rows, the more of the pretrained network has to be kept.
        boldness = min(1, (rows / _BOLD_ROWS) ** _BOLDNESS_EXPONENT)
        epochs = round(_MOST_EPOCHS * (_ROWS_FOR_MOST_EPOCHS / rows) ** _EPOCHS_EXPONENT)
        recipe = replace(
            recipe,
            fine_tunes=True,
            learning_rate=1.5e-3 * boldness,
            rates=_RATES | {"embeddings": 5.0, "conv_first_weight": 0.5},
            epochs=min(_MOST_EPOCHS, max(_LEAST_EPOCHS, epochs)),
            head_scale=min(1, 0.2 / boldness),
            head_dropout=0.3,
            embedding_dropout=recipe.embedding_dropout * min(1, width / _USUAL_WIDTH) ** 2,
            fgm_size=recipe.fgm_size / 2,
            fgm_delay_steps=0,
        )
        if rows < _LARGE_ROWS:
            return recipe
        # Many steps at a falling rate settle the weights, which a bold last pass would undo.
        gentle = replace(recipe, learning_rate=1e-3, held_out_rate=1 / 6, held_out_epochs=1)
        return replace(gentle, fgm_size=2 * recipe.fgm_size)
    if settings.embeddings == "cbow" and recipe.optimiser == "adamw":
        # They leave rare words much alike, which training has to tell apart.
        return replace(recipe, rates={**recipe.rates, "embeddings": 8.0})
    return recipe
