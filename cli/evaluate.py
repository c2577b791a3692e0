import json
from pathlib import Path
from typing import Annotated

import typer

import fastcbm
from fastcbm.config import ReadSettings, RunSettings
from fastcbm.evaluation import metrics
from fastcbm.records.reader import read_batches

from . import options
from .render import counted, print_table, say, sent_on

_FORMATS = {
    "accuracy": ("Accuracy", ".2%"),
    "macro_f1": ("Macro F1", ".2%"),
    "micro_f1": ("Micro F1", ".2%"),
    "ece": ("Calibration error", ".3f"),
    "rmse": ("RMSE", ".4g"),
    "spearman": ("Spearman", ".3f"),
}


def evaluate(
    files: Annotated[list[Path], typer.Argument(help="Labelled JSONL files, plain or gzip.")],
    model: options.ModelPath = options.MODEL_PATH,
    text_fields: options.TextFields = None,
    label_field: options.LabelField = ReadSettings.label_field,
    fast: options.Fast = RunSettings.fast,
    network_share: options.NetworkShare = RunSettings.network_share,
    precision: options.Precision = RunSettings.precision,
    threads: options.Threads = RunSettings.threads,
    device: options.Device = RunSettings.device,
    as_json: options.Json = False,
) -> None:
    """Score a model on labelled records.

    Example: fastcbm evaluate test.jsonl --json
    """
    engine = fastcbm.load(
        model,
        precision=precision,
        threads=threads,
        device=device,
        fast=fast,
        network_share=network_share,
    ).engine
    batches = read_batches(files, options.read_settings(text_fields, label_field), labelled=True)
    result = metrics.evaluate(engine, ((batch.texts(), batch.labels()) for batch in batches))
    if as_json:
        counts = {name: value for name, value in vars(result).items() if name != "figures"}
        print(json.dumps(result.figures | counts | {"precision": engine.precision}))
        return
    figures = [
        (_FORMATS[name][0], format(value, _FORMATS[name][1]))
        for name, value in result.figures.items()
    ]
    print_table([("Records", f"{result.records:,}"), *figures, ("Scored in", engine.precision)])
    if engine.threshold is not None:
        say(sent_on(result.by_network, result.records - result.without_text))
    if result.without_label:
        say(f"Left out {counted(result.without_label, 'record')} with no label.")
    if result.without_text:
        say(f"Answered {counted(result.without_text, 'record')} with no text from the priors.")
    if unseen := result.unseen_labels:
        names = ", ".join(label for label, _ in unseen.most_common(10))
        say(f"The model never saw the label of {counted(unseen.total(), 'record')}: {names}.")
