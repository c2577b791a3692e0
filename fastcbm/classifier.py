"""The Python API."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastcbm.config import Arch, NetworkConfig, PrecisionChoice, RunSettings, TrainSettings
from fastcbm.errors import InputError
from fastcbm.records.labels import clean_label
from fastcbm.records.reader import BATCH_RECORDS, clean_text
from fastcbm.runtime.engine import Engine, Scores
from fastcbm.runtime.model import Model
from fastcbm.runtime.model_file import load_model, save_model


class Classifier:
    """A text classifier. Its settings are named as the flags of `fastcbm train` and `classify` are."""

    def __init__(
        self,
        *,
        arch: Arch = TrainSettings.arch,
        embeddings: str | os.PathLike[str] = TrainSettings.embeddings,
        epochs: int = TrainSettings.epochs,
        batch_size: int = TrainSettings.batch_size,
        learning_rate: float = TrainSettings.learning_rate,
        seed: int = TrainSettings.seed,
        network: NetworkConfig = TrainSettings.network,
        precision: PrecisionChoice = RunSettings.precision,
        threads: int | None = RunSettings.threads,
    ) -> None:
        self.arch = arch
        self.embeddings = embeddings
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.seed = seed
        self.network = network
        self.precision = precision
        self.threads = threads
        self._model: Model | None = None
        self._running: tuple[object, Engine] | None = None

    def fit(self, texts: Iterable[object], labels: Iterable[object]) -> Self:
        """Train a new model. Rows without a text or a label are skipped."""
        from fastcbm.training.loop import train

        settings = TrainSettings(
            self.arch,
            os.fspath(self.embeddings),
            self.epochs,
            self.batch_size,
            self.learning_rate,
            self.seed,
            self.network,
        )
        threads = RunSettings(self.precision, self.threads).thread_count
        texts, labels = list(_items(texts, "texts")), list(_items(labels, "labels"))
        if len(texts) != len(labels):
            raise InputError(f"There are {len(texts)} texts but {len(labels)} labels.")
        plain = (label.item() if isinstance(label, np.generic) else label for label in labels)
        examples = zip(map(clean_text, texts), map(clean_label, plain), strict=True)
        return self._adopt(train(examples, settings, threads))

    def predict(self, texts: Iterable[object]) -> NDArray[Any]:
        """Each text's likeliest label."""
        labels = [self.classes_.take(scores.logits.argmax(1)) for scores in self._scores(texts)]
        return labels[0] if len(labels) == 1 else np.concatenate(labels)

    def predict_proba(self, texts: Iterable[object]) -> NDArray[np.float32]:
        """[texts, classes], in the order of `classes_`. An empty text gets the training set's shares."""
        return np.concatenate([scores.probabilities() for scores in self._scores(texts)])

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        save_model(self.model, path, overwrite)

    @property
    def model(self) -> Model:
        if self._model is None:
            raise InputError("This Classifier has no model yet. Call fit, or use fastcbm.load.")
        return self._model

    @property
    def engine(self) -> Engine:
        """What scores texts, with today's `precision` and `threads`."""
        key = self.precision, self.threads
        if self._running is None or self._running[0] != key:
            self._running = key, Engine(self.model, RunSettings(*key))
        return self._running[1]

    def _adopt(self, model: Model) -> Self:
        self._model, self._running = model, None
        self.classes_ = np.array(model.labels, object if isinstance(model.labels[0], str) else None)
        return self

    def _scores(self, texts: Iterable[object]) -> Iterator[Scores]:
        engine, cleaned = self.engine, map(clean_text, _items(texts, "texts"))
        while True:
            batch = tuple(islice(cleaned, BATCH_RECORDS))
            yield engine.score(batch)
            if len(batch) < BATCH_RECORDS:
                return

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_running": None}


def _items(values: Iterable[object], name: str) -> Iterable[object]:
    """Refuse what would iterate, but over its characters or its column names."""
    if isinstance(values, str | bytes | dict) or getattr(values, "ndim", 1) != 1:
        raise InputError(f"{name} must be a list or one column, not a {type(values).__name__}.")
    return values


def load(
    path: str | os.PathLike[str],
    *,
    precision: PrecisionChoice = RunSettings.precision,
    threads: int | None = RunSettings.threads,
) -> Classifier:
    """Open a model file, with neither torch nor a network."""
    RunSettings(precision, threads)
    model = load_model(path)
    classifier = Classifier(
        arch=model.arch,
        embeddings=model.training.embeddings,
        network=model.config,
        precision=precision,
        threads=threads,
    )
    return classifier._adopt(model)
