"""Reads a file as UTF-8 bytes, decompressed, in chunks of whole lines."""

import codecs
import gzip
import os
import re
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from io import BufferedReader, FileIO
from pathlib import Path
from types import ModuleType
from typing import IO, NamedTuple, cast

from fastcbm.errors import InputError
from fastcbm.records.batch import MAX_RECORD_BYTES, NOT_UTF8, Source
from fastcbm.records.files import STANDARD_STREAM, check_readable, display_name

HEAD_BYTES = 1 << 17
_LOOK_AHEAD_BYTES = 1 << 16
COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd"}
_GZIP_FIRST_BYTE = b"\x1f"  # A pipe may hand over one byte at a time, and no text starts with it.
_ZSTD_START = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")
_LINE_END = re.compile(rb"\r\n|\n|\r(?=.)", re.DOTALL)


def zstd() -> ModuleType:
    """Return the zstd module, which Python has had built in since 3.14."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


Damage = tuple[type[Exception], ...]


@lru_cache(1)
def _buffered(standard_input: IO[str]) -> BufferedReader:
    """Return the one reader of standard input, so that what was peeked at is not lost."""
    return BufferedReader(FileIO(standard_input.fileno(), closefd=False), HEAD_BYTES)


def standard_input() -> BufferedReader:
    """Return standard input, with all that has been peeked at still in it."""
    return _buffered(sys.stdin)


def start_of_standard_input() -> bytes:
    """Return the first lines that have come, out of gzip if need be, without consuming them."""
    start = standard_input().peek()
    with suppress(zlib.error):
        start = zlib.decompressobj(31).decompress(start, HEAD_BYTES)
    return start[: start.rfind(b"\n") + 1 or None]


def _opened(path: Path, files: ExitStack) -> tuple[BufferedReader, BufferedReader, Damage]:
    """Return the file, the same decompressed, and the errors by which that reports damage."""
    check_readable(path)
    piped = path == STANDARD_STREAM
    raw = standard_input() if piped else files.enter_context(path.open("rb"))
    start = raw.peek(4)
    if start.startswith(_GZIP_FIRST_BYTE):
        unpacked = cast(BufferedReader, gzip.GzipFile(fileobj=raw))
        return raw, unpacked, (EOFError, gzip.BadGzipFile, zlib.error)
    if _ZSTD_START.match(start):
        widest = {zstd().DecompressionParameter.window_log_max: 31}  # `zstd --long` needs it.
        return raw, zstd().ZstdFile(raw, options=widest), (EOFError, zstd().ZstdError)
    if not start and path.suffix.lower() in COMPRESSIONS:
        raise InputError(f"{path} is cut short: it is empty.")
    return raw, raw, ()


@contextmanager
def _reporting(damage: Damage, path: Path) -> Iterator[None]:
    try:
        yield
    except damage as error:
        raise InputError(f"{display_name(path)} is cut short or damaged: {error}.") from None


@contextmanager
def open_input(path: Path) -> Iterator[BufferedReader]:
    """Open the file at `path`, or standard input, and decompress it if need be."""
    with ExitStack() as files:
        _, file, damage = _opened(path, files)
        with _reporting(damage, path):
            yield file


class Chunk(NamedTuple):
    """A chunk is some whole lines, and the offset at which they `end`."""

    data: bytes | None
    """This is None for one line that is past the limit."""
    end: int
    quotes: int = 0
    """A line that is past the limit had so many quote characters."""


class Stream:
    """A stream gives the bytes of a `source`, recoded from its `encoding` to UTF-8.

    The file stays open until `files` is closed.
    """

    def __init__(self, source: Source, encoding: str, files: ExitStack) -> None:
        self.source = source
        self._raw, self._file, self._damage = _opened(source.path, files)
        codec = codecs.lookup(encoding)
        self.recoded = codec.name not in ("utf-8", "utf-8-sig")
        self._decoder = codec.incrementaldecoder("surrogateescape") if self.recoded else None
        self.is_live = source.size is None
        self.seekable = self._file is self._raw and not (self.is_live or self.recoded)
        self._pending, self.offset = memoryview(b""), 0

    def done(self) -> float:
        """Return the share of the source that has been read."""
        source = self.source
        if not source.size:
            return 0
        read = self.offset if self.seekable else self._raw.tell()
        return min(1, max(0, read - source.start) / max(1, source.length))

    def _read(self, size: int) -> bytes:
        try:
            while True:
                with _reporting(self._damage, self.source.path):
                    data = self._file.read1(size) if self.is_live else self._file.read(size)
                if not self._decoder:
                    return data
                # Bytes that the encoding lacks come out as bytes that UTF-8 lacks, on their line.
                if (text := self._decoder.decode(data, final=not data)) or not data:
                    return text.encode(errors="surrogatepass")
        except UnicodeError as error:
            raise InputError(f"{self.source.name} is not in that `encoding`: {error}.") from None

    def peek(self, size: int) -> bytes:
        """Return up to `size` bytes without consuming them. A pipe gives those that have come."""
        while (held := len(self._pending)) < size and not (self.is_live and held):
            if not (more := self._read(size - held)):
                break
            self._pending = memoryview(bytes(self._pending) + more if held else more)
        # What is pending is a view, so reading a long line in small steps copies it only once.
        return bytes(self._pending[:size])

    def read(self, size: int) -> bytes:
        """Consume and return the bytes that `peek` gives for this `size`."""
        if self.seekable and not self._pending:
            data = self._read(size)
        else:
            data = self.peek(size)
            self._pending = self._pending[len(data) :]
        self.offset += len(data)
        return data

    def _unread(self, data: bytes) -> None:
        self._pending, self.offset = memoryview(data + self._pending), self.offset - len(data)

    def skip_to(self, offset: int) -> None:
        """Go on at a later `offset`, by seeking if that is possible."""
        if self.seekable:
            self._raw.seek(offset)
            self._pending, self.offset = memoryview(b""), offset
        while self.offset < offset and self.read(min(offset - self.offset, 1 << 20)):
            pass

    def head(self, is_enough: Callable[[bytes], bool] = bool) -> bytes | None:
        """Return the first lines without consuming them, or None if the first is past the limit.

        A pipe is read until `is_enough` accepts its lines, or as far as a file would be.
        """
        head = b""
        for data, *_ in self.chunks(HEAD_BYTES):
            if data is None and not head:
                return None
            head += data or b""
            if not (self.is_live and data) or len(head) >= HEAD_BYTES or is_enough(head):
                break
        self._unread(head)
        if head.startswith((b"\xff\xfe", b"\xfe\xff")) or b"\0" in head[:2]:
            raise InputError(f"{self.source.name}, line 1: {NOT_UTF8} or utf-16.")
        return head

    def chunks(self, size: int, lenient: bool = False, quote: bytes = b'"') -> Iterator[Chunk]:
        """Yield chunks of about `size` bytes. In a file, a resumed run gets the same chunks.

        If `lenient`, a line past the limit is skipped, and its `quote` characters are counted.
        """
        while data := self.read(self._to_line_end(size)):
            # A last CR may be half of a CRLF.
            cut = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
            if cut:
                self._unread(data[cut:])
                yield Chunk(data[:cut], self.offset)
            else:
                self._unread(data)
                yield self._long_line(lenient, quote)

    def _to_line_end(self, size: int) -> int:
        """Shorten a `size` to whole lines where a look ahead can, so that nothing is copied."""
        if not self.seekable or size <= HEAD_BYTES:
            return size
        skipped = size - _LOOK_AHEAD_BYTES
        tail = os.pread(self._raw.fileno(), _LOOK_AHEAD_BYTES, self.offset + skipped)
        return skipped + cut if (cut := tail.rfind(b"\n") + 1) else size

    def _long_line(self, read_past: bool, quote: bytes = b'"') -> Chunk:
        parts, length, last, quotes = [], 0, b"", 0
        while data := self.read(1 << 16):
            if found := _LINE_END.search(last + data):
                self._unread(data[found.end() - len(last) :])
                data = data[: found.end() - len(last)]
            length, last, quotes = length + len(data), data[-1:], quotes + data.count(quote)
            if length <= MAX_RECORD_BYTES:
                parts.append(data)
            elif not read_past:
                self._unread(b"".join([*parts, data]))
                break
            if found:
                break
        return Chunk(b"".join(parts) if length <= MAX_RECORD_BYTES else None, self.offset, quotes)

    def skip_to_line_at(self, offset: int) -> None:
        """Go on at the first line that starts at the `offset` or later."""
        self.skip_to(offset - 1)
        self._long_line(read_past=True)

    @contextmanager
    def as_file(self) -> Iterator[IO[bytes]]:
        """Give a seekable file, for the formats that are read from their end."""
        if self.seekable:
            self._raw.seek(0)
            yield self._raw
            return
        with tempfile.TemporaryFile() as copy:
            copy.writelines(iter(lambda: self.read(1 << 20), b""))
            copy.seek(0)
            yield copy
