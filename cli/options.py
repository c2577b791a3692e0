"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from fastcbm.config import DeviceChoice, PrecisionChoice, ReadSettings

MODEL_PATH = Path("model.fcbm")

ModelPath = Annotated[Path, typer.Option("--model", "-m", help="The model file.")]
TextFields = Annotated[
    list[str] | None,
    typer.Option(
        "--text-field",
        help="The field that holds the text. Repeat it to join several.",
        show_default="text",
    ),
]
LabelField = Annotated[str, typer.Option(help="The field that holds the label.")]
Precision = Annotated[
    PrecisionChoice,
    typer.Option(help="auto: the fastest that this CPU has and that training found faithful."),
]
Threads = Annotated[int | None, typer.Option(help="Threads to use.", show_default="every core")]
Device = Annotated[
    DeviceChoice, typer.Option(help="auto: a GPU if there is one that torch can use.")
]
Fast = Annotated[
    bool, typer.Option("--fast", help="Let the n-gram branch answer the texts that it is sure of.")
]
NetworkShare = Annotated[
    float | None, typer.Option(help="Send only about this share, from 0 to 1, on to the network.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def read_settings(
    text_fields: list[str] | None, label_field: str = ReadSettings.label_field
) -> ReadSettings:
    return ReadSettings(tuple(text_fields or ReadSettings.text_fields), label_field)
