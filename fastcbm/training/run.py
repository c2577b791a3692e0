"""A training run, stage by stage: in memory, or to a file with checkpoints."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from fastcbm.branches import branches_of
from fastcbm.branches.fitting import FitJob, Steps
from fastcbm.config import RunSettings, TrainSettings
from fastcbm.data.class_list import NO_CLASSES
from fastcbm.data.corpus import Corpus
from fastcbm.errors import Interrupted
from fastcbm.nn.ranks import Ranks, launched_ranks, torch_threads, training_device
from fastcbm.progress import Progress, Warner
from fastcbm.runtime.model import Model
from fastcbm.runtime.model_file import load_model, save_model
from fastcbm.training import distillation, reading
from fastcbm.training.calibration import calibrate
from fastcbm.training.checkpoint import Checkpoints, run_to_end
from fastcbm.training.fingerprint import fingerprint
from fastcbm.training.finish import finished_model
from fastcbm.training.plan import (
    SAMPLED_CHARACTERS,
    SAMPLED_TEXTS,
    inherited_from,
    plan_of,
    suited_to,
)
from fastcbm.training.reading import TrainingData


def train(
    sources: TrainingData,
    settings: TrainSettings,
    running: RunSettings,
    progress: Progress | None = None,
) -> Model:
    """Train a model in memory. The parameters are those of `train_to_file`."""
    ranks, threads = Ranks(training_device(running)), running.thread_count
    with ExitStack() as files, torch_threads(threads):
        model = _run(sources, settings, threads, ranks, progress or Warner(), files, None)
    assert model
    return model


def train_to_file(
    sources: TrainingData,
    output: Path,
    settings: TrainSettings,
    running: RunSettings,
    progress: Progress | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
) -> Model | None:
    """Train a model with checkpoints, and save it. Under `torchrun`, the processes share the work.

    Parameters
    ----------
    sources : TrainingData
        The texts and their labels.
    output : Path
        The model file to write.
    settings : TrainSettings
        What to train, and how.
    running : RunSettings
        The threads and the device.
    progress : Progress, optional
        What is told how the run is going. Without one, notes become warnings.
    resume, overwrite : bool, default=False
        Whether to go on from the last checkpoint, and whether earlier work may be replaced.

    Returns
    -------
    Model or None
        None if the output was this run's already, and in all processes but the first.
    """
    checkpoints, threads = Checkpoints(output, resume, overwrite), running.thread_count
    with (
        ExitStack() as files,
        torch_threads(threads),
        launched_ranks(training_device(running)) as ranks,
    ):
        progress = (progress or Warner()) if ranks.leads else Progress()
        model = _run(sources, settings, threads, ranks, progress, files, checkpoints)
        if model and checkpoints.stopped:
            save_model(model, checkpoints.best, overwrite=True)
            raise Interrupted(
                f"The best model so far is {checkpoints.best}. To go on, add `resume=True`."
            )
        if model:
            save_model(model, output, overwrite)
            checkpoints.remove()
        return model


def _run(
    sources: TrainingData,
    settings: TrainSettings,
    threads: int,
    ranks: Ranks,
    progress: Progress,
    files: ExitStack,
    checkpoints: Checkpoints | None,
) -> Model | None:
    # Check all that can be checked before the texts are read, which may take minutes.
    plan = plan_of(settings, progress)
    teacher = distillation.load_teacher(sources, settings, ranks.device, progress)
    augmenter = reading.load_augmenter(sources, settings, ranks.device)
    sources, collector = reading.expected_targets(sources, plan, teacher)

    # Read the rows and hold some out. Only then add copies, and what a teacher labels.
    rng = np.random.default_rng(settings.seed)
    folder = checkpoints.folder.resolve().parent if checkpoints else None
    corpus = Corpus(files, folder, plan.cleaning, threads, plan.init.rules if plan.init else None)
    rows = reading.read_rows(sources, corpus, collector, plan, rng, progress)
    if augmenter:
        rows = reading.augmented(rows, augmenter, rng, progress)
    if teacher:
        rows = distillation.taught(rows, teacher, sources.unlabelled, plan, rng, progress)
    if rows.targets.task == "regression":  # A number has no margin, so no SVM predicts one.
        plan = replace(plan, settings=replace(plan.settings, head="softmax"))
    plan = suited_to(plan, corpus.starts(rows.train[:SAMPLED_TEXTS], SAMPLED_CHARACTERS), progress)
    split = reading.final_split(rows, plan, sources.valid is not None, rng, progress)
    objective = rows.objective(plan, split.train)

    # See whether an earlier run did some of the rest.
    identity = fingerprint(plan, rows, split)
    run: Callable[[Steps], None] = checkpoints.run if checkpoints else run_to_end
    if checkpoints and not checkpoints.begin(identity, _fingerprint_of, ranks, progress):
        return None

    # Fit each branch.
    job = FitJob(
        settings=plan.settings,
        corpus=corpus,
        objective=objective,
        split=split,
        meanings=NO_CLASSES.of(rows.targets.labels).meanings,
        inherited=inherited_from(plan.init, objective) if plan.init else None,
        encoder=plan.encoder,
        fine_tunes=plan.fine_tunes,
        rng=rng,
        threads=threads,
        ranks=ranks,
        progress=progress,
        run=run,
        calibrate=partial(calibrate, objective, split),
    )
    fitted = {kind.name: kind.fit(job) for kind in branches_of(plan.arch)}

    # Weigh the branches against each other, and measure what the faster settings would cost.
    return finished_model(job, fitted, plan, rows, sources, identity) if ranks.leads else None


def _fingerprint_of(path: Path) -> str:
    return load_model(path).training.fingerprint
