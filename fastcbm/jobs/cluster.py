"""A job on Ray. Each actor runs the local loop on a part of the input, and writes one file.

Ray Data only hands out the parts. Its readers and writers would give each file a single reader,
change the types of fields, lose the order, and append to the output of an earlier run.
"""

import json
import logging
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from fastcbm.config import DeviceChoice, RunSettings
from fastcbm.errors import FastcbmError, InputError, import_extra
from fastcbm.jobs.classify import classify_inputs
from fastcbm.jobs.engines import by_name
from fastcbm.jobs.inputs import Inputs, find_model_inputs
from fastcbm.jobs.job import Job
from fastcbm.jobs.parts import PartFolder, Plan, count_attempt
from fastcbm.jobs.sink import Sink
from fastcbm.jobs.summary import write_summary
from fastcbm.jobs.tally import Tally
from fastcbm.jobs.top import find_thresholds
from fastcbm.progress import SILENT, Progress
from fastcbm.records.batch import Source
from fastcbm.records.sources import UNSPLIT, cut_into_parts
from fastcbm.runtime.engine import Engine, resolve_precision
from fastcbm.runtime.model import Model

# Ray Data would retry for ever, and a part that always kills its worker would never be reported.
MOST_RETRIES = 5
_KEPT = "The finished parts are kept: to go on, add `resume=True`."
_PARTS_PER_WORKER = 16
LEAST_PART_BYTES, MOST_PART_BYTES = 1 << 18, 64 << 20


@dataclass
class Worker:
    """A Ray actor that classifies the part whose number it is given, and returns the counts."""

    models: dict[str, Model]
    running: dict[str, RunSettings]
    parts: list[tuple[Job, Inputs]]
    identity: dict[str, str]
    overwrite: bool
    engines: dict[str, Engine] | None = None

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[Any]]:
        (index,) = batch["id"].tolist()
        job, inputs = self.parts[index]
        name = (inputs.sources or inputs.everything)[0].name
        try:
            needed = [*(source.path for source in inputs.sources), job.output.parent]
            if not all(path.exists() for path in needed):
                raise InputError(
                    f"A worker cannot see {name} or {job.output.parent}. "
                    "Keep the files on a shared file system until the job ends."
                )
            if count_attempt(job) > 1 + MOST_RETRIES:
                raise FastcbmError(
                    f"Every worker that took {job.output.name}, of {name}, died. "
                    f"Check their memory. {_KEPT}"
                )
            self.engines = self.engines or _engines(self.models, self.running)
            # A worker that Ray has given up for dead may still hold the part.
            tally = classify_inputs(
                self.engines,
                job,
                inputs,
                self.identity,
                SILENT,
                resume=True,
                overwrite=self.overwrite,
                wait=True,
            )
        except (FastcbmError, OSError) as error:
            return {"error": [str(error)], "of_input": [isinstance(error, InputError)]}
        return {"id": [index], "tally": [json.dumps(tally, default=vars)]}


def _engines(
    models: Mapping[str, Model], running: Mapping[str, RunSettings], **changes: Any
) -> dict[str, Engine]:
    return {name: Engine(one, replace(running[name], **changes)) for name, one in models.items()}


