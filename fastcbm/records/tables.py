"""Writes a table that is in memory, in the format that a file's name asks for."""

from collections.abc import Iterable
from pathlib import Path

from fastcbm.errors import InputError
from fastcbm.records.batch import Table
from fastcbm.records.files import check_apart, check_writable
from fastcbm.records.formats import named_format
from fastcbm.records.output import checked_writer
from fastcbm.records.whole import write_whole
from fastcbm.records.writer import Writer


def check_table(
    path: Path, overwrite: bool, inputs: Iterable[Path] = (), outputs: Iterable[Path | None] = ()
) -> None:
    """Raise now what `write_table` would, or if `path` is among a run's other files."""
    _writer(path)
    check_writable(path, overwrite, inputs, streams=False)
    check_apart(path, *outputs)


def _writer(path: Path) -> Writer:
    format = named_format(path)
    if format is None or format in ("lines", "fasttext"):
        raise InputError(f"{path} must end in .csv, .tsv, .xlsx, .jsonl, .json or .parquet.")
    return checked_writer(path, format)({})


def write_table(path: Path, table: Table) -> None:
    """Write the `table` to `path`, which it replaces once it is whole."""
    writer = _writer(path)
    write_whole(path, lambda _: (writer, [writer.begin(table), writer.encode(table, {})]), True)
