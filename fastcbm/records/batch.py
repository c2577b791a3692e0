"""Defines the batches that every format reads into, and that every writer takes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from fastcbm.config import Format, ReadSettings
from fastcbm.errors import InputError
from fastcbm.records import BATCH_BYTES
from fastcbm.records.fields import MissingField, find, folded, missing, top_column
from fastcbm.records.files import display_name
from fastcbm.records.labels import Target
from fastcbm.records.packed import PackedTexts, Places, take_texts

MAX_RECORD_BYTES = 64 << 20
ANY_ENDING = "\0"  # A name that ends in this stands for all fields that start as it does.
TOO_LONG = f"longer than the limit of {MAX_RECORD_BYTES >> 20} MB"
NOT_UTF8 = "not UTF-8 text. Save the file as UTF-8, or name its `encoding`, such as cp1252"


def picked[Item](items: Sequence[Item], places: Places) -> list[Item]:
    """Return the `items` at the given `places`."""
    return [items[place] for place in np.asarray(places, np.int64).tolist()]


@dataclass(frozen=True)
class Source:
    """A source is a file, or the records of a file that start between bytes `start` and `stop`."""

    path: Path
    format: Format | None
    """If this is None, the file's extension and its first bytes decide."""
    size: int | None
    """This is the file's size in bytes, or None for a pipe."""
    start: int = 0
    stop: float = math.inf
    partitions: tuple[tuple[str, str | None], ...] = ()
    """These are the fields that its folders' names hold, such as lang=de."""
    hub_name: str | None = None
    """A file that was downloaded from the Hugging Face hub has this name there."""
    fingerprint: str = ""
    """This is a hash of the file as it was when it was found, by which a change is noticed."""
    copy_of: str | None = None
    """A file that holds what came through a pipe has that pipe's name here."""

    @property
    def name(self) -> str:
        """Return the name by which messages call it."""
        return self.hub_name or self.copy_of or display_name(self.path)

    @property
    def length(self) -> int:
        """Return the number of its bytes that are to be read."""
        return int(min(self.stop, self.size or 0)) - self.start


class Position(NamedTuple):
    """A reader resumes at this byte `offset`, after the line or row with this `number`."""

    offset: int = 0
    number: int = 0


@dataclass(frozen=True)
class Request:
    """A request tells a format's reader what to read, and how."""

    settings: ReadSettings
    labelled: bool = False
    """This says whether labels and weights are read, besides texts."""
    lenient: bool = False
    """This says whether reading goes on after a bad record."""
    reserved: tuple[str, ...] = ()
    """The output will add fields with these names, so the input must not have them."""
    batch_bytes: int = BATCH_BYTES
    partitions: tuple[str, ...] = ()
    """These fields are in the names of folders, so the file need not have them."""
    labels_optional: bool = False
    """This says whether a file without the label field is read as one whose labels are blank."""
    class_names: bool = False
    """This says whether rows get the names that a file's metadata has for its class numbers."""
    replaced: tuple[str, ...] = ()
    """These fields are taken out of the rows, since the output has new values for them."""
    stale: tuple[str, ...] = ()
    """These fields are taken out too, of a batch that has one of those that are `replaced`."""
    could_replace: bool = False
    """This says whether `overwrite=True` would have the reserved fields replaced."""
    threads: int = 1
    """The run has so many threads, of which a format may use some to read ahead."""
    packed: bool = False
    """This says whether a format may give texts as `PackedTexts`. It is not for `labelled`."""

    @property
    def fields(self) -> list[tuple[str, str]]:
        """List the text, label and weight fields, each with the setting that names it."""
        settings = self.settings
        fields = [(name, "text_fields") for name in settings.text_fields]
        if self.labelled:
            fields += [(name, "label_field") for name in settings.label_fields]
            fields += [(settings.weight_field, "weight_field")] if settings.weight_field else []
        return fields

    @property
    def wanted(self) -> list[tuple[str, str]]:
        """List those of `fields` that a format has to find in the file."""
        return [field for field in self.fields if folded(field[0]) not in self.partitions]

    def columns_in(self, header: Sequence[str], where: str, advice: str = "") -> list[int]:
        """Return the column of each wanted field in a fixed `header`.

        The error for a missing field starts with `where`, and ends with `advice`.
        """
        columns = []
        for name, setting in self.wanted:
            if not (found := find(name, header)):
                raise MissingField(missing(where, "field", name, header, setting) + advice, setting)
            columns.append(found.column)
        return columns

    def check_free(self, names: Sequence[str], where: str) -> None:
        """Raise InputError if one of the `names` is reserved. `where` names the file in it."""
        taken = set(map(_caseless, names))
        for name in self.reserved:
            if _caseless(name) in taken:
                raise InputError(
                    f'{where} already has "{name}". Give the new fields other names with `prefix`'
                    f"{', or replace the old ones with `overwrite=True`' * self.could_replace}."
                )


def _caseless(name: str) -> str:
    return name.strip().casefold()


def columns_besides(names: Sequence[str], header: Sequence[str]) -> list[int]:
    """Return the columns of a `header` that would not clash with any of the `names`."""
    unwanted = set(map(_caseless, names))
    starts = tuple(name.removesuffix(ANY_ENDING) for name in names if name.endswith(ANY_ENDING))
    return [
        column
        for column, name in enumerate(header)
        if _caseless(name) not in unwanted and not name.startswith(starts)
    ]


class BadRecord(InputError):
    """This error is about one record, which could have been set aside as a reject."""


