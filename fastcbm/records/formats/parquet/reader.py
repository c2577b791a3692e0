"""Reads Parquet. Its columns stay in Arrow, so that their types come out as they came in."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fastcbm.errors import InputError
from fastcbm.records import fields
from fastcbm.records.ahead import chained_ahead
from fastcbm.records.batch import (
    MAX_RECORD_BYTES,
    NOT_UTF8,
    TOO_LONG,
    Pending,
    Position,
    Records,
    Reject,
    Request,
    Rows,
    Source,
    Table,
    columns_besides,
)
from fastcbm.records.labels import numbered_classes
from fastcbm.records.packed import PackedTexts, Places
from fastcbm.records.streams import Stream

_FIRST_ROWS, _MOST_ROWS_AT_ONCE, _SMALL_DICTIONARY = 16, 512, 256
# Decoding is under a quarter of the cheapest run, and each thread holds what it has decoded.
_THREADS_PER_DECODER, _MOST_DECODERS, _AHEAD_BYTES = 4, 3, 32 << 20
_TEXT_TYPES = pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary()


@dataclass
class ArrowRows(Rows):
    """These records are an Arrow batch."""

    batch: pa.RecordBatch

    def take(self, places: Places) -> Self:
        try:
            return type(self)(self.batch.take(pa.array(places, pa.int64())))
        except pa.ArrowNotImplementedError:  # Arrow cannot take rows of a string_view, for one.
            rows = [self.batch.slice(place, 1) for place in np.asarray(places, np.int64).tolist()]
            return type(self)(_compact(pa.concat_batches(rows or [self.batch.slice(0, 0)])))

    def with_texts(self, name: str, texts: Sequence[str | None]) -> Self:
        at = fields.top_column(name, self.batch.schema.names)
        field = self.batch.field(at)
        if pa.types.is_nested(field.type):
            raise InputError(f'"{name}" holds lists, so a text cannot take its place')
        column = pc.coalesce(pa.array(texts, pa.string()), self.batch.column(at).cast(pa.string()))
        return type(self)(self.batch.set_column(at, field.with_type(pa.string()), column))

    def with_fields(self, fields: Mapping[str, str | None]) -> Self:
        batch = self.batch
        for name, value in fields.items():
            if name not in batch.schema.names:
                column = pa.repeat(pa.scalar(value, pa.string()), len(batch))
                batch = batch.append_column(name, column)
        return type(self)(batch)

    def without(self, names: Sequence[str]) -> Self:
        kept = columns_besides(names, self.batch.schema.names)
        return self if len(kept) == self.batch.num_columns else type(self)(self.batch.select(kept))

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


@contextmanager
def _reporting(source: Source) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{source.name} is cut short, damaged or not Parquet: {error}") from None


def count_row_groups(source: Source) -> int:
    """Return the number of row groups in a `source` that is a plain file."""
    with _reporting(source), source.path.open("rb") as file:
        return pq.read_metadata(file).num_row_groups


def read(stream: Stream, request: Request, start: Position | None) -> Iterator[Records | Pending]:
    """Yield the records of the `stream` as the `request` says, from the position `start`."""
    with stream.as_file() as file, _reporting(stream.source):
        # As nanoseconds, Spark's INT96 times would wrap around outside the years 1677 to 2262.
        opened = partial(
            pq.ParquetFile,
            pa.PythonFile(file, "r"),
            buffer_size=1 << 20,
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",
        )
        yield from _batches(stream.source, opened, request, start.number if start else 0)


def _batches(
    source: Source, opened: Callable[..., pq.ParquetFile], request: Request, skipped: int
) -> Iterator[Records | Pending]:
    """Yield the batches after `skipped` rows. Each thread has the file `opened` for itself."""
    file = opened()
    schema, metadata = file.schema_arrow, file.metadata
    request.check_free(schema.names, source.name)
    wanted = [_find(source.name, schema, name, setting) for name, setting in request.wanted]
    classes = _class_names(schema)
    counts = [metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
    firsts = [0, *accumulate(counts)]
    # For shards, a row group lies as far into the file as its first row does among the rows.
    groups = [
        group
        for group, count in enumerate(counts)
        if count and source.start <= firsts[group] * (source.size or 0) // firsts[-1] < source.stop
    ]
    if not groups:
        empty = ArrowRows(pa.RecordBatch.from_pylist([], schema))
        yield Records(source, empty, [], [[] for _ in wanted], Position(), 1)
        return

    def parsed(batch: pa.RecordBatch, numbers: range) -> Records:
        done = (numbers[-1] - firsts[groups[0]]) / (firsts[groups[-1] + 1] - firsts[groups[0]])
        with _reporting(source):
            is_named = source.hub_name or request.class_names
            rows = ArrowRows(_with_class_names(batch, classes) if is_named else batch)
            records = Records(source, rows, numbers, [], Position(0, numbers[-1]), done, unit="row")
            _fill_values(records, batch, wanted, request.packed)
        for place, (column, inside) in enumerate(wanted):
            if names := classes.get((schema.names[column], *inside)):
                records.values[place] = _named(records.values[place], names)
        return records

    runs = [run for run in _runs(file, groups) if firsts[run[-1] + 1] > skipped]
    parts = (_sized(opened(metadata=metadata), run, request.batch_bytes) for run in runs)
    threads = min(request.threads // _THREADS_PER_DECODER, _MOST_DECODERS)
    number = firsts[runs[0][0]] if runs else 0
    with closing(chained_ahead(parts, threads, 1 + _AHEAD_BYTES // request.batch_bytes)) as batches:
        for batch in batches:
            numbers, number = range(number + 1, number + len(batch) + 1), number + len(batch)
            if number > skipped:
                yield partial(parsed, batch, numbers)


def _runs(file: pq.ParquetFile, groups: list[int]) -> Iterator[list[int]]:
    """Gather small row `groups`, so that a batch can span them and one thread decodes them all."""
    # Each row group has its dictionaries to itself, and Arrow cannot join nested ones.
    are_apart = any("dictionary<" in str(kind) for kind in file.schema_arrow.types)
    run: list[int] = []
    size = 0
    for group in groups:
        more = file.metadata.row_group(group).total_byte_size
        if run and (are_apart or size + more > _AHEAD_BYTES // 2):
            yield run
            run, size = [], 0
        run.append(group)
        size += more
    yield run


def _class_names(schema: pa.Schema) -> dict[tuple[str, ...], dict[int, Any]]:
    """Return the names that Hugging Face's metadata gives to classes, by each field's path."""

    def walk(feature: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
        if isinstance(feature, list):
            yield from walk(feature[0], path)
        elif feature.get("_type") == "ClassLabel":
            yield path, {-1: None} | dict(enumerate(numbered_classes(feature["names"])))
        elif isinstance(feature.get("_type"), str):
            yield from walk(feature.get("feature", {}), path)
        else:
            for key, inner in feature.items():
                yield from walk(inner, (*path, key))

    try:
        return dict(walk(json.loads(schema.metadata[b"huggingface"])["info"]["features"], ()))
    except (ValueError, LookupError, TypeError, AttributeError):  # There is no such metadata.
        return {}


def _named(value: Any, names: dict[int, Any]) -> Any:
    if isinstance(value, list):
        return type(value)(_named(item, names) for item in value)
    return names.get(value, value) if type(value) is int else value


def _with_class_names(
    batch: pa.RecordBatch, classes: dict[tuple[str, ...], dict[int, Any]]
) -> pa.RecordBatch:
    """Put names in the place of class numbers, as the hub's own pages show a set."""
    for at, field in enumerate(batch.schema):
        if names := classes.get((field.name,)):
            kind = pa.list_(pa.string()) if pa.types.is_nested(field.type) else pa.string()
            values = _named(batch.column(at).to_pylist(), names)
            batch = batch.set_column(at, field.name, pa.array(values, kind))
    return batch.replace_schema_metadata()


