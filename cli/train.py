import time
from pathlib import Path
from typing import Annotated

import typer

from fastcbm.config import (
    DEFAULT_ARCH,
    Arch,
    ClassWeights,
    ReadSettings,
    RecipeName,
    RunSettings,
    Size,
    TaskChoice,
    TrainSettings,
)
from fastcbm.errors import Interrupted
from fastcbm.example import EXAMPLE_PATH
from fastcbm.records.files import check_readable, check_writable
from fastcbm.records.reader import read_labelled, read_texts
from fastcbm.runtime.model import Model
from fastcbm.runtime.network import resolve_precision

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
    arch: Annotated[
        Arch | None,
        typer.Option(
            help="cbm is the paper's network, and ngram trains in seconds.",
            show_default=DEFAULT_ARCH,
        ),
    ] = TrainSettings.arch,
    size: Annotated[Size, typer.Option(help="small: a network half as wide.")] = TrainSettings.size,
    embeddings: Annotated[
        str,
        typer.Option(help="minilm, none, a word-vector file, or a BERT-style hub model or folder."),
    ] = TrainSettings.embeddings,
    init: Annotated[Path | None, typer.Option(help="A trained model to go on from.")] = None,
    teacher: Annotated[
        str | None, typer.Option(help="A Hugging Face model's id or folder, to learn from.")
    ] = None,
    unlabelled: Annotated[
        list[Path] | None,
        typer.Option(help="Records for the teacher to label. Repeat it for several files."),
    ] = None,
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
        size=size,
        teacher=teacher,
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
    if not (data or teacher or unlabelled):
        say("No data given: training on the built-in example of model-labelled support messages.")
        data = [EXAMPLE_PATH]
    inputs = [*(data or []), *(unlabelled or []), *filter(None, [valid, init])]
    for path in inputs:
        check_readable(path)
    check_writable(output, overwrite or resume, [*inputs, Path(embeddings)], streams=False)

    from fastcbm.training.reading import TrainingData
    from fastcbm.training.run import train_to_file

    from .train_display import TrainDisplay

    sources = TrainingData(
        read_labelled(data, reading) if data else None,
        read_labelled([valid], reading) if valid else None,
        read_texts(unlabelled, reading) if unlabelled else None,
    )
    try:
        with TrainDisplay() as display:
            model = train_to_file(
                sources,
                output,
                settings,
                running,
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
    record = model.training
    labels = f", {len(model.labels):,} labels" if model.labels else ""
    texts = f"{record.train_texts:,} for training, {record.valid_texts:,} for validation"
    if record.unlabelled_texts:
        texts += f"; the teacher labelled {record.unlabelled_texts:,}"
    rows = [
        ("Model", f"{path}: {model.arch}, {model.task}{labels}"),
        ("Texts", texts),
        (f"Validation {record.metric}", f"{record.valid_score:.2%}"),
    ]
    if record.teacher_score is not None:
        rows.append(("  the teacher", f"{record.teacher_score:.2%}"))
    if model.has_network:
        if model.ngrams:
            rows.append(("  n-gram branch alone", f"{record.branch_scores['ngram']:.2%}"))
        epoch = f"at epoch {record.best.number} of {len(record.epochs)}"
        precision = resolve_precision(model, RunSettings())
        changed = model.changed_labels.get(precision)
        fidelity = "" if changed is None else f", changing about {changed:.2%} of fp32's answers"
        rows.append(("  network alone", f"{record.branch_scores['network']:.2%}, {epoch}"))
        rows.append(("Classifies in", precision + fidelity))
    if model.cascade:
        rows.append(
            ("With --fast", f"the network takes {model.cascade.safe_share:.0%} of the texts")
        )
    print_table([*rows, ("Time", f"{seconds:,.0f} s")], stderr=True)
