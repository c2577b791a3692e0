from typing import Annotated

import typer

from fastcbm.config import AnswerSettings, ReadSettings, RunSettings, TrainSettings
from fastcbm.jobs.job import Job
from fastcbm.records.files import STANDARD_STREAM, is_stream

from . import options
from .command import Only, Without
from .display import Display
from .render import counted, say, say_rejected
from .unused import Given, check_raw_cells


def review(
    *,
    files: options.Inputs,
    count: Annotated[int, typer.Option(metavar="N", help="The most records to write.")] = 100,
    output: options.Output = STANDARD_STREAM,
    settings: Annotated[TrainSettings, Only({"task", "classes"})],
    reading: Annotated[ReadSettings, Without({"weight_field"})],
    rejects: options.Rejects = None,
    answers: Annotated[AnswerSettings, Only({"prefix"})],
    output_format: options.OutputAs = None,
    raw_cells: options.RawCells = False,
    running: Annotated[RunSettings, Only({"threads"})],
    overwrite: options.Overwrite = False,
    given: Given,
) -> None:
    """List doubtful labels, and the blank records that would teach the most.

    Correct the labels in the output, and then give it to train together with the data.

    Example: fastcbm review tickets.csv -o review.xlsx
    """
    from fastcbm.jobs.review import review_files

    given.check_formats(reading, files)
    check_raw_cells(raw_cells, output, output_format)
    job = Job(files, output, reading, answers, output_format, raw_cells, rejects)
    with Display(output) as display:
        counts = review_files(
            job,
            count,
            display,
            task=settings.task,
            classes=settings.classes,
            threads=running.threads,
            overwrite=overwrite,
        )
    reasons = ", ".join(f"{number:,} for {reason}" for reason, number in counts.written.items())
    say(
        f"Of {counts.labelled:,} labelled and {counted(counts.blank, 'blank record')}, "
        + (f"listed {reasons}." if reasons else "none needs a look.")
    )
    say_rejected(counts.rejected, rejects)
    if reasons and not is_stream(output):
        fields = ", ".join(f'"{name}"' for name in reading.label_fields)
        say(f"Correct {fields} in {output}, and then train on that file together with the data.")
