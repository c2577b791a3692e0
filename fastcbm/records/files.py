"""Checks paths, and writes files so that a failure never damages an earlier file."""

import errno
import fcntl
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import combinations
from pathlib import Path
from typing import TextIO

from fastcbm.errors import FastcbmError, InputError

STANDARD_STREAM = Path("-")


def display_name(path: Path) -> str:
    """Return the name by which messages call a `path`."""
    return "standard input" if path == STANDARD_STREAM else str(path)


def check_readable(path: Path) -> None:
    """Raise InputError unless `path` is standard input or a file that may be read."""
    if path == STANDARD_STREAM:
        return
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    if not os.access(path, os.R_OK):
        raise InputError(f"{path} may not be read by this user.")


def check_not_input(path: Path, inputs: Iterable[Path]) -> None:
    """Raise InputError if writing `path` would change one of the `inputs`."""
    written = _regular_file(path, sys.stdout)
    if written and any(written == _regular_file(source, sys.stdin) for source in inputs):
        name = "Standard output" if path == STANDARD_STREAM else path
        raise InputError(f"{name} is also an input. Write to another file.")


def check_writable(
    path: Path, overwrite: bool, inputs: Iterable[Path] = (), streams: bool = True
) -> None:
    """Raise now what writing a file would raise after the work is done.

    Parameters
    ----------
    path : Path
        The file to write.
    overwrite : bool
        Whether it may exist already.
    inputs : Iterable[Path]
        The files that are being read, none of which it may be.
    streams : bool
        Whether it may be a pipe or a device.
    """
    check_not_input(path, inputs)
    if is_stream(path):
        if not streams:
            raise InputError(f"{path} is a pipe or a device. Name a file to write.")
        return
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Replace it with `overwrite=True`, or name another file.")
    folder = path.resolve().parent
    if not folder.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {folder}.")
    if not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {path}: this user may not write to {folder}.")


def _regular_file(path: Path, standard: TextIO) -> tuple[int, int] | None:
    """Return the device and inode of the file behind a name or a redirected stream, if any."""
    try:
        found = os.stat(standard.fileno() if path == STANDARD_STREAM else path)
    except OSError:
        return None
    return (found.st_dev, found.st_ino) if stat.S_ISREG(found.st_mode) else None


def is_stream(path: Path) -> bool:
    """Return whether `path` is a device, a pipe or an open descriptor, which is never replaced."""
    descriptor = str(path).startswith(("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/"))
    return path == STANDARD_STREAM or descriptor or path.is_char_device() or path.is_fifo()


@contextmanager
def atomic_path(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary file to write, which is renamed if the block succeeds.

    Parameters
    ----------
    path : Path
        The final name.
    overwrite : bool
        Whether a file of that name may be replaced.
    """
    path = path.resolve()
    partial = path.with_name(f"{path.name[:50]}.{os.urandom(4).hex()}.partial")
    written = False
    try:
        partial.touch(exist_ok=False)
        mode = (path if path.exists() else partial).stat().st_mode
        partial.chmod(mode | stat.S_IWUSR)
        yield partial
        partial.chmod(mode)  # safetensors makes the file anew, for its owner alone.
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        written = True
        publish(partial, path, overwrite)
    except BaseException as error:
        if not (written and isinstance(error, Exception)):  # A failed rename keeps the result.
            partial.unlink(missing_ok=True)
        raise


def publish(whole: Path, path: Path, overwrite: bool) -> None:
    """Rename the finished file `whole` to `path`, which may exist only with `overwrite`."""
    if path.exists():
        if not overwrite:
            raise InputError(
                f"{path} appeared during the run and was kept. The result is in {whole}."
            )
        whole.chmod(path.stat().st_mode)
    whole.replace(path)


@contextmanager
def locked(path: Path | None, wait: bool = False) -> Iterator[None]:
    """Keep other runs from writing a file, since two writers would lose records unnoticed.

    Parameters
    ----------
    path : Path | None
        The file that is to be written. None, a pipe or a device needs no lock.
    wait : bool
        Whether to wait for a run that has the lock. Otherwise that is an error.
    """
    if path is None or is_stream(path):
        yield
        return
    lock = Path(f"{path.resolve()}.lock.progress")
    while True:
        with lock.open("ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                raise FastcbmError(
                    f"Another run is writing {path}. Give each run and shard a file of its own."
                ) from None
            except OSError as error:
                if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                    raise
            if not os.fstat(file.fileno()).st_nlink:  # Its last holder has just removed it.
                continue
            try:
                yield
            finally:
                lock.unlink(missing_ok=True)
            return


def check_apart(*outputs: Path | None) -> None:
    """Raise InputError if two of the `outputs` are the same file."""
    for path, other in combinations(filter(None, outputs), 2):
        if path.resolve() == other.resolve():
            raise InputError(f"{path} is named for two outputs. Give each a file of its own.")


def unfinished_run(path: Path) -> InputError:
    """Return the error for a `path` that an unfinished run has left."""
    return InputError(
        f"{path} is of an unfinished run. "
        "Go on with `resume=True`, or drop it with `overwrite=True`."
    )
