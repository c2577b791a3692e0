"""A training run, from labelled texts to the best model that it passed through."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch

from fastcbm import cpu
from fastcbm.config import RunSettings, TrainSettings
from fastcbm.errors import InputError
from fastcbm.nn.fused import FusedNetwork
from fastcbm.records.labels import Label, label_key
from fastcbm.runtime.engine import Engine
from fastcbm.runtime.model import Epoch, Model, TrainingRecord
from fastcbm.text.embeddings import starting_embeddings
from fastcbm.text.tokenizer import TokenRules
from fastcbm.training.dataset import Dataset, distinct_labels, shuffled_batches, stratified_split
from fastcbm.training.fidelity import SAMPLE_TEXTS, measure_changed_labels
from fastcbm.training.observer import Observer
from fastcbm.training.trainer import Trainer

Examples = Iterable[tuple[str, Label | None]]

PATIENCE_EPOCHS = 3


def train(
    examples: Examples,
    settings: TrainSettings,
    threads: int,
    valid_examples: Examples | None = None,
    observer: Observer | None = None,
) -> Model:
    observer = observer or Observer()
    rng = np.random.default_rng(settings.seed)
    observer.stage("Reading")
    texts, given = _usable(examples, "training", observer)
    labels = distinct_labels(given)
    class_of = {label_key(label): index for index, label in enumerate(labels)}
    classes = np.array([class_of[label_key(label)] for label in given])
    if valid_examples is None:
        train_rows, valid_rows = stratified_split(classes, rng)
    else:
        valid_texts, valid_given = _usable(valid_examples, "validation", observer)
        if not valid_texts:
            raise InputError("The validation data has no record with both a text and a label.")
        train_rows, valid_rows = (
            np.arange(len(texts)),
            len(texts) + rng.permutation(len(valid_texts)),
        )
        texts += valid_texts
        classes = np.append(classes, [class_of.get(label_key(label), -1) for label in valid_given])

    observer.stage("Loading embeddings")
    tokenizer, table = starting_embeddings(
        settings.embeddings, [texts[row] for row in train_rows], rng
    )
    data = Dataset(tokenizer.encode(texts, threads), classes)
    training, valid = data.take(train_rows), data.take(valid_rows)
    record = TrainingRecord(settings.embeddings, len(training), len(valid), 0, ())
    counts = np.bincount(training.classes).tolist()
    best = Model(settings.arch, settings.network, tokenizer, labels, counts, {}, record)

    with _torch_state(settings.seed, threads):
        network = FusedNetwork(settings.network, torch.from_numpy(table), len(labels))
        trainer = Trainer(
            network, settings, tokenizer.unknown_id, math.ceil(len(training) / settings.batch_size)
        )
        epochs: list[Epoch] = []
        for number in range(1, settings.epochs + 1):
            batches = shuffled_batches(training.texts.lengths, settings.batch_size, rng)
            total = 0.0
            for done, rows in enumerate(batches, 1):
                total += trainer.step(training.take(rows), rng)
                observer.step(number, done, len(batches), total / done)
            candidate = replace(best, weights=trainer.averaged_weights())
            epochs.append(
                Epoch(number, total / len(batches), *_validate(candidate, valid, threads))
            )
            leader = max(epochs, key=lambda epoch: (epoch.valid_accuracy, -epoch.valid_loss))
            best = candidate if leader.number == number else best
            observer.epoch(epochs[-1], leader.number == number)
            if (
                number - max(leader.number, min(epochs, key=lambda e: e.valid_loss).number)
                >= PATIENCE_EPOCHS
            ):
                break

    observer.stage("Checking int8 and bf16")
    sample = data.texts.take(np.append(valid_rows, train_rows[:SAMPLE_TEXTS])[:SAMPLE_TEXTS])
    record = replace(record, best_epoch=leader.number, epochs=tuple(epochs))
    return replace(
        best, training=record, changed_labels=measure_changed_labels(best, sample, threads)
    )


def _usable(examples: Examples, purpose: str, observer: Observer) -> tuple[list[str], list[Label]]:
    split = TokenRules(strip_accents=True).splitter().split
    texts, labels, skipped = [], [], 0
    for text, label in examples:
        if label is None or not split(text):
            skipped += 1
        else:
            texts.append(text)
            labels.append(label)
    if skipped:
        observer.note(f"Skipped {skipped:,} {purpose} records that have no text or no label.")
    return texts, labels


def _validate(model: Model, valid: Dataset, threads: int) -> tuple[float, float]:
    """The loss and the accuracy."""
    settings = RunSettings("bf16" if cpu.build().has_bf16_dot else "fp32", threads)
    logits = torch.from_numpy(Engine(model, settings).score_tokens(valid.texts).logits)
    classes = torch.from_numpy(valid.classes)
    loss = torch.nn.functional.cross_entropy(logits, classes, ignore_index=-1)
    return loss.item(), (logits.argmax(1) == classes).double().mean().item()


@contextmanager
def _torch_state(seed: int, threads: int) -> Iterator[None]:
    """Seed torch and set its threads, and give the caller theirs back."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(before)
