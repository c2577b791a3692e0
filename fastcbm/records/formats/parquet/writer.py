"""Writes Parquet. The schema is known only at the end, so batches are drafted as Arrow streams."""

import base64
import mmap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fastcbm.errors import InputError
from fastcbm.records.added import Categorical, Lists, Nullable, Numbers, Objects
from fastcbm.records.ahead import chained_ahead
from fastcbm.records.batch import Rows, Table
from fastcbm.records.formats.parquet.joining import join_files
from fastcbm.records.formats.parquet.reader import ArrowRows
from fastcbm.records.writer import Added, Data, Writer, lone_surrogate

ROW_GROUP_BYTES = 32 << 20
_MOST_THREADS = 4  # Each holds a row group, and what it makes of it.
# These copies of the input's schema would hide the new columns from the programs that read them.
_STALE_SCHEMAS = (b"org.apache.spark.sql.parquet.row.metadata", b"parquet.avro.schema")
_TOGETHER = ({"integer", "float"}, {"integer", "huge integer"})

Kinds = dict[str, list[str]]
"""This maps each field, nested ones too, to the kinds of value that it has had."""


def _cannot_hold(name: str, reason: object) -> InputError:
    return InputError(f'a Parquet column cannot hold "{name}" ({reason}). Write JSONL')


def _kind(value: object) -> str:
    if type(value) is int:
        return "integer" if abs(value) <= 2**53 else "huge integer"
    if isinstance(value, float):
        return "float"
    return "list" if isinstance(value, tuple) else type(value).__name__


def _note_kinds(name: str, values: Iterable[Any], kinds: Kinds) -> None:
    """Refuse mixed kinds now. Arrow would take true for 1.0, and find other misfits too late."""
    present = [value for value in values if value is not None]
    found = {*kinds.get(name, []), *map(_kind, present)}
    if len(found) > 1 and found not in _TOGETHER:
        raise _cannot_hold(name, "it mixes " + " and ".join(sorted(found)))
    kinds[name] = sorted(found)
    if found == {"list"}:
        _note_kinds(f"{name}[]", (item for value in present for item in value), kinds)
    elif found == {"dict"}:
        for key in {key: None for value in present for key in value}:
            _note_kinds(f"{name}.{key}", (value.get(key) for value in present), kinds)
        if not any(other.startswith(f"{name}.") for other in kinds):
            raise _cannot_hold(name, "it is an object with no fields")


def _array(name: str, values: Sequence[Any], kind: pa.DataType | None = None) -> pa.Array:
    try:
        return pa.array(values, kind)
    except UnicodeEncodeError:
        raise lone_surrogate(name) from None
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise _cannot_hold(name, error) from None


