"""The output of a job on Ray: a folder of part files, which takes its name once all are whole."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from fastcbm.config import Precision
from fastcbm.errors import InputError
from fastcbm.jobs.job import Job
from fastcbm.jobs.sink import output_format
from fastcbm.jobs.start import AFRESH, changes, check_outside_inputs
from fastcbm.jobs.tally import Tally
from fastcbm.records.batch import Source
from fastcbm.records.files import (
    atomic_path,
    check_apart,
    check_writable,
    is_stream,
    locked,
    unfinished_run,
)
from fastcbm.records.output import beside, compressor
from fastcbm.records.streams import COMPRESSIONS

_PLAN, _FINISHED = ".plan", "_SUCCESS"
_OURS = re.compile(r"\.?part-\d{6}\..*|\.plan.*|_SUCCESS")


@dataclass(frozen=True)
class Plan:
    """What every run of a job on Ray must share. It has a `tally` once all parts are done."""

    identity: dict[str, str]
    precisions: list[Precision]
    part_bytes: int
    thresholds: dict[str, str]
    overwrite: bool
    tally: Tally | None = None


class PartFolder:
    """The folder of parts that `job` writes from `sources`."""

    def __init__(self, job: Job, sources: Sequence[Source]) -> None:
        if is_stream(job.output) or job.output.is_file():
            raise InputError(
                "Ray writes a folder of parts. Name one as `output`, such as out.jsonl."
            )
        self._job, self._inputs = job, [source.path for source in sources]
        self._final, self._partial = job.output.resolve(), beside(job.output, ".partial")
        self._format = output_format(job, sources[0])
        ending = "txt" if self._format in ("lines", "fasttext") else self._format
        last = job.output.suffix.lower()
        self._ending = f".{ending}{last if last in COMPRESSIONS else ''}"

    @contextmanager
    def opened(
        self,
        identity: dict[str, str],
        precisions: list[Precision] | None,
        resume: bool,
        overwrite: bool,
    ) -> Iterator[Plan | None]:
        """Check and lock the folder, and yield the plan of the run to resume, if there is one.

        That run must have had these `precisions`, unless they are None.
        """
        job = self._job
        check_apart(*job.outputs)
        for path in job.outputs:
            check_outside_inputs(job, path)
        kept = [*self._inputs, *job.outputs[1:]]
        for folder in self._final, self._partial:
            if any(folder in path.resolve().parents for path in kept):
                raise InputError(
                    f"{folder} holds an input, the rejects or the summary. Write to another folder."
                )
        check_writable(beside(job.output, ".progress"), False)
        if job.rejects:
            check_writable(job.rejects, True, self._inputs, streams=False)
        if job.summary:
            check_writable(job.summary, True, self._inputs)
        with locked(job.output), locked(job.rejects), locked(job.summary):
            unfinished, finished = _read(self._partial), _read(self._final)
            plan = (unfinished or finished) if resume else None
            if plan and (changed := changes(plan.identity, identity, plan.precisions, precisions)):
                if unfinished or not overwrite:
                    raise InputError(f"Cannot resume {job.output}: {changed}. {AFRESH}")
                plan = None
            if plan and plan is finished:
                yield plan
                return
            drafts = self._partial.glob("*.rejects*")
            if plan and not job.rejects and any(path.stat().st_size for path in drafts):
                raise InputError(f"Cannot resume {job.output} without the same `rejects`. {AFRESH}")
            if unfinished and not (resume or overwrite):
                raise unfinished_run(self._partial)
            if _parts_in(self._final) and not overwrite:
                raise InputError(
                    f"{job.output} exists. "
                    "Replace it with `overwrite=True`, or name another folder."
                )
            if job.rejects:
                check_writable(job.rejects, overwrite or bool(plan and plan.tally))
            if job.summary:
                check_writable(job.summary, overwrite or bool(plan and plan.overwrite))
            self._remove("*.attempts")
            if plan and plan.tally:
                self._rename()
            yield plan

    def begin(self, plan: Plan) -> None:
        _clear(self._partial)
        self._partial.mkdir()
        if self._final.exists():
            self._partial.chmod(self._final.stat().st_mode)
        self._write(plan)

    def part_job(self, index: int) -> Job:
        name = f"part-{index:06}"
        rejects = self._job.rejects and self._partial / f"{name}.rejects"
        output = self._partial / (name + self._ending)
        return replace(
            self._job, output=output, output_format=self._format, rejects=rejects, summary=None
        )

    def publish(self, plan: Plan, parts: int, overwrite: bool) -> None:
        if rejects := self._job.rejects:
            pack = compressor(rejects)
            with atomic_path(rejects, overwrite) as partial, partial.open("wb") as merged:
                for part in (self.part_job(index).rejects for index in range(parts)):
                    if part and part.exists():
                        with part.open("rb") as file:
                            merged.writelines(map(pack, iter(lambda: file.read(1 << 20), b"")))
        self._write(plan)
        self._rename()

    def _remove(self, pattern: str) -> None:
        for path in self._partial.glob("part-" + pattern):
            path.unlink()

    def _rename(self) -> None:
        self._remove("*.rejects")
        self._remove("*.attempts")
        (self._partial / _FINISHED).touch()
        _clear(self._final)
        self._partial.rename(self._final)

    def _write(self, plan: Plan) -> None:
        with atomic_path(self._partial / _PLAN, overwrite=True) as partial:
            partial.write_text(json.dumps(plan, default=vars))


def count_attempt(part: Job) -> int:
    """Note an attempt at a part, and return how many this run has made."""
    with beside(part.output, ".attempts").open("ab", buffering=0) as marks:
        marks.write(b".")
        return marks.tell()


def _read(folder: Path) -> Plan | None:
    try:
        facts = json.loads((folder / _PLAN).read_bytes())
        return Plan(**facts | {"tally": facts["tally"] and Tally.parsed(facts["tally"])})
    except (OSError, ValueError, TypeError, KeyError):
        return None


def _parts_in(folder: Path) -> list[Path]:
    found = list(folder.iterdir()) if folder.exists() else []
    for path in found:
        if path.is_dir() or not _OURS.fullmatch(path.name):
            raise InputError(
                f"{folder} holds {path.name}, which is not a part of ours. Name another folder."
            )
    return found


def _clear(folder: Path) -> None:
    # The marks of a whole run go first.
    for path in sorted(_parts_in(folder), key=lambda path: path.name not in (_FINISHED, _PLAN)):
        path.unlink()
    if folder.exists():
        folder.rmdir()
