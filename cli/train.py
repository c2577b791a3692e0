import os
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from fastcbm.config import (
    DEFAULT_ARCH,
    TEACHING_PANEL,
    AugmentMethod,
    AugmentSettings,
    ReadSettings,
    RunSettings,
    TrainSettings,
)
from fastcbm.example import EXAMPLE_PATH
from fastcbm.presets import has_network
from fastcbm.records.files import check_apart, check_writable
from fastcbm.records.hub_sets import with_split
from fastcbm.records.reader import read_labelled, read_texts, read_weighted
from fastcbm.records.rejects import reject_log
from fastcbm.records.tables import check_table
from fastcbm.runtime.fields import field_names, lack_labels, with_model_fields
from fastcbm.runtime.model import Model
from fastcbm.runtime.model_file import load_model

from . import options
from .command import Only
from .display import Display
from .render import say, say_rejected
from .train_display import show_classes, summarise
from .unused import Given, say_no_network

if TYPE_CHECKING:
    from fastcbm.training.reading import TrainingData


def train(
    *,
    data: Annotated[
        list[Path] | None,
        typer.Argument(
            help="Labelled files, a folder with a subfolder for each class, or hf:OWNER/NAME.",
            show_default="a built-in example",
        ),
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The model file to write.")
    ] = options.MODEL_PATH,
    valid: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Validation records.",
            show_default="held out of the data",
            rich_help_panel=TrainSettings.panel,
        ),
    ] = None,
    reading: ReadSettings,
    rejects: options.Rejects = None,
    settings: TrainSettings,
    unlabelled: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="Records without labels, to learn from as well. It may be repeated.",
        ),
    ] = None,
    save_labels: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Write the texts that the teacher at --teacher-url labelled, to read and correct.",
            rich_help_panel=TEACHING_PANEL,
        ),
    ] = None,
    changes: AugmentSettings,
    running: Annotated[RunSettings, Only({"threads", "device"})],
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
    given: Given,
) -> None:
    """Train a model on labelled texts, or on the names of its classes.

    Example: fastcbm train tickets.jsonl --text-field body --label-field topic

    Example: fastcbm train --classes sports,business,science --unlabelled news.jsonl
    """
    start = time.perf_counter()
    settings = replace(settings, augment=settings.augment and changes)
    if not (data or settings.teacher or settings.classes or unlabelled):
        say("No data given: training on the built-in example of model-labelled support messages.")
        data = [EXAMPLE_PATH]
    if data and settings.classes and lack_labels(reading, data):
        say('The data has no field "label", so its texts count as unlabelled.')
        unlabelled, data = data + (unlabelled or []), []
    files = _Files(data or [], [with_split(valid, "validation")] if valid else [], unlabelled or [])
    named = [settings.init, settings.encoder, settings.embeddings, settings.stop_words]
    named += [settings.classes, settings.prompt]
    inputs = [*files.everything, *(Path(str(path)) for path in named if os.path.exists(str(path)))]
    check_writable(output, overwrite or resume, inputs, streams=False)
    check_apart(output, rejects)
    if save_labels:
        settings.check_has_answers()
        check_table(save_labels, overwrite or resume, inputs, [output, rejects])
        # The user may have corrected the file since the run stopped.
        save_labels = None if save_labels.exists() and not overwrite else save_labels
    init = load_model(settings.init) if settings.init else None
    _refuse_unused(given, files, settings, running, init)
    given.check_formats(reading, files.everything)
    if init:
        paths = files.data or files.unlabelled
        reading = with_model_fields(reading, init, paths, bool(data), Display())

    with reject_log(rejects, overwrite or resume, inputs) as log, Display() as display:
        display.stage("Starting")
        sources = replace(files.read(reading, log, display), save_labels=save_labels)
        from fastcbm.training.run import train_to_file

        model = train_to_file(
            sources, output, settings, running, display, resume=resume, overwrite=overwrite
        )
    say_rejected(log.count if log else 0, rejects)
    if model:
        summarise(model, output, time.perf_counter() - start)
        show_classes(display.classes)


@dataclass(frozen=True)
class _Files:
    data: list[Path]
    valid: list[Path]
    unlabelled: list[Path]

    @property
    def everything(self) -> list[Path]:
        return self.data + self.valid + self.unlabelled

    def read(self, reading: ReadSettings, *handlers: Any) -> "TrainingData":
        """Open the files. `handlers` are those of `read_labelled`."""
        read = read_weighted if reading.weight_field else read_labelled
        unweighted = replace(reading, weight_field=None)
        labelled = read(self.data, reading, *handlers) if self.data else None
        valid = read_labelled(self.valid, unweighted, *handlers) if self.valid else None
        texts = read_texts(self.unlabelled, reading, *handlers) if self.unlabelled else None
        text_fields, label_fields = field_names(reading, self.everything, bool(self.data))
        # This waits until the paths are checked, since torch takes a second to import.
        from fastcbm.training.reading import TrainingData

        label_fields = label_fields if self.data or self.valid else ()
        return TrainingData(labelled, valid, texts, text_fields, label_fields)


def _refuse_unused(
    given: Given, files: _Files, settings: TrainSettings, running: RunSettings, init: Model | None
) -> None:
    if changes := settings.augmentation:
        given.check_methods(changes)
    else:
        given.refuse({"augment", *get_args(AugmentMethod)}, "without `augment`")
    if not files.data:
        lacking = ["training labels"] if files.valid else ["training labels", "labels"]
        given.refuse(lacking, "without labelled data to train on")
    if not has_network(settings.arch or (init.arch if init else DEFAULT_ARCH)):
        say_no_network(given.needing({"network"}))
        translates = changes and "translate" in changes.methods
        if running.device == "cuda" and not (settings.teacher or translates):
            say_no_network(['device="cuda"'])
