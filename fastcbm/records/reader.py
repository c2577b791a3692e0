"""Streams records in batches, each with its text and label. It serves every command."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Number
from pathlib import Path
from typing import TypeVar

from fastcbm.config import ReadSettings
from fastcbm.errors import InputError
from fastcbm.records.files import check_readable, display_name
from fastcbm.records.jsonl import Record, read_jsonl
from fastcbm.records.labels import Target, clean_target, plain

BATCH_BYTES = 1 << 17
_RECORD_OVERHEAD = 32  # So that a batch of tiny records stays small too.

Value = TypeVar("Value")


def clean_text(value: object) -> str:
    """A missing text is empty, a number is its digits, and a list is its items, a line each."""
    if isinstance(value, str):
        return value
    value = plain(value)
    if value is None:
        return ""
    if isinstance(value, list | tuple) and not any(
        isinstance(item, list | tuple) for item in value
    ):
        return "\n".join(map(clean_text, value))
    if isinstance(value, str | Number):
        return str(value)
    raise InputError(f"a text must be a string, not a {type(value).__name__}")


@dataclass(frozen=True)
class RecordBatch:
    """Consecutive records of one file."""

    source: str
    records: list[Record]
    settings: ReadSettings

    def texts(self) -> list[str]:
        columns = [self._column(name, clean_text) for name in self.settings.text_fields]
        return columns[0] if len(columns) == 1 else list(map("\n".join, zip(*columns, strict=True)))

    def labels(self) -> list[Target | None]:
        return self._column(self.settings.label_field, clean_target)

    def _column(self, name: str, clean: Callable[[object], Value]) -> list[Value]:
        values = []
        for record in self.records:
            try:
                values.append(clean(record.fields.get(name)))
            except InputError as error:
                raise InputError(f'{self.source}, line {record.line}, "{name}": {error}.') from None
        return values

    def require(self, name: str, flag: str) -> None:
        """Exports drop null fields, so a record may lack one. If all do, the name is wrong."""
        if not any(name in record.fields for record in self.records):
            first = self.records[0]
            found = ", ".join(list(first.fields)[:20]) or "nothing"
            raise InputError(
                f'{self.source} has no field "{name}" (line {first.line} has: {found}). '
                f"Name one with {flag}."
            )


def read_batches(
    paths: Sequence[Path], settings: ReadSettings, labelled: bool, batch_bytes: int = BATCH_BYTES
) -> Iterator[RecordBatch]:
    for path in paths:
        check_readable(path)
    for path in paths:
        for index, records in enumerate(_grouped(read_jsonl(path), batch_bytes)):
            batch = RecordBatch(display_name(path), records, settings)
            if index == 0:
                for name in settings.text_fields:
                    batch.require(name, "--text-field")
                if labelled:
                    batch.require(settings.label_field, "--label-field")
            yield batch


def read_labelled(
    paths: Sequence[Path], settings: ReadSettings
) -> Iterator[tuple[str, Target | None]]:
    for batch in read_batches(paths, settings, labelled=True):
        yield from zip(batch.texts(), batch.labels(), strict=True)


def read_texts(paths: Sequence[Path], settings: ReadSettings) -> Iterator[str]:
    for batch in read_batches(paths, settings, labelled=False):
        yield from batch.texts()


def _grouped(records: Iterator[Record], batch_bytes: int) -> Iterator[list[Record]]:
    group: list[Record] = []
    size = 0
    for record in records:
        group.append(record)
        size += len(record.raw) + _RECORD_OVERHEAD
        if size >= batch_bytes:
            yield group
            group, size = [], 0
    if group:
        yield group
