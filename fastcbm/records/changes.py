"""Notices an input that changes between the start of a run and the end of its reading."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import xxhash

from fastcbm.errors import InputError
from fastcbm.records.batch import Source
from fastcbm.records.files import STANDARD_STREAM
from fastcbm.records.folders import with_contents

_SAMPLE_BYTES = 1 << 14


class InputChanged(InputError):
    """An input was cut, extended, rewritten or removed before a run had read all of it."""


def while_unchanged[Batch](source: Source, batches: Iterator[Batch]) -> Iterator[Batch]:
    """Yield the `batches` of a `source`, but raise in place of one that was read after a change."""
    expected, seen = source.fingerprint or fingerprint(source.path), None

    def check() -> None:
        if fingerprint(source.path) != expected:
            raise InputChanged(
                f"{source.name} changed during the run. Start again once nothing writes to it."
            ) from None

    try:
        for records in batches:
            if (status := _status(source.path)) != seen:
                check()
                seen = status
            yield records
    except Exception:
        check()  # A change often looks like damage, so it is named first.
        raise
    check()


def _status(path: Path) -> tuple[int, ...]:
    """Return a file's size and times, which every write changes. A pipe has none."""
    try:
        found = os.stat(sys.stdin.fileno() if path == STANDARD_STREAM else path)
    except OSError:
        return ()
    if stat.S_ISREG(found.st_mode) or stat.S_ISDIR(found.st_mode):
        return found.st_size, found.st_mtime_ns, found.st_ctime_ns
    return ()


def fingerprint(path: Path) -> str:
    """Hash the names, sizes and modification times of the files at or below a `path`."""
    digest = xxhash.xxh3_64()
    for file in [path] if path == STANDARD_STREAM else with_contents([path]):
        digest.update(ascii((file.name, _status(file)[:2])).encode())
    # A tool may keep the modification time of a file that it rewrites, so samples count too.
    if path != STANDARD_STREAM and path.is_file():
        with suppress(FileNotFoundError), path.open("rb", buffering=0) as opened:
            last = max(0, opened.seek(0, os.SEEK_END) - _SAMPLE_BYTES)
            for offset in {0: None, last // 2: None, last: None}:
                digest.update(os.pread(opened.fileno(), _SAMPLE_BYTES, offset))
    return digest.hexdigest()
