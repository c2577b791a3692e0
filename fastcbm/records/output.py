"""Writes an output by only appending to it, so that a run can truncate it and resume."""

import gzip
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from fastcbm.config import OutputFormat
from fastcbm.errors import InputError
from fastcbm.records.files import STANDARD_STREAM, is_stream
from fastcbm.records.formats import writer_of
from fastcbm.records.streams import COMPRESSIONS, zstd
from fastcbm.records.writer import Data, Writer


def checked_writer(path: Path, format: OutputFormat) -> type[Writer]:
    """Return the writer of a `format`, or raise if the output at `path` cannot take that format."""
    kind = writer_of(format)
    if kind.spooled and (is_stream(path) or path.suffix.lower() in COMPRESSIONS):
        raise InputError(f"{format} is written to a plain file. Name one, such as out.{format}.")
    return kind


def compressor(path: Path) -> Callable[[Data], Data]:
    """Return the function that compresses pieces of the file at `path`, as its extension says.

    Each piece is compressed alone, and both gzip and zstd read such pieces as one file.
    """
    compression = COMPRESSIONS.get(path.suffix.lower())
    if compression == "gzip":
        return lambda data: gzip.compress(data, compresslevel=1, mtime=0)
    if compression == "zstd":
        checked = {zstd().CompressionParameter.checksum_flag: 1}
        return lambda data: zstd().compress(data, options=checked)
    return lambda data: data


def beside(path: Path, ending: str) -> Path:
    """Return the `path` with an `ending` added to its name, after following links."""
    path = path.resolve()
    return path.with_name(path.name + ending)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the `path` in any error of writing to it, which a full disk would not do."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        name = "standard output" if path == STANDARD_STREAM else path
        raise OSError(f"Cannot write {name}: {error.strerror or error}") from None


class Output:
    """An output is a pipe, a device, or NAME.partial, which the caller renames once it is whole.

    `path` is its final name. A resumed run keeps the first `kept_bytes` of the partial file.
    """

    def __init__(self, path: Path, kept_bytes: int = 0) -> None:
        self.path, self.size, self._compress = path, kept_bytes, compressor(path)
        self.partial = None if is_stream(path) else beside(path, ".partial")
        self._file: IO[bytes]
        if not self.partial:
            piped = path == STANDARD_STREAM
            self._file = sys.stdout.buffer if piped else path.open("ab")
            return
        if kept_bytes > (self.partial.stat().st_size if self.partial.exists() else 0):
            raise InputError(
                f"{self.partial} is missing or was cut. Start afresh with `overwrite=True`."
            )
        with writing(path):
            if not kept_bytes:
                self.partial.unlink(missing_ok=True)
            self._file = self._create(self.partial)
            self._file.truncate(kept_bytes)

    def _create(self, partial: Path) -> IO[bytes]:
        file = partial.open("a+b", buffering=0)
        if self.path.exists():  # What replaces a private file is private from its first byte.
            partial.chmod(self.path.stat().st_mode | stat.S_IWUSR | stat.S_IRUSR)
        return file

    def write(self, data: Data) -> None:
        """Compress and append the `data`."""
        self.append(self.compressed(data))

    def compressed(self, data: Data) -> Data:
        """Return the `data` as `append` takes it. Any thread may call this."""
        return self._compress(data) if data else b""

    def append(self, data: Data) -> None:
        """Append `data` that is already compressed."""
        if not data:
            return
        rest = memoryview(data)
        with writing(self.path):
            while rest:
                rest = rest[self._file.write(rest) :]
            self._file.flush()
        self.size += len(data)

    def sync(self) -> None:
        """Wait until what was written is on the disk."""
        if self.partial:
            with writing(self.path):
                os.fsync(self._file.fileno())

    def uncache(self) -> None:
        """Let the system reuse the memory that holds what is already on the disk.

        Otherwise a corpus would push all else out of the cache, and every write need a cold page.
        """
        if self.partial and hasattr(os, "posix_fadvise"):
            with suppress(OSError):
                os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def finish(self, writer: Writer | None = None, threads: int = 1) -> Path | None:
        """Let the `writer` end the file, on so many `threads`, and return its temporary path.

        A stream has none.
        """
        self.write(writer.closing() if writer else b"")
        if not self.size:
            self.append(self._compress(b""))
        self.sync()
        if not (writer and writer.spooled and self.partial):
            return self.partial
        whole = beside(self.path, ".whole.partial")
        whole.unlink(missing_ok=True)
        try:
            with writing(self.path), self.partial.open("rb") as draft:
                self._create(whole).close()
                with whole.open("wb") as file:
                    writer.convert(draft, file, whole.parent, threads)
                with whole.open("rb") as file:
                    os.fsync(file.fileno())
        except BaseException:
            whole.unlink(missing_ok=True)
            raise
        return whole

    def discard(self) -> None:
        """Delete the partial file."""
        if self.partial:
            self.partial.unlink(missing_ok=True)

    def close(self) -> None:
        """Close the file, unless it is standard output."""
        if self.path != STANDARD_STREAM:
            with suppress(OSError):  # Each write was flushed, and has reported its own failure.
                self._file.close()
