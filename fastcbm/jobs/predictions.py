"""Makes the fields that `classify` adds to each record, and picks the records to keep."""

import gc
from collections.abc import Sequence
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcbm.config import AnswerSettings, Task
from fastcbm.config.answers import USUAL_PREFIX
from fastcbm.errors import InputError
from fastcbm.jobs.tally import ModelTally, Spread
from fastcbm.probabilities import rounded
from fastcbm.records.added import Categorical, Categories, Column, Lists, Numbers, Objects, where
from fastcbm.records.batch import ANY_ENDING
from fastcbm.records.labels import Label, LabelIndex, clean_label, label_name
from fastcbm.records.writer import Added
from fastcbm.runtime.cut import Cut, Values
from fastcbm.runtime.engine import Engine
from fastcbm.runtime.explanation import explained
from fastcbm.runtime.model import Model
from fastcbm.runtime.scores import Scores, Span
from fastcbm.text.batch import Indices, offsets_of

_EXTRA_FIELDS = "top_labels", "top_scores", "scores", "spans"


class _Given(NamedTuple):
    """The `labels` that some `rows` are given, all `scores` that are written, and who abstains."""

    rows: Indices
    labels: Indices
    scores: NDArray[np.float64]
    abstains: NDArray[np.bool_] | bool


class Answers(NamedTuple):
    """A model's fields for a batch, which records pass its filters, and what they come from."""

    added: Added
    passes: NDArray[np.bool_]
    scores: Scores
    given: _Given


def _typical(labels: Sequence[Label]) -> Label:
    # With 1 and 2.5 among the labels, a typed column has to take the second.
    return max(labels, key=lambda label: isinstance(label, float), default="")


def answer_examples(task: Task, labels: Sequence[Label]) -> dict[str, Any]:
    """Map the fields of an answer, without their prefix, to values of their types."""
    if task == "regression":
        return {"score": 0.5}
    label = _typical(labels)
    return (
        {"label": [label], "score": [0.5]}
        if task == "multi-label"
        else {"label": label, "score": 0.5}
    )


