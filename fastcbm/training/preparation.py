"""Everything before the first step: read, check, split, tokenise, and choose the start."""

import json
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from fastcbm.config import TrainSettings
from fastcbm.errors import InputError
from fastcbm.records.labels import Label, label_key
from fastcbm.runtime.model import Model, TrainingRecord
from fastcbm.runtime.model_file import load_model
from fastcbm.text.batch import Batch
from fastcbm.text.embeddings import extend, starting_embeddings
from fastcbm.training.audit import audit
from fastcbm.training.corpus import Corpus, Examples, Indices, TokenFile
from fastcbm.training.objectives import Classification, MultiLabel, Objective, Regression
from fastcbm.training.observer import Observer
from fastcbm.training.split import stratified_split


@dataclass(frozen=True)
class Prepared:
    settings: TrainSettings
    tokens: TokenFile
    objective: Objective
    train: Indices
    valid: Indices
    blank: Model
    """The model to be. Of its weights it has only the starting embeddings."""
    init: Model | None


def prepare(
    examples: Examples,
    valid_examples: Examples | None,
    settings: TrainSettings,
    threads: int,
    files: ExitStack,
    folder: Path | None,
    observer: Observer,
) -> Prepared:
    """Temporary files go to `folder`, and last as long as `files`."""
    rng = np.random.default_rng(settings.seed)
    init = load_model(settings.init) if settings.init else None
    task = init.task if init and settings.task == "auto" else settings.task
    observer.stage("Reading")
    corpus = Corpus(files, folder, task == "regression", threads)
    training_rows = _read(corpus, examples, "training", observer)
    if valid_examples is not None:
        _read(corpus, valid_examples, "validation", observer)

    objective = _objective(corpus, task, init)
    if valid_examples is None:
        train, valid = stratified_split(objective.strata(), corpus.digests, rng)
    else:
        train, valid = (
            rng.permutation(training_rows),
            training_rows + rng.permutation(len(corpus) - training_rows),
        )
    _check_learnable(objective, train, len(corpus))
    for finding in audit(corpus, objective, train, valid, valid_examples is not None):
        observer.note(finding)
    if not len(valid):
        observer.note(
            "No class has two different texts, so the validation score is on the training rows."
        )
        valid = train
    objective.adapt(train, settings.class_weights == "balanced")

    observer.stage("Loading embeddings")
    if init:
        tokenizer, table = extend(
            init.tokenizer, init.weights["embeddings"].astype(np.float32), corpus.texts(train), rng
        )
    else:
        tokenizer, table = starting_embeddings(settings.embeddings, corpus.texts(train), rng)
    embeddings = table.astype(np.float16)
    observer.stage("Tokenising")
    tokens = corpus.tokenise(tokenizer)

    carried = [weight for _, weight in sorted(init.weights.items())] if init else []
    fingerprint = _fingerprint(settings, objective, tokens, [valid, embeddings, *carried])
    source = init.training.embeddings if init else settings.embeddings
    # A model is passed around, and should not tell where its author keeps their files.
    source = Path(source).name if Path(source).exists() else source
    record = TrainingRecord(source, len(train), len(valid), objective.metric, fingerprint)
    blank = Model(
        arch=init.arch if init else settings.arch,
        config=init.config if init else settings.network,
        tokenizer=tokenizer,
        task=objective.task,
        labels=objective.labels,
        priors=objective.priors.tolist(),
        weights={"embeddings": embeddings},
        training=record,
    )
    return Prepared(settings, tokens, objective, train, valid, blank, init)


def _fingerprint(
    settings: TrainSettings, objective: Objective, tokens: TokenFile, arrays: list[NDArray[Any]]
) -> str:
    # Paths are left out: what they held is hashed, and a run may move.
    pathless = replace(settings, embeddings="", init=None)
    digest = xxhash.xxh3_128(
        json.dumps([asdict(pathless), objective.labels, tokens.digest]).encode()
    )
    for values in (objective.signatures(), *arrays):
        digest.update(values.data)
    return digest.hexdigest()


def _read(corpus: Corpus, examples: Examples, purpose: str, observer: Observer) -> int:
    before = len(corpus)
    for count, lack in zip(corpus.add(examples), ("label", "text"), strict=True):
        if count:
            observer.note(f"Skipped {purpose} rows with no {lack}: {count:,}.")
    if len(corpus) == before:
        raise InputError(f"The {purpose} data is empty: no record has both a text and a label.")
    return len(corpus)


def _objective(corpus: Corpus, task: str, init: Model | None) -> Objective:
    if task == "regression":
        return Regression(corpus.numbers)
    classes = corpus.classes
    if task == "classification" and (classes.lengths != 1).any():
        raise InputError(
            "Some records have several labels or an empty list. Use --task multi-label."
        )
    labels = _sorted_labels([*(init.labels if init else []), *corpus.labels])
    place = {label_key(label): index for index, label in enumerate(labels)}
    renumbered = np.array([place[label_key(label)] for label in corpus.labels], np.int32)[
        classes.ids
    ]
    several = task == "multi-label" or (task == "auto" and corpus.has_lists)
    return (MultiLabel if several else Classification)(labels, Batch(renumbered, classes.offsets))


def _sorted_labels(labels: list[Label]) -> list[Label]:
    """Where strings and numbers are mixed, all become strings."""
    by_key = {label_key(label): label for label in reversed(labels)}
    mixed = len({isinstance(label, str) for label in by_key.values()}) > 1
    return sorted(by_key if mixed else by_key.values())


def _check_learnable(objective: Objective, train: Indices, rows: int) -> None:
    signatures = objective.signatures()
    if np.ptp(signatures[train]) == 0 and (objective.labels or np.ptp(signatures) == 0):
        present = [objective.labels[i] for i in np.flatnonzero(objective.label_counts(train))]
        which = f" ({', '.join(map(label_key, present))})" if present else ""
        raise InputError(
            f"Every training record has the same label{which}. "
            "Training needs at least two classes or values."
        )
    if objective.task == "classification" and len(objective.labels) > max(20, rows * 0.9):
        raise InputError(
            f"There are {len(objective.labels):,} labels in {rows:,} records, "
            "so nearly each has its own. "
            "Check --label-field, or use --task regression to predict a number."
        )
