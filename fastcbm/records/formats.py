"""Which format a name or a first line stands for, and what reads and writes each."""

from importlib import import_module
from pathlib import Path
from typing import Any

from fastcbm.config import Format, OutputFormat, ReadSettings
from fastcbm.errors import InputError
from fastcbm.records.fields import find
from fastcbm.records.line_batches import BYTE_ORDER_MARK
from fastcbm.records.streams import Stream

COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd"}
BY_EXTENSION: dict[str, OutputFormat] = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".txt": "lines",
}
_OTHER_SPREADSHEETS = (".xls", ".xlsb", ".ods", ".numbers")
# By name, since pyarrow alone would double the time that `classify` takes to start.
_CODE = {
    "jsonl": ("jsonl", "read", "JsonLinesWriter"),
    "json": ("json_array", "read", "JsonArrayWriter"),
    "csv": ("delimited", "read", "CsvWriter"),
    "tsv": ("delimited", "read", "TsvWriter"),
    "parquet": ("parquet", "read", "ParquetWriter"),
    "xlsx": ("xlsx", "read", "XlsxWriter"),
    "lines": ("plain", "read_plain", "LinesWriter"),
    "fasttext": ("plain", "read_fasttext", "FastTextWriter"),
}


def reader_of(format: Format) -> Any:
    module, reader, _ = _CODE[format]
    return getattr(import_module(f"fastcbm.records.{module}"), reader)


def writer_of(format: OutputFormat) -> Any:
    module, _, writer = _CODE[format]
    return getattr(import_module(f"fastcbm.records.{module}"), writer)


def extension_of(path: Path) -> str:
    suffix = path.suffix.lower()
    return path.with_suffix("").suffix.lower() if suffix in COMPRESSIONS else suffix


def named_format(path: Path) -> OutputFormat | None:
    if (extension := extension_of(path)) in _OTHER_SPREADSHEETS:
        raise InputError(f"{path}: fastcbm has no {extension} format. Use .xlsx or .csv.")
    return BY_EXTENSION.get(extension)


def format_of(stream: Stream, settings: ReadSettings) -> Format:
    """Where an extension is in use for several formats, or there is none, the start decides."""
    if stream.source.format:
        return stream.source.format
    named = named_format(stream.source.path)
    if named not in (None, "json", "lines"):
        return named
    if stream.peek(4).startswith((b"PAR1", b"PK\x03\x04")) and not named:
        return "parquet" if stream.peek(4) == b"PAR1" else "xlsx"
    start = stream.peek(4096).removeprefix(BYTE_ORDER_MARK).lstrip()
    if named == "json":
        return "json" if start.startswith(b"[") else "jsonl"
    if start.startswith(b"__label__"):
        return "fasttext"
    if settings.delimiter:
        return "csv"
    if not named or start.startswith(b'{"'):
        return "jsonl"
    cells = start.splitlines()[0].decode(errors="replace").split("\t") if start else []
    is_table = len(cells) > 1 and find(settings.text_fields[0], [c.strip('"') for c in cells])
    return "tsv" if is_table else "lines"