class Predictions:
    """Turns a model's scores into the fields of an output, and applies the filters.

    Parameters
    ----------
    model : Model
        The model that gives the scores.
    settings : AnswerSettings
        Which fields are added, and which records are kept. Its filters name no model.
    flat : bool
        Whether each label's score gets a separate field, for formats that cannot nest.

    Attributes
    ----------
    cut : Cut | None
        What the filters ask of a record. A `keep_top` has no threshold yet, and lets all pass.
    examples : dict[str, Any]
        The name of each new field, with a value of its type.
    """

    def __init__(self, model: Model, settings: AnswerSettings, flat: bool = False) -> None:
        self._task, self._settings, self._flat = model.task, settings, flat
        self._labels = Categories(model.labels)
        self._keys = list(map(label_name, model.labels))
        about_labels = settings.keep, settings.top_k, settings.all_scores, settings.abstain_below
        if model.task == "regression" and any(about_labels):
            raise InputError(
                "A regression model has no labels, so no `keep`, `top_k`, `all_scores` or "
                "`abstain_below`. It takes `min_score`."
            )
        self.cut = self._cut(model) if settings.filters else None
        self.examples = self._examples(model)

    def _cut(self, model: Model) -> Cut:
        settings, least, outputs = self._settings, self._settings.least_score, set()
        for label in settings.keep:
            if (number := LabelIndex(model.labels).find(clean_label(label) or "")) is None:
                raise InputError(f'The model has no label "{label}" to keep {self._listed}.')
            outputs.add(number)
        threshold = settings.known_threshold
        if model.task == "regression":
            score, tie_share = threshold or (-np.inf if least is None else least, 1)
            return Cut((0,), score, tie_share=tie_share)
        if not (threshold or settings.top_share):
            if not 0 <= (least or 0) <= 1:
                raise InputError(f"`min_score` must be between 0 and 1, not {least}.")
            kept = tuple(sorted(outputs) or range(len(self._keys)))
            return Cut(kept, max(least or 0, settings.abstain_below), if_given=True)
        if not outputs:
            raise InputError(
                f"`{'threshold' if threshold else 'keep_top'}` goes by a label's score. "
                f"Name the label with `keep` {self._listed}."
            )
        score, tie_share = threshold or (-np.inf, 1)
        if score > 1:
            raise InputError(f"`threshold` is a probability for this model, and cannot be {score}.")
        return Cut(tuple(sorted(outputs)), score, tie_share=tie_share)

    @property
    def _listed(self) -> str:
        return f"(it has: {', '.join(self._keys[:30])}{', ...' * (len(self._keys) > 30)})"

    def stale_fields(self, given_prefix: str) -> list[str]:
        """List the fields that would be stale, once these answers have replaced an earlier run's.

        Under a `given_prefix` that the user chose, such a field may be the user's. So may a label
        that is named after one of several models, or a score of a label that this one lacks.
        """
        prefix, names = self._settings.prefix, [*_EXTRA_FIELDS, *(f"score_{x}" for x in self._keys)]
        if prefix == USUAL_PREFIX:
            names += ["label", "score_" + ANY_ENDING]
        return [prefix + name for name in names if given_prefix == USUAL_PREFIX]

    def _examples(self, model: Model) -> dict[str, Any]:
        settings = self._settings
        fields, label = answer_examples(model.task, model.labels), _typical(model.labels)
        if settings.top_k:
            fields |= {"top_labels": [label], "top_scores": [0.5]}
        if settings.all_scores:
            each = dict.fromkeys(self._keys, 0.5)
            fields |= {f"score_{key}": 0.5 for key in each} if self._flat else {"scores": each}
        if settings.explain:
            fields["spans"] = [Span(start=0, end=1, text="a", weight=0.5)]
        return {settings.prefix + name: example for name, example in fields.items()}

    def answers(self, engine: Engine, texts: Sequence[str]) -> Answers:
        """Score the `texts` on the `engine`, and return their fields."""
        settings = self._settings
        score = partial(explained, engine) if settings.explain else engine.score
        scores = score(texts, self.cut)
        values, has_text = scores.written_values(), scores.has_tokens
        by_task = {"classification": self._one, "multi-label": self._several}
        columns, given = by_task.get(self._task, self._number)(scores, values)
        if settings.top_k:
            top = np.argsort(-scores.logits, axis=1, kind="stable")[:, : settings.top_k]
            offsets = np.arange(len(top) + 1) * top.shape[1]
            best = Numbers(rounded(np.take_along_axis(values, top, 1)).ravel())
            columns += [
                Lists(Categorical(self._labels, top.ravel()), offsets),
                Lists(best, offsets),
            ]
        if settings.all_scores:
            each: list[Column] = list(map(Numbers, rounded(values).T))
            columns += each if self._flat else [Objects(dict(zip(self._keys, each, strict=True)))]
        fields: list[Sequence[Any]] = [where(has_text, column) for column in columns]
        if settings.explain:
            pairs = zip(scores.spans or [[]] * len(texts), has_text.tolist(), strict=True)
            fields.append([spans if is_scored else None for spans, is_scored in pairs])
        passes = self.cut.passes(scores, texts, values) if self.cut else np.ones_like(has_text)
        return Answers(dict(zip(self.examples, fields, strict=True)), passes, scores, given)

    def _number(self, scores: Scores, values: Values) -> tuple[list[Column], _Given]:
        numbers, nothing = values[:, 0].astype(np.float64), np.zeros(0, np.int64)
        return [Numbers(numbers)], _Given(nothing, nothing, numbers[scores.has_tokens], False)

    def _one(self, scores: Scores, values: Values) -> tuple[list[Column], _Given]:
        best = scores.best()
        score = rounded(values.take(best + np.arange(0, values.size, values.shape[1])))
        abstains = score < self._settings.abstain_below
        rows = np.flatnonzero(scores.has_tokens & ~abstains)
        columns = [where(~abstains, Categorical(self._labels, best)), Numbers(score)]
        return columns, _Given(rows, best[rows], score[scores.has_tokens], abstains)

    def _several(self, scores: Scores, values: Values) -> tuple[list[Column], _Given]:
        written, given = rounded(values), scores.given() & scores.has_tokens[:, None]
        confident = given & (written >= self._settings.abstain_below)
        rows, labels = scores.ranked_pairs(confident)
        counts, chosen = np.bincount(rows, minlength=len(written)), written[rows, labels]
        items: list[Column] = [Categorical(self._labels, labels), Numbers(chosen)]
        columns: list[Column] = [Lists(column, offsets_of(counts)) for column in items]
        return columns, _Given(rows, labels, chosen, given.any(axis=1) & (counts == 0))

    def tally(self, answers: Answers, kept: NDArray[np.bool_]) -> ModelTally:
        """Count a batch's `answers`, given which of its records are `kept`."""
        has_text, given = answers.scores.has_tokens, answers.given
        scored, labels = int(np.count_nonzero(has_text)), self._counted(given.labels)
        return ModelTally(
            scored=scored,
            without_text=len(has_text) - scored,
            abstained=int(np.count_nonzero(has_text & given.abstains)),
            by_network=answers.scores.by_network,
            by_convolutions=answers.scores.by_convolutions,
            labels=labels,
            kept_labels=labels if kept.all() else self._counted(given.labels[kept[given.rows]]),
            scores=Spread.of(given.scores),
        )

    def _counted(self, labels: Indices) -> dict[str, int]:
        counts = np.bincount(labels)
        return {self._keys[label]: int(counts[label]) for label in np.flatnonzero(counts).tolist()}


class Explainer:
    """Gives each text's answer from a `model`, and its spans, as one dict."""

    def __init__(self, model: Model) -> None:
        self._predictions = Predictions(model, AnswerSettings(prefix="", explain=True))

    def answers(self, engine: Engine, texts: Sequence[str]) -> list[dict[str, Any]]:
        # They hold no cycles, and searching millions for some would take longer than making them.
        if collects := gc.isenabled():
            gc.disable()
        try:
            added = self._predictions.answers(engine, texts).added
            labels = added.get("label") or repeat(None)
            return [
                {"label": label, "score": score, "spans": spans}
                for label, score, spans in zip(labels, added["score"], added["spans"], strict=False)
            ]
        finally:
            if collects:
                gc.enable()
