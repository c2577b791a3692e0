"""The settings for what a job writes."""

from dataclasses import dataclass

from fastcbm.config.option import Settings, option
from fastcbm.errors import InputError


@dataclass(frozen=True)
class AnswerSettings(Settings):
    """What classifying adds to a record, and which records it keeps."""

    panel = "Answers"

    prefix: str = option("predicted_", "The start of the new fields' names.", metavar="TEXT")
    top_k: int | None = option(
        None, "Add this many of the likeliest labels, and their scores.", least=1
    )
    all_scores: bool = option(False, "Add every label's score.")
    abstain_below: float = option(0.0, "Give no label at a score under this.", least=0, most=1)
    keep: tuple[str, ...] = option(
        (), "Write only the records that are given this label.", metavar="LABEL", common=True
    )
    min_score: float | None = option(
        None, "Write only the records with at least this score.", common=True
    )
    explain: bool = option(False, "Add the spans of the text that drove each answer.")

    @property
    def filters(self) -> bool:
        """Whether some records may be left out."""
        return bool(self.keep) or self.min_score is not None


@dataclass(frozen=True)
class Shard:
    """One of several equal parts of a job's input.

    Parameters
    ----------
    index : int
        Which part, from 0.
    count : int
        The number of parts.
    """

    index: int
    count: int

    def __post_init__(self) -> None:
        if not 0 <= self.index < self.count:
            raise InputError(
                f"There is no shard {self.index}/{self.count}. They count from 0, as in 0/4 to 3/4."
            )
