import time
from pathlib import Path
from typing import Annotated

import typer

from fastcbm.config import Arch, ReadSettings, RunSettings, TrainSettings
from fastcbm.example import EXAMPLE_PATH
from fastcbm.records.files import check_readable, check_writable
from fastcbm.records.reader import read_labelled
from fastcbm.runtime.engine import resolve_precision
from fastcbm.runtime.model import Model
from fastcbm.runtime.model_file import save_model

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
    epochs: Annotated[
        int, typer.Option(help="The most epochs; training stops once it no longer gains.")
    ] = TrainSettings.epochs,
    batch_size: Annotated[int, typer.Option(help="Texts in a step.")] = TrainSettings.batch_size,
    learning_rate: Annotated[
        float, typer.Option(help="AdamW's learning rate.")
    ] = TrainSettings.learning_rate,
    seed: Annotated[
        int, typer.Option(help="Seeds the split, the weights and the order.")
    ] = TrainSettings.seed,
    text_fields: options.TextFields = None,
    label_field: options.LabelField = ReadSettings.label_field,
    threads: options.Threads = RunSettings.threads,
    overwrite: options.Overwrite = False,
) -> None:
    """Train a model on labelled texts.

    Example: fastcbm train tickets.jsonl --text-field body --label-field topic
    """
    start = time.perf_counter()
    settings = TrainSettings(arch, embeddings, epochs, batch_size, learning_rate, seed)
    thread_count = RunSettings(threads=threads).thread_count
    reading = options.read_settings(text_fields, label_field)
    if not data:
        say("No data given: training on the built-in example of model-labelled support messages.")
        data = [EXAMPLE_PATH]
    inputs = [*data, *filter(None, [valid])]
    for path in inputs:
        check_readable(path)
    check_writable(output, overwrite, [*inputs, Path(embeddings)])

    from fastcbm.training import loop

    from .train_display import TrainDisplay

    with TrainDisplay() as display:
        valid_examples = read_labelled([valid], reading) if valid else None
        model = loop.train(
            read_labelled(data, reading), settings, thread_count, valid_examples, display
        )
    save_model(model, output, overwrite)
    _summarise(model, output, time.perf_counter() - start)


def _summarise(model: Model, path: Path, seconds: float) -> None:
    record = model.training
    precision = resolve_precision(model, RunSettings())
    changed = model.changed_labels.get(precision)
    print_table(
        [
            ("Model", f"{path}: {model.arch}, {len(model.labels):,} labels"),
            (
                "Texts",
                f"{record.train_texts:,} for training, {record.valid_texts:,} for validation",
            ),
            (
                "Validation accuracy",
                f"{record.best.valid_accuracy:.2%}, at epoch {record.best_epoch} of {len(record.epochs)}",
            ),
            (
                "Classifies in",
                precision
                + (
                    ""
                    if changed is None
                    else f", which changes about {changed:.2%} of fp32's labels"
                ),
            ),
            ("Time", f"{seconds:,.0f} s"),
        ],
        stderr=True,
    )