def _sized(file: pq.ParquetFile, groups: list[int], batch_bytes: int) -> Iterator[pa.RecordBatch]:
    """Yield some row `groups` in batches of about `batch_bytes`.

    Their metadata tells neither what a dictionary hides nor where the long rows are. So a few rows
    are decoded at a time, and gathered until they fill a batch.
    """
    first = _compact(next(file.iter_batches(_FIRST_ROWS, groups, use_threads=False)))
    facts = list(map(file.metadata.row_group, groups))
    listed = sum(one.total_byte_size for one in facts) / sum(one.num_rows for one in facts)
    row_bytes = max(first.nbytes / len(first), listed, 32)
    rows = max(1, int(batch_bytes / row_bytes))
    # Arrow copies a categorical column's whole dictionary at each step, so those take long steps.
    is_categorical = any(pa.types.is_dictionary(field.type) for field in first.schema)
    steps = 1 if is_categorical else -(-rows // _MOST_ROWS_AT_ONCE)
    parts, size = [], 0
    for part in file.iter_batches(rows // steps, groups, use_threads=False):
        parts.append(part)
        size += part.get_total_buffer_size()
        if len(parts) == steps or size >= batch_bytes:
            yield from _joined(parts, 1 if is_categorical else size // batch_bytes)
            parts, size = [], 0
    yield from _joined(parts, 1) if parts else ()


def _joined(parts: list[pa.RecordBatch], count: int) -> Iterator[pa.RecordBatch]:
    """Yield the rows of the `parts` as about `count` batches, and at least one."""
    whole = pa.concat_batches(parts) if parts[1:] else parts[0]
    rows = -(-len(whole) // max(1, count))
    return (_compact(whole.slice(start, rows)) for start in range(0, len(whole), rows))


def _compact(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Drop the values of other rows, which a slice of a categorical column or of views keeps."""
    for index, column in enumerate(batch.columns):
        if pa.types.is_string_view(column.type) or pa.types.is_binary_view(column.type):
            # Going through bytes would check the UTF-8, and one bad text would end the run.
            plain = pa.large_string() if column.type == pa.string_view() else pa.large_binary()
            compact = column.cast(plain).cast(column.type)
            batch = batch.set_column(index, batch.field(index), compact)
        elif pa.types.is_dictionary(column.type) and len(column.dictionary) > _SMALL_DICTIONARY:
            used = pc.unique(column.indices).drop_null().sort()
            indices = pc.index_in(column.indices, used).cast(column.type.index_type)
            compact = pa.DictionaryArray.from_arrays(
                indices, column.dictionary.take(used), ordered=column.type.ordered
            )
            batch = batch.set_column(index, batch.field(index), compact)
    return batch


def _find(where: str, schema: pa.Schema, name: str, setting: str) -> fields.Field:
    found = fields.find(name, schema.names, where, nested=True)
    if found and found.inside in _paths(schema.field(found.column).type, len(found.inside)):
        return found
    depth = max(1, name.count("."))
    names = [
        ".".join([field.name, *path]) for field in schema for path in _paths(field.type, depth)
    ]
    raise fields.MissingField(fields.missing(where, "column", name, names, setting), setting)


def _paths(kind: pa.DataType, depth: int) -> list[tuple[str, ...]]:
    """List the keys that lead into a type, through structs and lists, down to a `depth`."""
    while pa.types.is_nested(kind) and hasattr(kind, "value_type"):
        kind = kind.value_type
    if not (depth and pa.types.is_struct(kind)):
        return [()]
    return [(field.name, *path) for field in kind for path in _paths(field.type, depth - 1)]


def _fill_values(
    records: Records, batch: pa.RecordBatch, wanted: list[fields.Field], packed: bool
) -> None:
    """Decode the wanted fields. A record in which one cannot be decoded becomes a reject."""

    def values(rows: pa.RecordBatch, packed: bool = False) -> list[Sequence[Any]]:
        return [_decoded(rows.column(column), inside, packed) for column, inside in wanted]

    with suppress(InputError):
        records.values = values(batch, packed)
        return
    good, columns = [], [list[Any]() for _ in wanted]
    for place, number in enumerate(records.numbers):
        try:
            for column, value in zip(columns, values(batch.slice(place, 1)), strict=True):
                column += value
            good.append(place)
        except InputError as error:
            records.rejects.append(Reject(number, str(error), ""))
    records.values = list(columns)
    records.rows, records.numbers = records.rows.take(good), [records.numbers[i] for i in good]


def _packed(column: pa.Array) -> PackedTexts | None:
    """Return a `column` of valid texts in Arrow's own buffers, or None for any other."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if kind not in _TEXT_TYPES:
        return None
    try:
        texts = column if column.type == pa.string() else column.cast(pa.large_string())
        texts.validate(full=True)  # Parquet's reader does not check UTF-8.
    except pa.ArrowException:
        return None
    texts = texts.fill_null("") if texts.null_count else texts
    _, bounds, utf8 = texts.buffers()
    width = np.int32 if texts.type == pa.string() else np.int64
    offsets = np.frombuffer(bounds, width, texts.offset + len(texts) + 1)[texts.offset :]
    if offsets[-1] - offsets[0] > MAX_RECORD_BYTES:
        return None
    return PackedTexts.at(np.frombuffer(utf8 or b"", np.uint8), offsets.astype(np.int64))


def _decoded(column: pa.Array, keys: Sequence[str], packed: bool) -> Sequence[Any]:
    """Return the values that the `keys` lead to. Bytes are text, as older writers mark it so."""
    while keys and pa.types.is_struct(column.type):
        column, keys = pc.struct_field(column, [keys[0]]), keys[1:]
    if packed and (texts := _packed(column)):
        return texts
    try:
        binary = pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type)
        values = (column.cast(pa.large_string()) if binary else column).to_pylist()
    except (UnicodeDecodeError, pa.ArrowInvalid):
        raise InputError(NOT_UTF8.partition(".")[0]) from None
    lengths = (len(value) for value in values if isinstance(value, str))
    if column.nbytes > MAX_RECORD_BYTES and max(lengths, default=0) > MAX_RECORD_BYTES:
        raise InputError(TOO_LONG)
    if pa.types.is_map(column.type):
        return [dict(pairs) if pairs else None for pairs in values]
    return fields.descend(values, keys)
