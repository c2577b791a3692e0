import time
from pathlib import Path
from typing import Annotated

import typer

from fastcbm.config import (
    Arch,
    ClassWeights,
    ReadSettings,
    RecipeName,
    RunSettings,
    TaskChoice,
    TrainSettings,
)
from fastcbm.errors import Interrupted
from fastcbm.example import EXAMPLE_PATH
from fastcbm.records.files import check_readable, check_writable
from fastcbm.records.reader import read_labelled
from fastcbm.runtime.engine import resolve_precision
from fastcbm.runtime.model import Model

from . import options
from .render import print_table, say


def train(
    data: Annotated[
        list[Path] | None,
        typer.Argument(
            help="Labelled JSONL files, plain or gzip.", show_default="a built-in example"
        ),
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The model file to write.")
    ] = options.MODEL_PATH,
    valid: Annotated[
        Path | None, typer.Option(help="Validation records.", show_default="a tenth of the data")
    ] = None,
    arch: Annotated[Arch, typer.Option(help="The architecture.")] = TrainSettings.arch,
    embeddings: Annotated[
        str,
        typer.Option(help="minilm, none, a word-vector file, or a BERT-style hub model or folder."),
    ] = TrainSettings.embeddings,
    init: Annotated[Path | None, typer.Option(help="A trained model to go on from.")] = None,
    task: Annotated[
        TaskChoice, typer.Option(help="auto: multi-label where labels are lists.")
    ] = TrainSettings.task,
    class_weights: Annotated[
        ClassWeights, typer.Option(help="balanced: every class counts as much, however rare.")
    ] = TrainSettings.class_weights,
    recipe: Annotated[
        RecipeName, typer.Option(help="plain: one pass a step. default spends more, for accuracy.")
    ] = TrainSettings.recipe,
    epochs: Annotated[
        int, typer.Option(help="The most epochs; training stops once it no longer gains.")
    ] = TrainSettings.epochs,
    batch_size: Annotated[
        int | None, typer.Option(help="Texts in a step.", show_default="32, or 64 for a large set")
    ] = TrainSettings.batch_size,
    learning_rate: Annotated[
        float, typer.Option(help="AdamW's learning rate.")
    ] = TrainSettings.learning_rate,
    seed: Annotated[
        int, typer.Option(help="Seeds the split, the weights and the order.")
    ] = TrainSettings.seed,
    text_fields: options.TextFields = None,
    label_field: options.LabelField = ReadSettings.label_field,
    threads: options.Threads = RunSettings.threads,
    device: options.Device = RunSettings.device,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the last checkpoint, if there is one.")
    ] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Train a model on labelled texts.

    Example: fastcbm train tickets.jsonl --text-field body --label-field topic
    """
    start = time.perf_counter()
    settings = TrainSettings(
        arch=arch,
        embeddings=embeddings,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        seed=seed,
        task=task,
        recipe=recipe,
        class_weights=class_weights,
        init=str(init) if init else None,
    )
    running = RunSettings(threads=threads, device=device)
    reading = options.read_settings(text_fields, label_field)
    if not data:
        say("No data given: training on the built-in example of model-labelled support messages.")
        data = [EXAMPLE_PATH]
    inputs = [*data, *filter(None, [valid, init])]
    for path in inputs:
        check_readable(path)
    check_writable(output, overwrite or resume, [*inputs, Path(embeddings)], streams=False)

    from fastcbm.training.run import train_to_file

    from .train_display import TrainDisplay

    examples, held_out = (
        read_labelled(data, reading),
        read_labelled([valid], reading) if valid else None,
    )
    try:
        with TrainDisplay() as display:
            model = train_to_file(
                examples,
                output,
                settings,
                running,
                held_out,
                display,
                resume=resume,
                overwrite=overwrite,
            )
    except Interrupted as stop:
        say(f"Stopped. {stop}")
        raise
    if model:
        _summarise(model, output, time.perf_counter() - start)


def _summarise(model: Model, path: Path, seconds: float) -> None:
    record, best = model.training, model.training.best
    precision = resolve_precision(model, RunSettings())
    changed = model.changed_labels.get(precision)
    fidelity = "" if changed is None else f", changing about {changed:.2%} of fp32's answers"
    labels = f", {len(model.labels):,} labels" if model.labels else ""
    epoch = f"at epoch {best.number} of {len(record.epochs)}"
    rows = [
        ("Model", f"{path}: {model.arch}, {model.task}{labels}"),
        ("Texts", f"{record.train_texts:,} for training, {record.valid_texts:,} for validation"),
        (f"Validation {record.metric}", f"{best.valid_score:.2%}, {epoch}"),
        ("Classifies in", precision + fidelity),
        ("Time", f"{seconds:,.0f} s"),
    ]
    print_table(rows, stderr=True)
