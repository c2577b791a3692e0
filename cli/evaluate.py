import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import fastcbm
from fastcbm.config import ReadSettings, RunSettings
from fastcbm.evaluation import metrics
from fastcbm.records.reader import read_batches

from . import options
from .render import counted, print_table, say


def evaluate(
    files: Annotated[list[Path], typer.Argument(help="Labelled JSONL files, plain or gzip.")],
    model: options.ModelPath = options.MODEL_PATH,
    text_fields: options.TextFields = None,
    label_field: options.LabelField = ReadSettings.label_field,
    precision: options.Precision = RunSettings.precision,
    threads: options.Threads = RunSettings.threads,
    as_json: options.Json = False,
) -> None:
    """Score a model on labelled records.

    Example: fastcbm evaluate test.jsonl --json
    """
    engine = fastcbm.load(model, precision=precision, threads=threads).engine
    batches = read_batches(files, options.read_settings(text_fields, label_field), labelled=True)
    result = metrics.evaluate(engine, ((batch.texts(), batch.labels()) for batch in batches))
    if as_json:
        print(json.dumps(asdict(result) | {"precision": engine.precision}))
        return
    print_table(
        [
            ("Records", f"{result.records:,}"),
            ("Accuracy", f"{result.accuracy:.2%}"),
            ("Macro F1", f"{result.macro_f1:.2%}"),
            ("Calibration error", f"{result.ece:.3f}"),
            ("Scored in", engine.precision),
        ]
    )
    if result.without_label:
        say(f"Left out {counted(result.without_label, 'record')} with no label.")
    if result.without_text:
        say(f"Gave the commonest class to {counted(result.without_text, 'record')} with no text.")
    if unseen := result.unseen_labels:
        say(
            f"The model never saw the label of {counted(sum(unseen.values()), 'record')}: {', '.join(list(unseen)[:10])}."
        )
