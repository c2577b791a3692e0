"""Parquet. Its columns stay in Arrow, so that their types come out as they came in."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import IO, Any, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fastcbm.errors import InputError
from fastcbm.records import fields
from fastcbm.records.batch import (
    MAX_RECORD_BYTES,
    NOT_UTF8,
    TOO_LONG,
    Position,
    Records,
    Reject,
    Request,
    Rows,
    Table,
)
from fastcbm.records.streams import Stream
from fastcbm.records.writer import Added, Writer, half_a_character

ROW_GROUP_BYTES = 32 << 20
_FIRST_ROWS = 16


@dataclass
class ArrowRows(Rows):
    batch: pa.RecordBatch

    def take(self, places: Sequence[int]) -> Self:
        return type(self)(self.batch.take(pa.array(places, pa.int64())))

    def table(self) -> Table:
        names = self.batch.schema.names
        return Table(names, list(zip(*map(_values, names, self.batch.columns), strict=True)))


def _values(name: str, column: pa.Array) -> list[Any]:
    if getattr(column.type, "unit", None) == "ns" and not pa.types.is_duration(column.type):
        column = column.cast(pa.string())  # Python's times end at microseconds.
    try:
        return column.to_pylist()
    except (ValueError, OverflowError) as error:
        raise InputError(f'"{name}" has a value that only Parquet can hold ({error})') from None


def read(stream: Stream, request: Request, start: Position | None) -> Iterator[Records]:
    with stream.as_file() as file:
        try:
            yield from _batches(
                stream, pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False), request, start
            )
        except (pa.ArrowException, OSError) as error:
            raise InputError(
                f"{stream.source.name} is cut short, damaged or not Parquet: {error}"
            ) from None


def _batches(
    stream: Stream, file: pq.ParquetFile, request: Request, start: Position | None
) -> Iterator[Records]:
    source, schema = stream.source, file.schema_arrow
    request.check_free(schema.names, source.name)
    wanted = [_find(source.name, schema, name, flag) for name, flag in request.wanted]
    counts = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
    firsts, skipped = [0, *accumulate(counts)], start.number if start else 0
    # For shards, a row group lies as far into the file as its first row does among the rows.
    own = [
        group
        for group, count in enumerate(counts)
        if count and source.start <= firsts[group] * (source.size or 0) // firsts[-1] < source.stop
    ]
    if not own:
        empty = ArrowRows(pa.RecordBatch.from_pylist([], schema))
        yield Records(source, empty, [], [[] for _ in wanted], Position(), 1)
    for group in (group for group in own if firsts[group + 1] > skipped):
        number = firsts[group]
        for batch in _sized(file, group, request.batch_bytes):
            numbers, number = range(number + 1, number + len(batch) + 1), number + len(batch)
            if number > skipped:
                done = (number - firsts[own[0]]) / (firsts[own[-1] + 1] - firsts[own[0]])
                records = Records(
                    source, ArrowRows(batch), numbers, [], Position(0, number), done, unit="row"
                )
                yield _with_values(records, batch, wanted)


def _sized(file: pq.ParquetFile, group: int, batch_bytes: int) -> Iterator[pa.RecordBatch]:
    """A dictionary hides how large the rows are, so the first few are measured."""
    first = next(file.iter_batches(_FIRST_ROWS, [group], use_threads=False))
    facts = file.metadata.row_group(group)
    row_bytes = max(first.nbytes / len(first), facts.total_byte_size / facts.num_rows, 32)
    return file.iter_batches(max(1, int(batch_bytes / row_bytes)), [group], use_threads=False)


def _find(where: str, schema: pa.Schema, name: str, flag: str) -> fields.Field:
    if found := fields.find(name, schema.names, where, nested=True):
        kind = schema.field(found.column).type
        for key in found.inside:
            kind = (
                kind.field(key).type
                if pa.types.is_struct(kind) and key in kind.names
                else pa.null()
            )
        if not (found.inside and kind == pa.null()):
            return found
    names = [part.name for field in schema for part in field.flatten()]
    raise InputError(fields.missing(where, "column", name, names, flag))


def _with_values(records: Records, batch: pa.RecordBatch, wanted: list[fields.Field]) -> Records:
    columns = [
        pc.struct_field(batch.column(index), list(inside)) if inside else batch.column(index)
        for index, inside in wanted
    ]
    try:
        records.values = [_decoded(column) for column in columns]
        return records
    except InputError:
        pass
    good = []
    for place, number in enumerate(records.numbers):
        try:
            for column in columns:
                _decoded(column.slice(place, 1))
            good.append(place)
        except InputError as error:
            records.rejects.append(Reject(number, str(error), ""))
    records.rows, records.numbers = records.rows.take(good), [records.numbers[i] for i in good]
    records.values = [_decoded(column.take(pa.array(good, pa.int64()))) for column in columns]
    return records


def _decoded(column: pa.Array) -> list[Any]:
    """Older writers mark text as mere bytes."""
    try:
        binary = pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type)
        values = (column.cast(pa.large_string()) if binary else column).to_pylist()
    except (UnicodeDecodeError, pa.ArrowInvalid):
        raise InputError(NOT_UTF8.partition(".")[0]) from None
    if column.nbytes > MAX_RECORD_BYTES and any(
        isinstance(v, str) and len(v) > MAX_RECORD_BYTES for v in values
    ):
        raise InputError(TOO_LONG)
    return values


def _array(name: str, values: Sequence[Any], kind: pa.DataType | None = None) -> pa.Array:
    try:
        # Arrow would take true for 1.0 among floats, and a time of day for a date among dates.
        kinds = {
            "number" if type(v) is int or isinstance(v, float) else type(v)
            for v in values
            if v is not None
        }
        if len(kinds) > 1:
            raise TypeError("its values are of several types")
        return pa.array(values, kind)
    except UnicodeEncodeError:
        raise half_a_character(name) from None
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise InputError(f'a Parquet column cannot hold "{name}" ({error}). Write JSONL') from None


def _widened(schema: pa.Schema, other: pa.Schema) -> pa.Schema:
    """A field that some records lack has to take nulls."""
    shared = set(schema.names) & set(other.names)
    loose = [
        pa.schema([f if f.name in shared else f.with_nullable(True) for f in side], side.metadata)
        for side in (schema, other)
    ]
    try:
        return pa.unify_schemas(loose, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"a Parquet column has one type ({error}). Write JSONL") from None


class ParquetWriter(Writer):
    """Drafts in Arrow streams. The schema is known only at the end, when every field has come."""

    spooled = True

    def _schema(self) -> pa.Schema | None:
        stored = self.state.get("schema")
        return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored))) if stored else None

    def encode(self, rows: Rows, added: Added) -> bytes:
        if isinstance(rows, ArrowRows):
            batch = rows.batch
        else:
            table = rows.table()
            columns = list(zip(*table.cells, strict=True)) or [()] * len(table.header)
            arrays = list(map(_array, table.keys, columns))
            # Records with no fields at all still count as rows.
            batch = (
                pa.record_batch(arrays, names=table.keys)
                if arrays
                else pa.record_batch([pa.nulls(len(table.cells))], names=["_"]).select([])
            )
        known = self._schema()
        schema = (
            batch.schema
            if known is None or known == batch.schema
            else _widened(known, batch.schema)
        )
        for name, values in added.items():
            batch = batch.append_column(
                name, _array(name, values, pa.infer_type([self.examples[name]]))
            )
        self.state["schema"] = base64.b64encode(schema.serialize()).decode()
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as stream:
            stream.write_batch(batch)
        return sink.getvalue().to_pybytes()

    def convert(self, draft: IO[bytes], file: IO[bytes], scratch: Path) -> None:
        schema = self._schema() or pa.schema([])
        for name, example in self.examples.items():
            schema = schema.append(pa.field(name, pa.infer_type([example])))
        size = draft.seek(0, 2)
        draft.seek(0)
        try:
            with pq.ParquetWriter(file, schema, compression="zstd") as writer:
                while (began := draft.tell()) < size:
                    parts = []
                    while draft.tell() < min(size, began + ROW_GROUP_BYTES):
                        parts.append(_conformed(pa.ipc.open_stream(draft).read_all(), schema))
                    if len(group := pa.concat_tables(parts)):
                        writer.write_table(group)
        except pa.ArrowException as error:
            raise InputError(f"Parquet cannot hold these records: {error} Write JSONL.") from None


def _conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    if table.schema == schema:
        return table
    columns = []
    for field in schema:
        try:
            held = table[field.name] if field.name in table.schema.names else pa.nulls(len(table))
            columns.append(held.cast(field.type))
        except pa.ArrowException as error:
            raise InputError(
                f'A Parquet column cannot hold "{field.name}" ({error}). Write JSONL.'
            ) from None
    return pa.table(columns, schema=schema)