@contextmanager
def connected() -> Iterator[Any]:
    """Yield Ray, connected to a running cluster, or else to a new one on loopback."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if not os.environ.get("RAY_ADDRESS"):
        # Despite its name, this keeps Ray on loopback on any system.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    ray = import_extra("ray", "ray", "A job on Ray")
    import_extra("ray.data", "ray", "A job on Ray")
    if ray.is_initialized():
        yield ray
        return
    with warnings.catch_warnings(action="ignore"):
        ray.init(include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
    try:
        ray.data.DataContext.get_current().enable_progress_bars = False
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        yield ray
    finally:
        ray.shutdown()


def classify_on_ray(
    model: Model | Mapping[str, Model],
    running: RunSettings,
    job: Job,
    progress: Progress = SILENT,
    *,
    resume: bool = False,
    overwrite: bool = False,
) -> Tally:
    """Classify a job's inputs on a Ray cluster, and return the counts.

    Parameters
    ----------
    model : Model | Mapping[str, Model]
        The model, which is sent to every worker. Several go by names, as in `classify_files`.
    running : RunSettings
        The settings of each worker. A worker has one thread unless these give it more.
    job : Job
        The files to read and the fields to add. Its output becomes a folder of parts.
    progress : Progress
        Receives notes, and the number of records that are done.
    resume : bool
        Whether to continue an unfinished run of the same job, if there is one.
    overwrite : bool
        Whether existing files, an unfinished run and the records' old predictions may be replaced.
    """
    models, on_gpu = by_name(model), running.device == "cuda"
    settings = dict.fromkeys(models, running)
    paths = [path.absolute() if path.exists() else path for path in job.inputs]
    job, inputs = find_model_inputs(replace(job, inputs=paths), models, progress)
    if inputs.piped:
        raise InputError("A job on Ray needs files that its workers can open, not a pipe.")
    Sink(models, job, inputs)  # This refuses at once what every worker would.
    folder, sources = PartFolder(job, inputs.everything), inputs.sources
    identity = job.identity(models, settings, inputs.identity)
    precisions = [resolve_precision(one, running, on_gpu) for one in models.values()]
    wanted = None if running.precision == "auto" else precisions
    with folder.opened(identity, wanted, resume, overwrite) as plan:
        overwrite = overwrite or bool(plan and plan.overwrite)
        if plan and plan.tally:
            write_summary(job, plan.tally, overwrite)
            return plan.tally
        for name, precision in zip(models, plan.precisions if plan else precisions, strict=True):
            settings[name] = replace(settings[name], precision=precision)
        thresholds = plan.thresholds if plan else {}
        if job.answers.keep_top and not plan:
            # This machine scores the sample, and need not have a GPU as the workers do.
            engines = _engines(models, settings, device="auto" if on_gpu else "cpu")
            thresholds = find_thresholds(engines, job, inputs, progress, overwrite)
        with connected() as ray:
            threads, resources = running.threads or 1, ray.cluster_resources()
            slots = resources.get("CPU", 0) // threads
            if not (workers := int(min(slots, resources.get("GPU", 0)) if on_gpu else slots)):
                raise InputError(
                    f"The cluster has no room for a worker with {threads} "
                    f"CPUs{' and a GPU' * on_gpu}."
                )
            share = sum(source.length for source in sources) // (workers * _PARTS_PER_WORKER)
            part_bytes = min(MOST_PART_BYTES, max(LEAST_PART_BYTES, share))
            if not plan:
                folder.begin(plan := Plan(identity, precisions, part_bytes, thresholds, overwrite))
            cuts = cut_into_parts(sources, plan.part_bytes, job.reading) or [[]]
            if len(cuts) < workers and any(source.length > MOST_PART_BYTES for source in sources):
                progress.note(f"Only {len(cuts)} of {workers} workers have work. {UNSPLIT}")
            answers = job.answers.with_thresholds(thresholds)
            parts = [
                (replace(folder.part_job(index), answers=answers), inputs.part(cut))
                for index, cut in enumerate(cuts)
            ]
            device: DeviceChoice = "cuda" if on_gpu else "cpu"
            for name in models:
                settings[name] = replace(settings[name], threads=threads, device=device)
            results = (
                ray.data.range(len(parts), override_num_blocks=len(parts))
                .materialize()
                .map_batches(
                    Worker,
                    fn_constructor_args=(models, settings, parts, identity, overwrite),
                    batch_size=1,
                    # No upper limit but the work, so that a cluster that grows is used.
                    compute=ray.data.ActorPoolStrategy(
                        min_size=1,
                        initial_size=min(workers, len(parts)),
                        max_size=len(parts),
                        max_tasks_in_flight_per_actor=1,
                    ),
                    num_cpus=threads,
                    num_gpus=int(on_gpu),
                )
            )
            tally = _gather(ray, results, cuts, progress)
        folder.publish(replace(plan, tally=tally), len(parts), overwrite)
        write_summary(job, tally, overwrite)
        return tally


def _gather(ray: Any, results: Any, cuts: Sequence[Sequence[Source]], progress: Progress) -> Tally:
    sizes = [1 + sum(source.length for source in cut) for cut in cuts]
    total, done = Tally(), 0
    try:
        for row in results.iter_rows():
            if "error" in row:
                raise (InputError if row["of_input"] else FastcbmError)(row["error"])
            done += sizes[row["id"]]
            total += Tally.parsed(json.loads(row["tally"]))
            progress.advanced(total.read, done / sum(sizes))
    except ray.exceptions.RayError as error:
        reason = str(error).strip().splitlines()[-1]
        raise FastcbmError(f"Ray failed: {reason} {_KEPT}") from error
    except (KeyboardInterrupt, SystemExit):
        progress.note(f"Stopped. {_KEPT}")
        raise
    return total
