"""Turns the paths that a user names into the files to read, and splits those into shards."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise
from math import inf
from pathlib import Path
from urllib.parse import unquote

from fastcbm.config import OutputFormat, ReadSettings, Shard
from fastcbm.errors import InputError
from fastcbm.progress import SILENT, Progress
from fastcbm.records.batch import Source
from fastcbm.records.changes import fingerprint
from fastcbm.records.files import STANDARD_STREAM, check_readable
from fastcbm.records.folders import files_in
from fastcbm.records.formats import BY_EXTENSION, FORMATS, extension_of
from fastcbm.records.formats.detection import format_of
from fastcbm.records.hub_sets import hub_sources, is_hub_set
from fastcbm.records.streams import Stream

UNSPLIT = "Compressed files, xlsx and JSON arrays are not split."
UNFINISHED = (".partial", ".progress")


def find_sources(
    paths: Sequence[Path],
    settings: ReadSettings,
    labelled: bool = False,
    progress: Progress = SILENT,
) -> list[Source]:
    """Return a source for each file that the `paths` stand for, to be read as `settings` say.

    If the records are to be `labelled`, a folder with a subfolder of texts for each class is one
    source. `progress` gets messages for the user.
    """
    sources = []
    for path in paths:
        if is_hub_set(path):
            sources += hub_sources(path, progress)
        elif path.is_dir() and path != STANDARD_STREAM:
            sources += _in_folder(path, settings, labelled, progress)
        else:
            sources.append(_file(path, settings))
    return [replace(source, fingerprint=fingerprint(source.path)) for source in sources]


def _file(path: Path, settings: ReadSettings) -> Source:
    check_readable(path)
    is_file = path != STANDARD_STREAM and path.is_file()
    return Source(path, settings.format, path.stat().st_size if is_file else None)


def _in_folder(
    folder: Path, settings: ReadSettings, labelled: bool, progress: Progress
) -> list[Source]:
    files = list(files_in(folder))
    if unfinished := [path for path in files if path.suffix in UNFINISHED]:
        raise InputError(
            f"{unfinished[0]} is of an unfinished run, so {folder} is not whole. "
            "Finish that run or remove the file. An output must not be inside an input folder."
        )
    known = [path for path in files if settings.format or extension_of(path) in BY_EXTENSION]
    by_class = labelled and not settings.format and _is_by_class(folder, files, known, settings)
    if files and (by_class or settings.format == "documents"):
        return [Source(folder, "documents", sum(path.stat().st_size for path in files))]
    if not known:
        raise InputError(
            f"{folder} has no file of a known format ({', '.join(BY_EXTENSION)}). "
            "Name the format with `format`."
        )
    if others := sorted(set(files).difference(known)):
        more = f" and {len(others) - 1:,} more" if others[1:] else ""
        progress.note(f"Left out {others[0]}{more}, of no known format.")
    return [
        replace(_file(path, settings), partitions=_partitions(path.relative_to(folder)))
        for path in known
    ]


def _partitions(path: Path) -> tuple[tuple[str, str | None], ...]:
    """Return the fields that Hive keeps in the names of folders, such as lang=de."""
    pairs = (part.split("=", 1) for part in path.parent.parts if "=" in part)
    return tuple(
        (unquote(name), None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value))
        for name, value in pairs
    )


def _is_by_class(
    folder: Path, files: list[Path], known: list[Path], settings: ReadSettings
) -> bool:
    tables = [path for path in known if extension_of(path) != ".txt"]
    if all(path.parent == folder for path in files) or 2 * len(tables) >= len(files):
        return False
    if all(_partitions(path.relative_to(folder)) for path in files):
        return False
    known = [path for path in known if extension_of(path) == ".txt"]
    with ExitStack() as opened:
        stream = known and Stream(_file(known[0], settings), settings.encoding, opened)
        return not stream or format_of(stream, settings) == "lines"


def _splittable_as(source: Source, settings: ReadSettings) -> OutputFormat | None:
    """Return the format of a `source` whose bytes can be read from any place."""
    if source.format == "documents":
        return None
    with ExitStack() as files:
        stream = Stream(source, settings.encoding, files)
        return format_of(stream, settings) if stream.seekable else None


def _most_pieces(source: Source, settings: ReadSettings) -> float:
    format = _splittable_as(source, settings)
    return FORMATS[format].most_pieces if format else 1


def natural_pieces(source: Source, settings: ReadSettings, piece_bytes: int) -> int:
    """Count the equal pieces of a `source`, of `piece_bytes` or more, that are each quick to read.

    A piece is not quick if all that is before it must be parsed, or if it cuts into a row group.
    """
    format = _splittable_as(source, settings)
    most = FORMATS[format].most_pieces if format else 1
    if format == "parquet":
        from fastcbm.records.formats.parquet.reader import count_row_groups

        most = count_row_groups(source)
    elif most < inf:
        most = 1
    return max(1, int(min(most, source.length // piece_bytes)))


def cut_into_parts(
    sources: Sequence[Source], part_bytes: int, settings: ReadSettings
) -> list[list[Source]]:
    """Group the `sources` into parts of about `part_bytes`.

    Small files go together. A large one is split if its format, read as `settings` say, allows
    that.
    """
    parts: list[list[Source]] = []
    room = 0
    for source in sources:
        wanted = -(-source.length // part_bytes)
        if wanted > 1 and (count := int(min(wanted, _most_pieces(source, settings)))) > 1:
            cuts = [source.start + source.length * index // count for index in range(count + 1)]
            parts += [[replace(source, start=start, stop=stop)] for start, stop in pairwise(cuts)]
            room = 0
            continue
        if not parts or source.length > room:
            parts.append([])
            room = part_bytes
        parts[-1].append(source)
        room -= source.length
    return parts


def shard_of(sources: Sequence[Source], shard: Shard, settings: ReadSettings) -> list[Source]:
    """Return the pieces of the `sources` that make up one `shard` of equal size in bytes.

    In order, the shards are the whole input. A file that cannot be split, when read as `settings`
    say, goes to the shard in which it starts. So a shard may be empty.
    """
    sizes = [source.size for source in sources if source.size is not None]
    if len(sizes) < len(sources):
        raise InputError("A pipe cannot be split into shards. Name files.")
    low, high = (sum(sizes) * index // shard.count for index in (shard.index, shard.index + 1))
    pieces, offset = [], 0
    for source, size in zip(sources, sizes, strict=True):
        start, stop = max(0, low - offset), min(size, high - offset)
        if start < stop:
            if (start, stop) != (0, size) and _most_pieces(source, settings) > 1:
                pieces.append(replace(source, start=start, stop=stop))
            elif start == 0:
                pieces.append(source)
        offset += size
    return pieces
