"""The arguments that several commands share. The options that are settings are in the library."""

from functools import partial
from pathlib import Path
from typing import Annotated, get_args

import typer

from fastcbm.config import OutputFormat, ReadSettings

from .command import Without

MODEL_PATH = Path("model.fcbm")

writing = partial(typer.Option, rich_help_panel="Writing")

ModelPath = Annotated[Path, typer.Option("--model", "-m", metavar="FILE", help="The model file.")]
ModelPaths = Annotated[
    list[Path] | None,
    typer.Option(
        "--model",
        "-m",
        metavar="FILE",
        help="The model file. Several score in one pass, and name their fields after their files.",
        show_default=str(MODEL_PATH),
    ),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")]
Resume = Annotated[
    bool, typer.Option("--resume", help="Go on from the last checkpoint, if there is one.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Rejects = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="Write bad records here, and go on.",
        rich_help_panel=ReadSettings.panel,
    ),
]
Inputs = Annotated[
    list[Path], typer.Argument(help="Files, folders or hf:OWNER/NAME; - is standard input.")
]
Output = Annotated[
    Path,
    typer.Option(
        "--output", "-o", metavar="FILE", help="Where to write. Its extension picks the format."
    ),
]
OutputAs = Annotated[
    OutputFormat | None,
    writing(
        metavar="NAME",
        help="The output's format, whatever its extension. "
        f"One of: {', '.join(get_args(OutputFormat))}.",
    ),
]
RawCells = Annotated[
    bool, writing("--raw-cells", help="In CSV, put no apostrophe before what looks like a formula.")
]
TextReading = Annotated[ReadSettings, Without({"label_field", "label_separator", "weight_field"})]
