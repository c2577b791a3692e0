"""Describes what a run of `classify` or `augment` is asked to do."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import xxhash

from fastcbm import __version__
from fastcbm.config import AnswerSettings, OutputFormat, ReadSettings, RunSettings, Shard
from fastcbm.records.writer import Added
from fastcbm.runtime.model import Model
from fastcbm.runtime.model_file import model_checksum
from fastcbm.runtime.stages import stages_of


@dataclass(frozen=True)
class Job:
    """The files that a run reads and writes, and how.

    Parameters
    ----------
    inputs : Sequence[Path]
        Files, folders and `hf:` data sets. `-` is standard input.
    output : Path
        The file to write. `-` is standard output.
    reading : ReadSettings
        How the inputs are parsed, and which fields hold the text.
    answers : AnswerSettings
        Which fields are added, and which records are kept.
    output_format : OutputFormat | None
        None takes the format from the output's extension, or else from the input.
    raw_cells : bool
        Whether to write cells as they are, even if a spreadsheet would run them.
    rejects : Path | None
        The file that receives bad records. With None, a bad record is an error.
    shard : Shard | None
        The part of the inputs to read. None reads all.
    render : Callable[[list[str], Added], bytes] | None
        Formats texts and their answers for a person, in place of any output format.
    summary : Path | None
        A JSON file for the counts of records and labels, and the spread of the scores.
    """

    inputs: Sequence[Path]
    output: Path
    reading: ReadSettings = field(default_factory=ReadSettings)
    answers: AnswerSettings = field(default_factory=AnswerSettings)
    output_format: OutputFormat | None = None
    raw_cells: bool = False
    rejects: Path | None = None
    shard: Shard | None = None
    render: Callable[[list[str], Added], bytes] | None = None
    summary: Path | None = None

    @property
    def outputs(self) -> list[Path]:
        """List the files that the job writes."""
        return [path for path in (self.output, self.rejects, self.summary) if path]

    def identity(
        self, models: Mapping[str, Model], running: Mapping[str, RunSettings], files: list[str]
    ) -> dict[str, str]:
        """Return hashes of all that a resumed run must share with the run before it.

        Parameters
        ----------
        models : Mapping[str, Model]
            The models that classify, by their names.
        running : Mapping[str, RunSettings]
            The settings of each one's engine.
        files : list[str]
            A hash of each input file.
        """
        options: list[Any] = [asdict(self.reading), asdict(self.answers), self.output_format]
        options += [self.raw_cells, self.shard]
        options += [stages_of(model, running[name]) for name, model in models.items()]
        facts_by_name = {
            "model": [(name, model_checksum(model)) for name, model in models.items()],
            "input": files,
            "options": options,
            "version of fastcbm": __version__,
        }
        return {
            name: xxhash.xxh3_64_hexdigest(ascii(value).encode())
            for name, value in facts_by_name.items()
        }
