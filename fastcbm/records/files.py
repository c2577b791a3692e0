"""Opening inputs, and writing outputs so that a failure never damages an earlier file."""

import gzip
import os
import secrets
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from fastcbm.errors import InputError

STANDARD_STREAM = Path("-")
_GZIP_FIRST_BYTE = b"\x1f"  # A pipe may hand over one byte at a time, and no text starts with it.


def display_name(path: Path) -> str:
    return "standard input" if path == STANDARD_STREAM else str(path)


def check_readable(path: Path) -> None:
    if path == STANDARD_STREAM:
        return
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    if not os.access(path, os.R_OK):
        raise InputError(f"{path} may not be read by this user.")


@contextmanager
def open_input(path: Path) -> Iterator[BinaryIO]:
    """The bytes of a file or of standard input, decompressed if they are gzip."""
    check_readable(path)
    piped = path == STANDARD_STREAM
    with open(sys.stdin.fileno() if piped else path, "rb", closefd=not piped) as file:
        compressed = file.peek(1).startswith(_GZIP_FIRST_BYTE)
        try:
            yield cast(BinaryIO, gzip.GzipFile(fileobj=file)) if compressed else file
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{display_name(path)} is cut short or damaged: {error}.") from None


def check_writable(path: Path, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Raise now what writing `path` would raise after the work."""
    if path == STANDARD_STREAM or _is_stream(path):
        return
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if path.exists():
        if any(source.exists() and path.samefile(source) for source in inputs):
            raise InputError(f"{path} is also an input. Write to another file.")
        if not overwrite:
            raise InputError(f"{path} exists. Replace it with --overwrite, or name another file.")
    folder = path.resolve().parent
    if not folder.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {folder}.")
    if not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {path}: this user may not write to {folder}.")


@contextmanager
def open_output(path: Path, overwrite: bool, compress: bool = True) -> Iterator[BinaryIO]:
    """A file that takes its name only once it is whole. A name ending in .gz is compressed."""
    check_writable(path, overwrite)
    with ExitStack() as stack:
        if path == STANDARD_STREAM:
            file = sys.stdout.buffer
        elif _is_stream(path):
            file = stack.enter_context(path.open("wb"))
        else:
            file = stack.enter_context(_atomic(path.resolve(), overwrite))
        if compress and path.suffix.lower() == ".gz":
            # The fastest level keeps up with the model; no name or time, so that reruns match.
            packed = gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0)
            file = cast(BinaryIO, stack.enter_context(packed))
        yield file


def _is_stream(path: Path) -> bool:
    """Devices and pipes are written to, never replaced."""
    return path.is_char_device() or path.is_fifo()


@contextmanager
def _atomic(path: Path, overwrite: bool) -> Iterator[BinaryIO]:
    partial = path.with_name(f"{path.name[:50]}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            if path.exists():
                partial.chmod(path.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
    if path.exists() and not overwrite:
        raise InputError(
            f"{path} appeared during the run and was kept. The result is in {partial}."
        )
    partial.replace(path)
