"""A training run, stage by stage: in memory, or to a file with checkpoints."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from fastcbm.branches import branches_of
from fastcbm.branches.fitting import FitJob, Fitted, Steps
from fastcbm.config import RunSettings, TrainSettings
from fastcbm.data.corpus import Corpus
from fastcbm.errors import Interrupted
from fastcbm.nn.ranks import Ranks, launched_ranks, torch_threads, training_device
from fastcbm.progress import Progress, Warner
from fastcbm.runtime.model import Model
from fastcbm.runtime.model_file import load_model, save_model
from fastcbm.training import reading
from fastcbm.training.calibration import calibrate
from fastcbm.training.checkpoint import Checkpoints, run_to_end
from fastcbm.training.fingerprint import fingerprint
from fastcbm.training.finish import finished_model
from fastcbm.training.labelling.asking import asked, language_model
from fastcbm.training.labelling.guessing import Guessing
from fastcbm.training.labelling.labellers import Fit
from fastcbm.training.labelling.overview import class_overview
from fastcbm.training.labelling.pool import Pool
from fastcbm.training.labelling.teacher import check_sources, is_frozen, load_teacher
from fastcbm.training.plan import (
    Plan,
    inherited_from,
    plan_of,
    suited_to_labels,
    suited_to_language,
)
from fastcbm.training.reading import AGAINST_GUESSES, Guessed, Rows, TrainingData
from fastcbm.training.shrinking import check_size, shrunk

_GUESS_EPOCHS, _MANY_GUESSES = 2, 5000  # Fewer guessed rows get one more epoch.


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
    teacher = load_teacher(plan, ranks, progress)
    unlabelled = Pool(settings, distils=bool(teacher) and not is_frozen(teacher))
    sources = unlabelled.taking_blank_rows(sources)
    plan = replace(plan, classes=plan.classes.typed_like(unlabelled.first_target))
    check_sources(sources, plan, teacher)
    augmenter = reading.load_augmenter(sources, settings, ranks.device)
    sources, collector = reading.expected_targets(sources, plan, teacher)

    # Read the labelled rows and hold some out. Read a sample of the unlabelled texts.
    rng = np.random.default_rng(settings.seed)
    folder = checkpoints.folder.resolve().parent if checkpoints else None
    corpus = Corpus(files, folder, plan.cleaning, threads, plan.init.rules if plan.init else None)
    rows = reading.read_rows(sources, corpus, collector, plan, rng, progress)
    pool = unlabelled.read(sources, rows, progress)
    plan = suited_to_labels(plan, rows.targets)
    plan = suited_to_language(plan, rows.targets.labels, corpus, rows.train, pool, progress)

    # Add a language model's answers, the names of classes that have no row, and changed copies.
    identity = teacher.identity if teacher else None
    if settings.teacher_url:
        asker = language_model(plan, rows.targets)
        rows, pool = asked(rows, pool, asker, plan, sources, threads, rng, progress)
        identity = asker.identity
    guessing = Guessing(rows, pool, plan, teacher, threads, ranks, rng, progress)
    if has_labels := guessing.trusts_labels:
        rows = reading.with_names(rows, plan, rng)
    if augmenter:
        rows = reading.augmented(rows, augmenter, rng, progress)

    # See whether an earlier run did some of the rest.
    identity = fingerprint(plan, rows, pool, identity)
    if checkpoints and not checkpoints.begin(identity, _fingerprint_of, ranks, progress):
        return None
    run = checkpoints.run if checkpoints else run_to_end
    fitter = _Fitter(plan, sources, identity, threads, ranks, rng, progress, run)
    fit = fitter.fit

    # Learn the labelled rows. Then guess the others' labels, and learn all, if that is better.
    best = fit(rows, guessing.holds_out) if has_labels else fit(guessing.without_first_model(rows))
    is_stopped = checkpoints and checkpoints.stopped
    if has_labels and not is_stopped and (more := guessing.after(best, rows)):
        best = guessing.better(best, fit(more))
    if not (checkpoints and checkpoints.stopped):
        best = shrunk(best, plan, partial(fitter.finish, best.rows))
    if pool and (sources.labelled is None or not has_labels):
        progress.overview(class_overview(best.model, pool, threads))
    return best.model if ranks.leads else None


@dataclass(frozen=True)
class _Fitter:
    plan: Plan
    sources: TrainingData
    fingerprint: str
    threads: int
    ranks: Ranks
    rng: np.random.Generator
    progress: Progress
    run: Callable[[Steps], None]

    def fit(self, rows: Rows, holds_out: bool = True) -> Fit:
        """Fit each branch, weigh them against each other, and measure the faster settings."""
        plan, settings = self.plan, self.plan.settings
        split = reading.final_split(rows, plan, holds_out, self.rng, self.progress)
        objective, guessed = rows.objective(plan, split.train), rows.guessed or Guessed([])
        # The encoder's own guesses hold little that it does not know, so a few epochs learn them.
        if is_own := plan.fine_tunes and rows.judge == AGAINST_GUESSES and not guessed.by_teacher:
            epochs = _GUESS_EPOCHS + (len(split.train) < _MANY_GUESSES)
            settings = replace(settings, epochs=min(settings.epochs, epochs))
        job = FitJob(
            settings=settings,
            corpus=rows.corpus,
            objective=objective,
            split=split,
            meanings=plan.classes.of(rows.targets.labels).meanings,
            inherited=inherited_from(plan.init, objective) if plan.init else None,
            encoder=plan.encoder,
            fine_tunes=plan.fine_tunes,
            is_english=plan.is_english,
            self_taught=is_own and guessed.first_score is None,
            rng=self.rng,
            threads=self.threads,
            ranks=self.ranks,
            progress=self.progress,
            run=self.run,
            calibrate=partial(calibrate, objective, split),
        )
        check_size(job, plan, rows)
        fitted = {kind.name: kind.fit(job) for kind in branches_of(plan.arch)}
        return Fit(job, fitted, self.finish(rows, job, fitted, plan), rows)

    def finish(self, rows: Rows, job: FitJob, fitted: dict[str, Fitted], plan: Plan) -> Model:
        return finished_model(job, fitted, plan, rows, self.sources, self.fingerprint)


def _fingerprint_of(path: Path) -> str:
    return load_model(path).training.fingerprint