class Reject(NamedTuple):
    """A reject is a bad record: its line or row `number`, the `reason`, and the `record` itself."""

    number: int
    reason: str
    record: str


class Rows(ABC):
    """Rows are whole records, kept as their format has them so that they pass through unchanged."""

    @abstractmethod
    def take(self, places: Places) -> Self:
        """Return the records at the given `places`."""

    @abstractmethod
    def table(self) -> "Table":
        """Return the records as a table of Python values."""

    @abstractmethod
    def with_texts(self, name: str, texts: Sequence[str | None]) -> Self:
        """Return the records with `texts` in the field `name`. None leaves a value as it is."""

    @abstractmethod
    def with_fields(self, fields: Mapping[str, str | None]) -> Self:
        """Return the records with constant `fields` added, where they do not have them yet."""

    @abstractmethod
    def without(self, names: Sequence[str]) -> Self:
        """Return the records without the fields of these `names`, or else the very same object."""

    def json_objects(self) -> PackedTexts:
        """Return each record as one line of JSON, which ends in its closing brace."""
        from fastcbm.records.json_values import encode_rows

        table = self.table()
        return PackedTexts.of_bytes(encode_rows(table.keys, table.cells))


@dataclass
class Table(Rows):
    """A table holds records as rows of cells, and remembers how a CSV spelled them."""

    header: list[str]
    """These are the names as the file has them, so one may be empty or repeated."""
    cells: list[Sequence[Any]]
    delimiter: str | None = None
    marked: bool = False
    """This says whether a spreadsheet needs a byte order mark to read it again."""
    decimal_comma: bool = False
    """This says whether its numbers are written as 3,5."""

    @property
    def keys(self) -> list[str]:
        """Return a distinct name for each column."""
        keys: dict[str, None] = {}
        for number, name in enumerate(self.header, 1):
            key = name if name.strip() else f"column_{number}"
            while key in keys or (key != name and key in self.header):
                key += f"_{number}"
            keys[key] = None
        return list(keys)

    def take(self, places: Places) -> Self:
        return replace(self, cells=picked(self.cells, places))

    def with_texts(self, name: str, texts: Sequence[str | None]) -> Self:
        at = top_column(name, self.header) if len(self.header) > 1 else 0
        cells = [
            row if text is None else [*row[:at], text, *row[at + 1 :]]
            for row, text in zip(self.cells, texts, strict=True)
        ]
        return replace(self, cells=cells)

    def with_fields(self, fields: Mapping[str, str | None]) -> Self:
        new = {name: value for name, value in fields.items() if name not in self.header}
        cells: list[Sequence[Any]] = [[*row, *new.values()] for row in self.cells]
        return replace(self, header=[*self.header, *new], cells=cells)

    def without(self, names: Sequence[str]) -> Self:
        if len(kept := columns_besides(names, self.header)) == len(self.header):
            return self
        cells: list[Sequence[Any]] = [[row[column] for column in kept] for row in self.cells]
        return replace(self, header=picked(self.header, kept), cells=cells)

    def table(self) -> Self:
        return self


@dataclass
class Records:
    """This is a batch of consecutive records from one source.

    A format's reader gives the fields up to `counted_from`. `read_source` fills in the others.
    """

    source: Source
    rows: Rows
    numbers: Sequence[int]
    """Each record starts at the line, or other `unit`, with this number."""
    values: list[Sequence[Any]]
    """This has a list for each wanted field, with a value for each record."""
    end: Position
    done: float
    """This share of the source has been read."""
    rejects: list[Reject] = field(default_factory=list)
    unit: str = "line"
    counted_from: int = 0
    """In a shard, line 1 starts at this byte."""
    text_parts: Sequence[Sequence[str]] = ()
    """This has each text field's values as texts, which `texts` joins."""
    texts: Sequence[str] = ()
    labels: list[Target | None] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    """Labelled records have a weight each, which is 1 without a `weight_field`."""
    is_refreshed: bool = False
    """This says whether the rows had fields that the request replaces."""

    def take(self, places: Places) -> Self:
        """Return a batch of the records at the given `places`."""
        return replace(
            self,
            rows=self.rows.take(places),
            numbers=picked(self.numbers, places),
            values=[take_texts(values, places) for values in self.values],
            text_parts=[take_texts(texts, places) for texts in self.text_parts],
            texts=take_texts(self.texts, places),
            labels=self.labels and picked(self.labels, places),
            weights=self.weights and picked(self.weights, places),
        )

    def place(self, number: int) -> str:
        """Return the file and the line with this `number`, as a message names them."""
        shifted = f" from byte {self.counted_from:,}" if self.counted_from else ""
        return f"{self.source.name}, {self.unit} {number}{shifted}"

    def origin(self, place: int) -> str:
        """Say where a person finds the record at this `place` of the batch."""
        if self.source.format == "documents":
            return str(self.rows.table().cells[place][0])
        return self.place(self.numbers[place])

    def error(self, reject: Reject) -> "BadRecord":
        """Return the error that stops a run at the `reject`."""
        return BadRecord(f"{self.place(reject.number)}: {reject.reason}.")

    def rejected(self, place: int, reason: str) -> Reject:
        """Return the record at this `place` of the batch as a reject with a `reason`."""
        one = self.rows.take([place])
        try:
            shown = one.json_objects()[0]
        except InputError:
            shown = repr(one)
        return Reject(self.numbers[place], reason, shown)


Pending = Callable[[], Records]
"""A pending batch has been read, and any thread may call it to have it parsed."""
