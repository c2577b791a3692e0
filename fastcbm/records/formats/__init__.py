"""Registers the formats. A new one is a module in this folder, and a line in `FORMATS`."""

from math import inf
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from fastcbm.config import OutputFormat
from fastcbm.errors import InputError
from fastcbm.records.streams import COMPRESSIONS


class FileFormat(NamedTuple):
    """This says where the code of a format is, and which files are in that format."""

    reader: str
    """This names a function `read(stream, request, start)` that yields `Records`, or `Pending`."""
    writer: str
    """This names a subclass of `Writer`."""
    extensions: tuple[str, ...]
    most_pieces: float = 1
    """A file may be split into so many shards, if the reader keeps to `Source.start` and `stop`."""


# The code is named and not imported, since pyarrow alone would double the time to start.
# A piece of a CSV has to parse all that comes before it, so a CSV is split into few.
FORMATS: dict[OutputFormat, FileFormat] = {
    "jsonl": FileFormat("jsonl:read", "jsonl:JsonLinesWriter", (".jsonl", ".ndjson"), inf),
    "json": FileFormat("json_array:read", "json_array:JsonArrayWriter", (".json",)),
    "csv": FileFormat("csv.reader:read", "csv.writer:CsvWriter", (".csv",), 8),
    "tsv": FileFormat("csv.reader:read", "csv.writer:TsvWriter", (".tsv", ".tab"), 8),
    "parquet": FileFormat(
        "parquet.reader:read", "parquet.writer:ParquetWriter", (".parquet", ".pq"), inf
    ),
    "xlsx": FileFormat("xlsx.reader:read", "xlsx.writer:XlsxWriter", (".xlsx",)),
    "lines": FileFormat("lines:read_plain", "lines:LinesWriter", (".txt",), inf),
    "fasttext": FileFormat("lines:read_fasttext", "lines:FastTextWriter", (), inf),
}
BY_EXTENSION = {suffix: name for name, entry in FORMATS.items() for suffix in entry.extensions}
_INSTEAD = (
    dict.fromkeys([".xls", ".xlsb", ".xlsm", ".ods", ".numbers"], ".xlsx or .csv")
    | dict.fromkeys([".bz2", ".xz", ".lz4", ".br", ".zip", ".7z", ".tar", ".tgz"], ".gz or .zst")
    | dict.fromkeys([".arrow", ".feather", ".orc", ".avro"], ".parquet")
)


def reader_of(format: OutputFormat) -> Any:
    """Import and return the function that reads a `format`."""
    return resolve_name(f"{__name__}.{FORMATS[format].reader}")


def writer_of(format: OutputFormat) -> Any:
    """Import and return the class that writes a `format`."""
    return resolve_name(f"{__name__}.{FORMATS[format].writer}")


def extension_of(path: Path) -> str:
    """Return the extension of a `path` in lower case, looking past that of a compression."""
    suffix = path.suffix.lower()
    return path.with_suffix("").suffix.lower() if suffix in COMPRESSIONS else suffix


def named_format(path: Path) -> OutputFormat | None:
    """Return the format that the extension of a `path` stands for, or None if it is unknown."""
    if (extension := extension_of(path)) in _INSTEAD:
        raise InputError(f"{path}: fastcbm has no {extension} format. Use {_INSTEAD[extension]}.")
    return BY_EXTENSION.get(extension)
