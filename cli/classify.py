import sys
import time
from pathlib import Path
from typing import Annotated

import typer

import fastcbm
from fastcbm.config import RunSettings
from fastcbm.jobs.classify import PREFIX, Tally, classify_files
from fastcbm.records.files import STANDARD_STREAM, check_writable

from . import options
from .render import counted, say, sent_on


def classify(
    files: Annotated[
        list[Path], typer.Argument(help="JSONL files, plain or gzip; - is standard input.")
    ],
    model: options.ModelPath = options.MODEL_PATH,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Where to write; - is standard output.")
    ] = STANDARD_STREAM,
    text_fields: options.TextFields = None,
    prefix: Annotated[str, typer.Option(help="The start of the two new fields' names.")] = PREFIX,
    fast: options.Fast = RunSettings.fast,
    network_share: options.NetworkShare = RunSettings.network_share,
    precision: options.Precision = RunSettings.precision,
    threads: options.Threads = RunSettings.threads,
    device: options.Device = RunSettings.device,
    overwrite: options.Overwrite = False,
) -> None:
    """Add predicted_label and predicted_score to every record.

    Example: fastcbm classify corpus.jsonl.gz -o labelled.jsonl
    """
    start = time.perf_counter()
    check_writable(output, overwrite, [*files, model])
    engine = fastcbm.load(
        model,
        precision=precision,
        threads=threads,
        device=device,
        fast=fast,
        network_share=network_share,
    ).engine
    live = sys.stderr.isatty() and output != STANDARD_STREAM

    def status(tally: Tally) -> str:
        seconds = time.perf_counter() - start
        rate = f"{tally.records / seconds:,.0f} a second"
        return f"{counted(tally.records, 'record')} in {seconds:.1f} s ({rate})"

    def show(tally: Tally | None) -> None:
        if live:
            print(f"\r\x1b[K{status(tally) if tally else ''}", end="", file=sys.stderr, flush=True)

    reading = options.read_settings(text_fields)
    try:
        tally = classify_files(
            engine, files, output, reading, prefix=prefix, overwrite=overwrite, on_batch=show
        )
    finally:
        show(None)
    empty = f" {tally.without_text:,} had no text and got null." if tally.without_text else ""
    where = "the GPU" if engine.on_gpu else counted(engine.threads, "thread")
    say(f"Classified {status(tally)}, in {engine.precision} on {where}.{empty}")
    if engine.threshold is not None:
        say(sent_on(tally.by_network, tally.records - tally.without_text))
