"""Writes a table that is in memory, in the format that a file's name asks for."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from fastcbm.errors import InputError
from fastcbm.records.batch import Table
from fastcbm.records.files import check_writable, publish
from fastcbm.records.formats import extension_of, named_format, writer_of
from fastcbm.records.output import Output
from fastcbm.records.writer import Writer


def check_table(
    path: Path, overwrite: bool, inputs: Iterable[Path] = (), outputs: Iterable[Path | None] = ()
) -> None:
    """Raise now what `write_table` would, or if `path` is among a run's other files."""
    _writer(path)
    check_writable(path, overwrite, inputs, streams=False)
    if any(other and other.resolve() == path.resolve() for other in outputs):
        raise InputError(f"{path} is named for two outputs. Give each a file of its own.")


def _writer(path: Path) -> Writer:
    format = named_format(path)
    if format is None or format in ("lines", "fasttext"):
        raise InputError(f"{path} must end in .csv, .tsv, .xlsx, .jsonl, .json or .parquet.")
    writer: Writer = writer_of(format)({})
    if writer.spooled and path.suffix.lower() != extension_of(path):
        raise InputError(f"{format} is written to a plain file. Name one, such as out.{format}.")
    return writer


def write_table(path: Path, table: Table) -> None:
    """Write the `table` to `path`, which it replaces once it is whole."""
    writer = _writer(path)
    with closing(Output(path)) as output:
        try:
            output.write(writer.begin(table) + writer.encode(table, {}))
            if whole := output.finish(writer):
                publish(whole, path.resolve(), overwrite=True)
        finally:
            output.discard()
