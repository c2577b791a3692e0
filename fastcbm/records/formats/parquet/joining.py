"""Joins Parquet files of one schema into one, so that threads can each compress a row group.

pyarrow can merge footers, but cannot move a row group within a file. So this adds to the offsets
in each footer, which is in Thrift's compact protocol.
"""

from collections.abc import Iterable
from io import BytesIO
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

_MAGIC = b"PAR1"
# These field numbers of parquet.thrift lead from FileMetaData to the offsets of a row group, of a
# column chunk, and of its data, index and dictionary pages. The files must have no page index.
_OFFSETS = {(4, 5), (4, 1, 2), (4, 1, 3, 9), (4, 1, 3, 10), (4, 1, 3, 11)}
_BYTE, _INTEGERS, _BINARY, _LIST, _STRUCT = 3, (4, 5, 6), 8, 9, 12
_FIXED_SIZES = {1: 0, 2: 0, _BYTE: 1, 7: 8}  # A boolean field has its value in its type.


def join_files(parts: Iterable[pa.Buffer], file: IO[bytes]) -> None:
    """Write the row groups of the `parts`, of which there is at least one, as one `file`."""
    file.write(_MAGIC)
    merged, shift = None, 0
    for buffer in parts:
        part = memoryview(buffer)
        footer_start = len(part) - 8 - int.from_bytes(part[-8:-4], "little")
        footer = _Shifter(bytes(part[footer_start:-8]), shift).shifted()
        alone = b"".join([_MAGIC, footer, len(footer).to_bytes(4, "little"), _MAGIC])
        metadata = pq.read_metadata(pa.BufferReader(alone))
        if merged is None:
            merged = metadata
        else:
            merged.append_row_groups(metadata)
        shift += file.write(part[len(_MAGIC) : footer_start])
    assert merged is not None
    merged.write_metadata_file(whole := BytesIO())
    file.write(whole.getbuffer()[len(_MAGIC) :])


class _Shifter:
    """This copies a `footer`, and adds `shift` to each of its offsets."""

    def __init__(self, footer: bytes, shift: int) -> None:
        self._read, self._shift, self._copy = BytesIO(footer).read, shift, bytearray()

    def shifted(self) -> bytes:
        self._value(_STRUCT, ())
        return bytes(self._copy)

    def _bytes(self, count: int) -> bytes:
        self._copy += (data := self._read(count))
        return data

    def _varint(self, shift: int = 0) -> int:
        number = bits = 0
        while (byte := self._read(1)[0]) > 127:
            number, bits = number | (byte & 127) << bits, bits + 7
        number |= byte << bits
        rest = number and number + 2 * shift  # It is zigzag-coded, and 0 stands for no offset.
        while rest > 127:
            self._copy.append(rest & 127 | 128)
            rest >>= 7
        self._copy.append(rest)
        return number

    def _value(self, kind: int, path: tuple[int, ...]) -> None:
        if kind in _INTEGERS:
            self._varint(self._shift * (path in _OFFSETS))
        elif kind == _BINARY:
            self._bytes(self._varint())
        elif kind == _LIST:
            count, item = divmod(self._bytes(1)[0], 16)
            for _ in range(self._varint() if count == 15 else count):
                self._value(max(item, _BYTE), path)
        elif kind == _STRUCT:
            field = 0
            while header := self._bytes(1)[0]:
                step, member = divmod(header, 16)
                field = field + step if step else self._varint() // 2
                self._value(member, (*path, field))
        else:
            self._bytes(_FIXED_SIZES[kind])
