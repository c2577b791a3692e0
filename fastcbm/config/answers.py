"""The settings for what a job writes."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from fastcbm.config.option import Settings, option
from fastcbm.errors import InputError

USUAL_PREFIX = "predicted_"


class Threshold(NamedTuple):
    """Records over this `score` are kept, and the share `tie_share` of those that equal it."""

    score: float
    tie_share: float = 1

    def __str__(self) -> str:
        return repr(self.score) + f"/{self.tie_share!r}" * (self.tie_share < 1)


def _number(text: str) -> float:
    if math.isnan(number := float(text)):
        raise ValueError(text)
    return number


def _share(text: str) -> float:
    share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if not (0 < share < 1 or (share == 1 and text.endswith("%"))):  # A bare 1 might mean 1%.
        raise ValueError(text)
    return share


def _threshold(text: str) -> Threshold:
    score, slash, ties = text.partition("/")
    return Threshold(_number(score), _share(ties) if slash else 1)


_CUTS: dict[str, tuple[Callable[[str], Any], str]] = {
    "min_score": (_number, "a number"),
    "keep_top": (_share, "a share, such as 10% or 0.1"),
    "threshold": (_threshold, "a number, or what `keep_top` printed"),
}


@dataclass(frozen=True)
class AnswerSettings(Settings):
    """What classifying adds to a record, and which records it keeps.

    With several models, a filter starts with the name of one: `keep_top="quality:10%"`. A record
    must pass the filters of every model.
    """

    panel = "Answers"

    prefix: str = option(USUAL_PREFIX, "The start of the new fields' names.", metavar="TEXT")
    top_k: int | None = option(
        None, "Add this many of the likeliest labels, and their scores.", least=1
    )
    all_scores: bool = option(False, "Add every label's score.")
    abstain_below: float = option(0.0, "Give no label at a score under this.", least=0, most=1)
    keep: tuple[str, ...] = option(
        (), "Write only the records that are given this label.", metavar="LABEL", common=True
    )
    min_score: float | tuple[str, ...] | None = option(
        None, "Write only the records with at least this score.", shown="no limit", common=True
    )
    explain: bool = option(False, "Add the spans of the text that drove each answer.")
    keep_top: float | tuple[str, ...] | None = option(
        None,
        "Write only this share of all records, such as 10%: the best by the score of the label "
        "in `keep`, or by a regression's value.",
        shown="all",
        metavar="SHARE",
        common=True,
    )
    threshold: float | tuple[str, ...] | None = option(
        None, "Cut where an earlier `keep_top` did, which printed this value.", shown="no cut"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        chosen: dict[str, tuple[str, str]] = {}
        for setting, (parse, wanted) in _CUTS.items():
            for entry in self._entries(setting):
                name, _, text = entry.rpartition(":")
                try:
                    parse(text)
                except ValueError:
                    raise InputError(f"`{setting}` must be {wanted}, not {entry!r}.") from None
                other, earlier = chosen.setdefault(name, (setting, entry))
                if other != setting:
                    raise InputError(f"`{other}` and `{setting}` both set the cut. Give one.")
                if earlier != entry:
                    raise InputError(
                        f"`{setting}` takes one value, and was given {earlier!r} and {entry!r}."
                    )

    def _entries(self, setting: str) -> list[str]:
        given = getattr(self, setting)
        return list(map(str, given if isinstance(given, tuple) else [given] * (given is not None)))

    def _parsed(self, setting: str) -> Any:
        return next(map(_CUTS[setting][0], self._entries(setting)), None)

    @property
    def filters(self) -> bool:
        """Whether some records may be left out."""
        return bool(self.keep) or any(map(self._entries, _CUTS))

    @property
    def least_score(self) -> float | None:
        """`min_score` as a number, in the settings of one model."""
        return self._parsed("min_score")

    @property
    def top_share(self) -> float | None:
        """`keep_top` as a number from 0 to 1, in the settings of one model."""
        return self._parsed("keep_top")

    @property
    def known_threshold(self) -> Threshold | None:
        """`threshold` as numbers, in the settings of one model."""
        return self._parsed("threshold")

    def for_model(self, name: str, names: Sequence[str]) -> Self:
        """Return the settings of the model with this one of the `names`. A lone one has ""."""
        if not name:
            for setting in _CUTS:
                if named := [entry for entry in self._entries(setting) if ":" in entry]:
                    raise InputError(
                        f"With one model, `{setting}` takes no name. "
                        f"Write {named[0].rpartition(':')[2]!r}."
                    )
            return self
        filters: dict[str, Any] = {}
        for setting in "keep", *_CUTS:
            filters[setting] = ()
            for entry in self._entries(setting):
                owners = [other for other in names if entry.startswith(f"{other}:")]
                if not owners:
                    raise InputError(
                        f"`{setting}` must start with a model's name and a colon, and {entry!r} "
                        f"does not. The models are {', '.join(names)}."
                    )
                if max(owners, key=len) == name:
                    filters[setting] += (entry[len(name) + 1 :],)
        prefix = f"{'' if self.prefix == USUAL_PREFIX else self.prefix}{name}_"
        return replace(self, prefix=prefix, **filters).for_model("", names)

    def with_thresholds(self, thresholds: Mapping[str, str]) -> Self:
        """Return the settings with the `thresholds` of some models in place of `keep_top`."""
        entries = [f"{name}:{found}" if name else found for name, found in thresholds.items()]
        given = [
            one for one in self._entries("threshold") if one.rpartition(":")[0] not in thresholds
        ]
        return replace(self, keep_top=None, threshold=(*given, *entries))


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
