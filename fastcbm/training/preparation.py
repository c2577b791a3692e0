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
from fastcbm.records.labels import label_key
from fastcbm.runtime.model import Model, TrainingRecord
from fastcbm.runtime.model_file import load_model
from fastcbm.text.batch import Indices
from fastcbm.text.embeddings import check_source, extend, starting_embeddings
from fastcbm.training.audit import audit
from fastcbm.training.corpus import Corpus, Examples, TokenFile
from fastcbm.training.objectives import Objective
from fastcbm.training.observer import Observer
from fastcbm.training.split import stratified_split
from fastcbm.training.targets import Targets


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
    replace(settings, task=task)  # Checks the other settings against that task.
    check_source(settings.embeddings)
    observer.stage("Reading")
    targets = Targets(task, init.labels if init else [])
    corpus = Corpus(files, folder, targets, threads)
    training_rows = _read(corpus, examples, "training", observer)
    targets.close()
    if valid_examples is not None:
        _read(corpus, valid_examples, "validation", observer)

    objective = targets.objective()
    if valid_examples is None:
        train, valid = stratified_split(objective.strata(), corpus.digests, rng)
    else:
        train, valid = (
            rng.permutation(training_rows),
            training_rows + rng.permutation(len(corpus) - training_rows),
        )
    _check_learnable(objective, train, training_rows)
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
    for flaw, count in corpus.add(examples).items():
        observer.note(f"Skipped {purpose} rows with {flaw}: {count:,}.")
    if len(corpus) == before:
        raise InputError(
            f"The {purpose} data is empty: no record has both a text and a usable label."
        )
    return len(corpus)


def _check_learnable(objective: Objective, train: Indices, rows: int) -> None:
    signatures, present = objective.signatures(), np.flatnonzero(objective.label_counts(train))
    if np.ptp(signatures[train]) == 0 and (objective.labels or np.ptp(signatures) == 0):
        which = (
            f" ({', '.join(label_key(objective.labels[i]) for i in present)})"
            if len(present)
            else ""
        )
        raise InputError(
            f"Every training record has the same label{which}. "
            "Training needs at least two classes or values."
        )
    if objective.task == "classification" and len(present) > max(20, rows * 0.9):
        raise InputError(
            f"There are {len(present):,} labels in {rows:,} records, "
            "so nearly each has its own. "
            "Check --label-field, or use --task regression to predict a number."
        )
