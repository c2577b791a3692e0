import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from fastcbm.config import AnswerSettings, RunSettings, Shard
from fastcbm.errors import InputError
from fastcbm.jobs.classify import classify_files
from fastcbm.jobs.engines import load_models
from fastcbm.jobs.job import Job
from fastcbm.records.files import STANDARD_STREAM, check_not_input
from fastcbm.runtime.engine import Engine

from . import options
from .classify_display import say_tally
from .display import Display
from .highlights import highlighted
from .render import counted, say
from .unused import Given, check_raw_cells, check_running

_large = partial(typer.Option, rich_help_panel="Large jobs")


def _shard(text: str) -> Shard:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal()):
        raise InputError(f"--shard takes I/N, such as 0/4, not {text!r}.")
    return Shard(int(index), int(count))


def classify(
    *,
    files: options.Inputs,
    model: options.ModelPaths = None,
    output: options.Output = STANDARD_STREAM,
    reading: options.TextReading,
    rejects: options.Rejects = None,
    answers: AnswerSettings,
    output_format: options.OutputAs = None,
    raw_cells: options.RawCells = False,
    summary: Annotated[
        Path | None,
        options.writing(metavar="OUT.json", help="Write the counts and the spread of the scores."),
    ] = None,
    running: RunSettings,
    shard: Annotated[
        str | None, _large(metavar="I/N", help="Take one of N parts of the input, from 0.")
    ] = None,
    ray: Annotated[
        bool, _large("--ray", help="Run on a Ray cluster. The output is a folder of parts.")
    ] = False,
    resume: Annotated[
        bool, _large("--resume", help="Go on where a stopped run left off, if there is one.")
    ] = False,
    overwrite: Annotated[
        bool,
        typer.Option("--overwrite", help="Replace the output, and old predictions in the records."),
    ] = False,
    given: Given,
) -> None:
    """Add predicted_label and predicted_score to every record.

    Example: fastcbm classify corpus.jsonl.gz -o labelled.jsonl
    """
    given.check_formats(reading, files)
    check_raw_cells(raw_cells, output, output_format)
    to_terminal = output == STANDARD_STREAM and not output_format and sys.stdout.isatty()
    if answers.explain:
        if running.device == "cuda":
            raise InputError("--explain runs on the CPU. Leave out --device cuda.")
        running = replace(running, device="cpu")
    part = None if shard is None else _shard(shard)
    paths = list(dict.fromkeys(model or [options.MODEL_PATH]))
    shown = answers.explain and to_terminal and len(paths) == 1
    render = partial(highlighted, prefix=answers.prefix) if shown else None
    job = Job(
        files, output, reading, answers, output_format, raw_cells, rejects, part, render, summary
    )
    for path in job.outputs:
        check_not_input(path, paths)
    models = load_models(paths)
    check_running(running, models.values())
    with Display(output) as display:
        if ray:
            from fastcbm.jobs.cluster import classify_on_ray

            how = "on Ray"
            tally = classify_on_ray(
                models, running, job, display, resume=resume, overwrite=overwrite
            )
        else:
            engines = {name: Engine(one, running) for name, one in models.items()}
            tally = classify_files(engines, job, display, resume=resume, overwrite=overwrite)
            first, *others = engines.values()
            on_gpu = any(engine.on_gpu for engine in engines.values())
            precision = display.resumed_precision or first.precision
            how = f"with {len(engines)} models" if others else f"in {precision}"
            how += f" on {'the GPU' if on_gpu else counted(first.threads, 'thread')}"
    classified = counted(tally.read - display.records_before, "record")
    say(f"Classified {classified} in {display.seconds:.1f} s ({display.rate(tally.read)}), {how}.")
    say_tally(tally, job, models, running)