def _from_arrays(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    if isinstance(values, Numbers):
        return pa.array(values.values, kind)
    if isinstance(values, Categorical):
        return pa.array(values.categories.values, kind).take(values.codes)
    if isinstance(values, Lists):
        items = _from_arrays(values.items, kind.value_type)
        return pa.ListArray.from_arrays(values.offsets.astype(np.int32), items, kind)
    if isinstance(values, Objects):
        members = [_from_arrays(values.members[field.name], field.type) for field in kind]
        return pa.StructArray.from_arrays(members, fields=list(kind))
    if isinstance(values, Nullable):
        places = pa.array(np.arange(len(values)), mask=~values.present)
        return _from_arrays(values.values, kind).take(places)
    return pa.array(values, kind)


def _added_array(name: str, values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    # A label that Parquet cannot hold is a fault only of the records that are given it.
    with suppress(pa.ArrowException, UnicodeEncodeError, OverflowError, TypeError):
        return _from_arrays(values, kind)
    return _array(name, list(values), kind)


def _batch(table: Table, kinds: Kinds) -> pa.RecordBatch:
    if not table.header:  # Records with no fields at all still count as rows.
        return pa.record_batch([pa.nulls(len(table.cells))], names=["_"]).select([])
    columns = list(zip(*table.cells, strict=True)) or [()] * len(table.header)
    for name, values in zip(table.keys, columns, strict=True):
        _note_kinds(name, values, kinds)
    return pa.record_batch(list(map(_array, table.keys, columns)), names=table.keys)


def _widened(schema: pa.Schema, other: pa.Schema) -> pa.Schema:
    """Merge two schemas. A field that only one of them has must take nulls."""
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
    """This writes Parquet, and takes fields and types that first appear in a late record."""

    spooled = True

    def _schema(self) -> pa.Schema | None:
        stored = self.state.get("schema")
        return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored))) if stored else None

    def begin(self, rows: Rows) -> bytes:
        if not self.state:  # The types must not depend on which records a filter keeps.
            with suppress(InputError):
                self.encode(rows, {})
        return b""

    def encode(self, rows: Rows, added: Added) -> Data:
        kinds = dict(self.state.get("kinds", {}))
        batch = rows.batch if isinstance(rows, ArrowRows) else _batch(rows.table(), kinds)
        known = self._schema()
        is_new = known is not None and known != batch.schema
        schema = _widened(known, batch.schema) if is_new else batch.schema
        for name, values in added.items():
            array = _added_array(name, values, pa.infer_type([self.examples[name]]))
            batch = batch.append_column(name, array)
        try:
            data = _drafted(batch)
        except pa.ArrowInvalid as error:
            raise InputError(f"a field is nested too deep ({error}). Write JSONL") from None
        self.state.update(schema=base64.b64encode(schema.serialize()).decode(), kinds=kinds)
        return data

    def convert(self, draft: IO[bytes], file: IO[bytes], scratch: Path, threads: int) -> None:
        schema = self._schema() or pa.schema([])
        metadata = (schema.metadata or {}).items()
        schema = schema.with_metadata({k: v for k, v in metadata if k not in _STALE_SCHEMAS})
        for name, example in self.examples.items():
            schema = schema.append(pa.field(name, pa.infer_type([example])))
        pa.default_memory_pool().release_unused()  # The threads that freed it have ended.
        parts = (_as_file(tables, schema) for tables in _row_groups(draft))
        try:
            with closing(chained_ahead(parts, min(threads, _MOST_THREADS), room=1)) as files:
                join_files(files, file)
        except pa.ArrowException as error:
            raise InputError(f"Parquet cannot hold these records: {error} Write JSONL.") from None


def _drafted(batch: pa.RecordBatch) -> memoryview:
    """Return a `batch` as an Arrow stream. It is measured first, so that no buffer has to grow."""

    def write(sink: pa.NativeFile) -> pa.NativeFile:
        with pa.ipc.new_stream(sink, batch.schema) as stream:
            stream.write_batch(batch)
        return sink

    buffer = pa.allocate_buffer(write(pa.MockOutputStream()).size())
    write(pa.FixedSizeBufferWriter(buffer))
    return memoryview(buffer)


def _row_groups(draft: IO[bytes]) -> Iterator[list[pa.Table]]:
    """Yield the batches of each row group. An empty `draft` has one group with none."""
    if not (size := draft.seek(0, 2)):
        yield []
    start = 0
    while start < size:
        # Each group has a mapping of its own, so that its pages leave the process when it is done.
        mapped = pa.BufferReader(mmap.mmap(draft.fileno(), 0, access=mmap.ACCESS_READ))
        tables, stop = [], min(size, mapped.seek(start) + ROW_GROUP_BYTES)
        while (start := mapped.tell()) < stop:
            tables.append(pa.ipc.open_stream(mapped).read_all())
        yield tables


def _as_file(tables: list[pa.Table], schema: pa.Schema) -> Iterator[pa.Buffer]:
    """Yield one file, in which the `tables` are a row group."""
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, schema, compression="zstd", write_page_index=False) as writer:
        if tables and len(group := pa.concat_tables([_conformed(one, schema) for one in tables])):
            writer.write_table(group)
    yield sink.getvalue()


def _conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    if table.schema == schema:
        return table
    columns = []
    for field in schema:
        try:
            held = table[field.name] if field.name in table.schema.names else pa.nulls(len(table))
            columns.append(held.cast(field.type))
        except pa.ArrowException as error:
            raise _cannot_hold(field.name, error) from None
    return pa.table(columns, schema=schema)
