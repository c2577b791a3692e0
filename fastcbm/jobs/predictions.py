"""Makes the fields that `classify` adds to each record, and picks the records to keep."""

import gc
from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcbm.config import AnswerSettings, Task
from fastcbm.errors import InputError
from fastcbm.probabilities import rounded
from fastcbm.records.labels import Label, LabelIndex, clean_label, label_name
from fastcbm.records.writer import Added
from fastcbm.runtime.engine import Engine
from fastcbm.runtime.explanation import explained
from fastcbm.runtime.model import Model
from fastcbm.runtime.scores import Scores, Span

_Values = NDArray[np.floating[Any]]
_Answers = tuple[list[list[Any]], Any, Any]
"""The columns of the answers, which records pass the filters, and which abstain."""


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
        Which fields are added, and which records are kept.
    flat : bool
        Whether each label's score gets a separate field, for formats that cannot nest.
    """

    def __init__(self, model: Model, settings: AnswerSettings, flat: bool = False) -> None:
        self._task, self._settings, self._flat = model.task, settings, flat
        self._labels = np.array(model.labels, object)
        self._keys = list(map(label_name, model.labels))
        about_labels = settings.keep, settings.top_k, settings.all_scores, settings.abstain_below
        if model.task == "regression" and any(about_labels):
            raise InputError(
                "A regression model has no labels, so no `keep`, `top_k`, `all_scores` or "
                "`abstain_below`. It takes `min_score`."
            )
        if model.task != "regression" and not 0 <= (settings.min_score or 0) <= 1:
            raise InputError(f"`min_score` must be between 0 and 1, not {settings.min_score}.")
        self._kept = np.full(len(self._keys), not settings.keep)
        for label in settings.keep:
            if (number := LabelIndex(model.labels).find(clean_label(label) or "")) is None:
                shown = ", ".join(self._keys[:30]) + ", ..." * (len(self._keys) > 30)
                raise InputError(f'The model has no label "{label}" to keep (it has: {shown}).')
            self._kept[number] = True
        self.examples = self._examples(model)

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

    def score(self, engine: Engine, texts: Sequence[str]) -> Scores:
        """Score the `texts` on the `engine`, with their spans if those are to be written."""
        return explained(engine, texts) if self._settings.explain else engine.score(texts)

    def of(self, scores: Scores) -> tuple[Added, NDArray[np.bool_], int]:
        """Return the fields for the `scores`, which records pass, and how many abstain."""
        settings, values = self._settings, scores.values()
        by_task = {"classification": self._one, "multi-label": self._several}
        columns, passes, abstains = by_task.get(self._task, self._number)(scores, values)
        if settings.top_k:
            top = np.argsort(-scores.logits, axis=1, kind="stable")[:, : settings.top_k]
            columns.append(self._labels[top].tolist())
            columns.append(rounded(np.take_along_axis(values, top, 1)).tolist())
        if settings.all_scores and self._flat:
            columns += rounded(values).T.tolist()
        elif settings.all_scores:
            rows = rounded(values).tolist()
            columns.append([dict(zip(self._keys, row, strict=True)) for row in rows])
        if settings.explain:
            columns.append(list(scores.spans or []))
        for place in np.flatnonzero(~scores.has_tokens).tolist():
            for column in columns:
                column[place] = None
        kept = passes & scores.has_tokens if settings.filters else np.ones_like(passes)
        abstained = int(np.count_nonzero(abstains & scores.has_tokens))
        return dict(zip(self.examples, columns, strict=True)), kept, abstained

    def _number(self, scores: Scores, values: _Values) -> _Answers:
        numbers = values[:, 0].astype(str).astype(np.float64)  # Only the digits that its type has.
        least = self._settings.min_score
        return [numbers.tolist()], numbers >= (-np.inf if least is None else least), False

    def _one(self, scores: Scores, values: _Values) -> _Answers:
        best = scores.logits.argmax(axis=1)
        score = rounded(values[np.arange(len(best)), best])
        labels, abstains = self._labels[best], score < self._settings.abstain_below
        labels[abstains] = None
        passes = self._kept[best] & ~abstains & (score >= (self._settings.min_score or 0))
        return [labels.tolist(), score.tolist()], passes, abstains

    def _several(self, scores: Scores, values: _Values) -> _Answers:
        written, given = rounded(values), scores.given()
        confident = given & (written >= self._settings.abstain_below)
        chosen = list(scores.ranked(confident))
        labels = [self._labels[classes].tolist() for classes in chosen]
        chosen_scores = [written[row, classes].tolist() for row, classes in enumerate(chosen)]
        passes = (confident & self._kept & (written >= (self._settings.min_score or 0))).any(axis=1)
        return [labels, chosen_scores], passes, given.any(axis=1) & ~confident.any(axis=1)


class Explainer:
    """Gives each text's answer from a `model`, and its spans, as one dict."""

    def __init__(self, model: Model) -> None:
        self._predictions = Predictions(model, AnswerSettings(prefix="", explain=True))

    def answers(self, engine: Engine, texts: Sequence[str]) -> list[dict[str, Any]]:
        # They hold no cycles, and searching millions for some would take longer than making them.
        if collects := gc.isenabled():
            gc.disable()
        try:
            added = self._predictions.of(explained(engine, texts))[0]
            labels = added.get("label") or repeat(None)
            return [
                {"label": label, "score": score, "spans": spans}
                for label, score, spans in zip(labels, added["score"], added["spans"], strict=False)
            ]
        finally:
            if collects:
                gc.enable()
