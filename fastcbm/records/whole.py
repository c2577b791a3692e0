"""Writes an output that cannot be resumed: all of it, or nothing."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path

from fastcbm.errors import InputError
from fastcbm.records.files import check_writable, is_stream, locked, publish
from fastcbm.records.output import Output, beside
from fastcbm.records.rejects import RejectLog, reject_log
from fastcbm.records.writer import Data, Writer


def write_whole(
    path: Path,
    work: Callable[[RejectLog | None], tuple[Writer, Iterable[Data]]],
    overwrite: bool,
    rejects: Path | None = None,
    inputs: Sequence[Path] = (),
) -> int:
    """Write an output and its rejects, and return the number of rejects.

    Parameters
    ----------
    path : Path
        The output.
    work : Callable[[RejectLog | None], tuple[Writer, Iterable[bytes]]]
        Takes the log for bad records, and gives a writer and the bytes that it encodes.
    overwrite : bool
        Whether an existing output or rejects file may be replaced.
    rejects : Path | None
        The file for bad records, if there is to be one.
    inputs : Sequence[Path]
        The files and folders that are read, which the rejects must not replace.
    """
    with locked(path):
        if not is_stream(path):
            for taken in path, beside(path, ".partial"):
                check_writable(taken, overwrite)
        with closing(Output(path)) as output:
            whole = None
            try:
                # The rejects take their name first, so an output never stands without them.
                with reject_log(rejects, overwrite, inputs) as log:
                    writer, pieces = work(log)
                    for piece in pieces:
                        output.write(piece)
                    whole = output.finish(writer)
                if whole:
                    publish(whole, path.resolve(), overwrite)
                output.discard()
            except BaseException as error:
                if not (whole and isinstance(error, InputError)):  # That error names the result.
                    output.discard()
                    if whole:
                        whole.unlink(missing_ok=True)
                raise
    return log.count if log else 0
