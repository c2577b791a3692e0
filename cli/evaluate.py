import json
from pathlib import Path
from typing import Annotated

import typer

from fastcbm.config import ReadSettings, RunSettings
from fastcbm.errors import InputError
from fastcbm.records.files import check_apart, check_writable, display_name
from fastcbm.records.folders import with_contents
from fastcbm.records.hub_sets import with_split
from fastcbm.records.reader import read_batches
from fastcbm.records.rejects import reject_log
from fastcbm.runtime.engine import Engine
from fastcbm.runtime.fields import with_model_fields
from fastcbm.runtime.model_file import load_model

from . import options
from .command import Without
from .display import Display
from .render import say_rejected
from .unused import Given, check_running


def evaluate(
    *,
    files: Annotated[list[Path], typer.Argument(help="Labelled files, folders or hf:OWNER/NAME.")],
    model: options.ModelPath = options.MODEL_PATH,
    report: Annotated[
        Path | None, typer.Option(metavar="OUT.html", help="Write a page of charts and mistakes.")
    ] = None,
    target_precision: Annotated[
        float | None,
        typer.Option(
            metavar="X", help="Find each label's threshold for this precision, such as 0.95."
        ),
    ] = None,
    as_json: options.Json = False,
    reading: Annotated[ReadSettings, Without({"weight_field"})],
    rejects: options.Rejects = None,
    running: RunSettings,
    overwrite: options.Overwrite = False,
    given: Given,
) -> None:
    """Score a model on labelled records.

    Example: fastcbm evaluate test.jsonl --target-precision 0.95 --report report.html
    """
    from fastcbm.evaluation import labels, metrics

    from .evaluate_display import as_object, print_figures

    given.check_formats(reading, files)
    if report:
        check_writable(report, overwrite, with_contents([*files, model]), streams=False)
        check_apart(report, rejects)
    engine = Engine(load_model(model), running)
    check_running(running, [engine.model])
    if target_precision is not None:
        labels.check_precision(target_precision)
        if not engine.model.labels:
            raise InputError("A regression model has no labels. Leave out --target-precision.")

    with reject_log(rejects, overwrite, [*files, model]) as log, Display() as display:
        paths = [with_split(path, "test") for path in files]
        reading = with_model_fields(reading, engine.model, paths, True, display)
        batches = read_batches(paths, reading, True, log, display)
        if report:
            from fastcbm.evaluation.report import evaluate_to_report

            names = ", ".join(Path(display_name(path)).name for path in files[:5])
            title, target = f"{model.name} on {names}", target_precision
            result = evaluate_to_report(
                engine, batches, report, title, target, overwrite=overwrite, progress=display
            )
        else:
            result = metrics.evaluate(engine, batches, progress=display)
    rejected = log.count if log else 0
    say_rejected(rejected, rejects)
    if as_json:
        facts = as_object(result, target_precision)
        print(json.dumps(facts | {"rejected": rejected, "precision": engine.precision}))
    else:
        print_figures(result, engine, target_precision)
