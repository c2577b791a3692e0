"""A model as a step in a user's Ray Data pipeline."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastcbm.config import AnswerSettings, RunSettings
from fastcbm.errors import InputError
from fastcbm.jobs.predictions import Predictions
from fastcbm.records.batch import columns_besides
from fastcbm.records.fields import descend, find, missing
from fastcbm.records.texts import clean_text
from fastcbm.runtime.engine import Engine
from fastcbm.runtime.model_file import load_model


class BatchClassifier:
    """A step for `Dataset.map_batches` that adds the fields that `classify` writes.

    It takes numpy, pandas and Arrow batches, and returns the same kind.

    Parameters
    ----------
    model : str | os.PathLike[str]
        The model's file, which every worker must be able to read.
    text_field : str | Sequence[str] | None
        The column that holds the text, or several columns to join. None takes those that the model
        was trained on, or `text` if a batch has that and lacks them.
    answers : AnswerSettings | None
        Which fields to add and which records to keep. None adds the label and its score.
    threads : int
        The number of threads of each worker.
    overwrite : bool
        Whether a batch's old predictions are replaced. Otherwise they are an error.
    **running
        Further keywords for `fastcbm.load`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        text_field: str | Sequence[str] | None = None,
        answers: AnswerSettings | None = None,
        threads: int = 1,
        overwrite: bool = False,
        **running: Any,
    ) -> None:
        self._engine = Engine(load_model(model), RunSettings(threads=threads, **running))
        self._named = [text_field] if isinstance(text_field, str) else text_field
        answers, self._overwrite = (answers or AnswerSettings()).for_model("", [""]), overwrite
        if answers.keep_top:
            raise InputError(
                "A step sees one batch at a time, so it cannot take `keep_top`. "
                "Give it the `threshold` that `classify` finds."
            )
        self._predictions, self._prefix = Predictions(self._engine.model, answers), answers.prefix

    def __call__(self, batch: Any) -> Any:
        import pyarrow as pa

        is_arrow = isinstance(batch, pa.Table)
        names = batch.column_names if is_arrow else list(batch.keys())
        columns, old = [], set[str]()
        if self._overwrite and not self._predictions.examples.keys().isdisjoint(names):
            stale = self._predictions.stale_fields(self._prefix)
            fresh = {names[column] for column in columns_besides(stale, names)}
            old = {*self._predictions.examples, *(set(names) - fresh)}
        for name in self._named or self._usual_fields(names):
            if not (field := find(name, names, nested=True)):
                raise InputError(missing("The batch", "column", name, names, "text_field"))
            old.discard(names[field.column])
            column = batch[names[field.column]]
            cells = column.to_pylist() if is_arrow else column.tolist()
            columns.append(descend(cells, field.inside))
        names = [name for name in names if name not in old]
        if taken := set(names) & set(self._predictions.examples):
            raise InputError(
                f'The batch already has "{min(taken)}". Give `answers` another prefix.'
            )
        texts = ["\n".join(map(clean_text, parts)) for parts in zip(*columns, strict=True)]
        added, kept, *_ = self._predictions.answers(self._engine, texts)
        if is_arrow:
            batch = batch.drop_columns(sorted(old.intersection(batch.column_names)))
            for name, values in added.items():
                kind = pa.infer_type([self._predictions.examples[name]])
                batch = batch.append_column(name, pa.array(list(values), kind))
            return batch.filter(kept)
        arrays = {name: np.fromiter(values, object, len(values)) for name, values in added.items()}
        if isinstance(batch, Mapping):
            whole = {name: batch[name] for name in names} | arrays
            return {name: values[kept] for name, values in whole.items()}
        return batch.drop(columns=old, errors="ignore").assign(**arrays)[kept]

    def _usual_fields(self, names: list[str]) -> Sequence[str]:
        trained = self._engine.model.training.text_fields
        if trained and not any(map(str.isdecimal, trained)):
            fits = all(find(name, names, nested=True) for name in trained)
            return trained if fits or not find("text", names) else ["text"]
        return ["text"]
