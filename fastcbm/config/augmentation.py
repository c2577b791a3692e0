"""The settings for making changed copies of texts."""

from dataclasses import dataclass
from typing import Literal

from fastcbm.config.option import Settings, option
from fastcbm.errors import InputError

AugmentMethod = Literal["synonym", "insert", "swap", "delete", "translate"]


@dataclass(frozen=True)
class AugmentSettings(Settings):
    """How changed copies of a text are made."""

    panel = "Augmentation"

    copies: int = option(
        4, "The number of changed copies of each text.", least=1, most=100, needs=("augment",)
    )
    methods: tuple[AugmentMethod, ...] = option(
        ("synonym", "insert", "swap", "delete"),
        "How a copy is changed. The copies take several methods in turn.",
        shown="all but translate",
        flag="method",
        needs=("augment",),
    )
    word_share: float = option(
        0.1,
        "The share of a text's words that a copy changes, and one at least.",
        least=0,
        most=1,
        needs=("synonym", "insert", "swap", "delete"),
    )
    translators: tuple[str, ...] = option(
        ("Helsinki-NLP/opus-mt-en-de", "Helsinki-NLP/opus-mt-de-en"),
        "Two Hugging Face models: one to translate a text, and one to translate it back.",
        shown="Opus-MT, through German",
        flag="translator",
        needs=("translate",),
        metavar="MODEL",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.methods:
            raise InputError("`methods` must name one method at least.")
        if len(self.methods) > self.copies and self.methods != AugmentSettings.methods:
            raise InputError(
                f"Each copy takes one method. Give `copies={len(self.methods)}` or more."
            )
        if len(self.translators) != 2:
            raise InputError(
                "`translators` takes two models: for the way out, and for the way back."
            )
        if self.translators != AugmentSettings.translators and "translate" not in self.methods:
            raise InputError('`translators` needs `methods="translate"`.')
