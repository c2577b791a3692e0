"""Refuses an option that would have no effect with the others given."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from fastcbm.config import (
    AugmentMethod,
    AugmentSettings,
    Format,
    OutputFormat,
    ReadSettings,
    RunSettings,
)
from fastcbm.errors import InputError
from fastcbm.records.formats import BY_EXTENSION, extension_of
from fastcbm.runtime.model import Model

from .render import say

_FORMATS = frozenset(get_args(Format))


def no_effect(setting: str, reason: str) -> InputError:
    """Make the error for a setting, which may have its value: `device="cuda"`."""
    return InputError(f"`{setting}` has no effect {reason}. Leave it out.")


@dataclass(frozen=True)
class Given:
    """The settings on the command line. A command gets it as a parameter of this type."""

    needs: dict[str, tuple[str, ...]]
    """Each one's `Option.needs`, by its name."""

    def needing(self, lacking: Collection[str]) -> list[str]:
        """List the options that need one of some things, all of which are `lacking`."""
        return [name for name, needs in self.needs.items() if needs and set(needs) <= set(lacking)]

    def refuse(self, lacking: Collection[str], reason: str) -> None:
        """Refuse the first option that needs what is `lacking`."""
        if unused := self.needing(lacking):
            raise no_effect(unused[0], reason)

    def check_formats(self, reading: ReadSettings, paths: Sequence[Path]) -> None:
        """Refuse an option of reading that applies to none of the inputs."""
        if paths and not all(map(_FORMATS.isdisjoint, self.needs.values())):
            found = {reading.format} if reading.format else set().union(*map(_formats, paths))
            self.refuse(_FORMATS - found, f"on {' or '.join(sorted(found))} input")

    def check_methods(self, changes: AugmentSettings) -> None:
        """Refuse an option of augmentation that none of the chosen methods uses."""
        lacking = set(get_args(AugmentMethod)) - set(changes.methods)
        self.refuse(lacking, f"with `methods={changes.methods}`")


def _formats(path: Path) -> Collection[str]:
    """Return the formats that a file or a folder may hold, as far as names tell."""
    if path.is_dir():
        named = {BY_EXTENSION.get(extension_of(file)) for file in path.rglob("*")} - {None}
    else:
        named = {BY_EXTENSION.get(extension_of(path))}
    if not named or None in named or (path.is_dir() and "lines" in named):
        return _FORMATS
    # A .txt may be a table, or anything else that is text.
    return set(filter(None, named)) | ({"csv", "tsv"} if "lines" in named else set())


def check_raw_cells(raw_cells: bool, output: Path, output_format: OutputFormat | None) -> None:
    """Refuse `raw_cells` for an output that is no CSV or TSV."""
    named = output_format or BY_EXTENSION.get(extension_of(output))
    if raw_cells and named not in (None, "csv", "tsv", "lines"):
        raise no_effect("raw_cells", f"on {named} output")


def say_no_network(settings: Iterable[str]) -> None:
    """Name `settings` that only a network heeds. One script may give them for every model."""
    for setting in settings:
        say(f"`{setting}` has no effect on an ngram model, which has no network.")


def check_running(running: RunSettings, models: Collection[Model]) -> None:
    """Name the settings that none of the `models` can heed."""
    dial = ["fast" if running.fast else "network_share"] * running.cascades
    if not any(model.is_dense for model in models):
        say_no_network(['device="cuda"'] * (running.device == "cuda"))
        say_no_network(["precision"] * (running.precision not in ("auto", "fp32")) + dial)
    elif dial and not any(model.cascade for model in models):
        say(f"`{dial[0]}` has no effect on this model, whose network takes every text.")
