"""All that can guess labels: a first model, a probe on frozen vectors, and a classifier."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from fastcbm.branches.base import Outputs
from fastcbm.branches.fitting import FitJob, Fitted, HeldOut
from fastcbm.branches.probe import (
    Probe,
    RowVectors,
    Vectors,
    cross_validated,
    fit_probe,
    probe_outputs,
)
from fastcbm.config import RunSettings
from fastcbm.data.class_list import Meanings
from fastcbm.data.targets import Numbers, Targets
from fastcbm.progress import Progress
from fastcbm.runtime.engine import Engine
from fastcbm.runtime.model import Model
from fastcbm.teachers.classifier import ClassifierTeacher
from fastcbm.teachers.fine_tuning import fine_tune
from fastcbm.text.batch import Floats, Indices
from fastcbm.training.calibration import Part
from fastcbm.training.labelling.pool import MOST_TEXTS, TEXT_CHARACTERS
from fastcbm.training.labelling.self_training import SelfTraining, probe_of_names, smoothed
from fastcbm.training.labelling.vectors import Embed, VectorSpace, in_parts
from fastcbm.training.reading import Rows

FIRST_MODEL = "a model of the labelled texts"


class Fit(NamedTuple):
    """A trained model, with the job and the fitted branches that it was made of."""

    job: FitJob
    fitted: dict[str, Fitted]
    model: Model
    rows: Rows

    @property
    def held_out(self) -> Floats:
        """The model's logits for the validation rows, from weights that had not learnt them."""
        return self.model.blend.of(
            {name: one.held_out.outputs for name, one in self.fitted.items()}
        )


@dataclass(frozen=True)
class Labeller:
    """One source of labels. It has not learnt the validation rows that it is judged on."""

    name: str
    """What a user reads."""
    held_out: Floats
    """Its logits for the validation rows."""
    of_pool: Callable[[], Floats]
    """It gives the logits for the unlabelled texts, so one that is dropped costs no more."""
    is_teacher: bool = False
    of_texts: Embed | None = None
    """A classifier also gives its own logits for any texts."""

    def calibrated(self, job: FitJob) -> Self:
        """Return it on the scale that a blend expects of its parts."""
        scale, bias, _ = job.calibrate(self.part)

        def rescaled(logits: Floats) -> Floats:
            return (scale * logits + bias).astype(np.float32)

        return replace(
            self, held_out=rescaled(self.held_out), of_pool=lambda: rescaled(self.of_pool())
        )

    @property
    def part(self) -> HeldOut:
        return HeldOut(Part(self.name), as_outputs(self.held_out), are_margins=False)


def as_outputs(logits: Floats) -> Outputs:
    """Return `logits` as a blend takes them."""
    return Outputs(logits, np.ones(len(logits), np.float32))


def _learnt_rows(job: FitJob) -> Indices:
    """One split's validation rows judge the last model too, so no labeller may learn them."""
    return job.split.train if len(job.split.folds) > 1 else job.split.folds[0].train


def first_model(first: Fit, pool: Sequence[str]) -> Labeller:
    """Return the model of the labelled rows as a labeller."""
    job, model = first.job, first.model

    def of_pool() -> Floats:
        branches = model.branches
        if len(job.split.folds) == 1:
            branches = {name: one.validated() for name, one in first.fitted.items()}
        settings = RunSettings(threads=job.threads, device="cpu", cache_megabytes=64)
        engine = Engine(replace(model, branches=branches), settings)
        return in_parts(lambda x: engine.score(x).logits, "Labelling", job.progress, pool)

    return Labeller(FIRST_MODEL, first.held_out, of_pool)


def probe_labeller(name: str, embed: Embed | None, job: FitJob, pool: Sequence[str]) -> Labeller:
    """Fit a probe on the vectors of the labelled rows, and improve it on the `pool`."""
    objective, split, learnt = job.objective, job.split, _learnt_rows(job)
    rows = np.union1d(job.corpus.originals(learnt[:MOST_TEXTS]), split.valid)
    texts = [*pool[:MOST_TEXTS], *job.corpus.starts(rows, TEXT_CHARACTERS)]
    space = VectorSpace(texts, embed, job.meanings, job.corpus.rules, job.threads)
    x, of_rows = np.split(smoothed(space.values), [-len(rows)])
    vectors, names = RowVectors(rows, of_rows), space.names
    job.progress.stage("Self-training")

    def judged(fit: Callable[[Indices], Probe]) -> _Judged:
        outputs = cross_validated(fit, vectors, objective, split)
        return _Judged(fit, outputs, job.calibrate(HeldOut(Part(name), outputs, False)).loss)

    def better(usual: _Judged, other: _Judged) -> _Judged:
        return other if split.shows_better(other.loss, usual.loss) else usual

    best = start = judged(partial(fit_probe, vectors, objective, names=None))
    if names is not None:
        best = start = better(judged(partial(fit_probe, vectors, objective, names=names)), best)
    if objective.task == "classification" and len(x):
        improved = SelfTraining(x)

        def self_trained(train: Indices) -> Probe:
            train = vectors.among(train)
            return improved(start.fit(train), vectors.of(train), objective.soft_targets(train))

        best = better(judged(self_trained), start)

    def of_pool() -> Floats:
        probe = best.fit(learnt)
        return _applied(lambda part: probe_outputs(probe, part, objective).values, space, x, pool)

    return Labeller(name, best.outputs.values, of_pool)


class _Judged(NamedTuple):
    fit: Callable[[Indices], Probe]
    outputs: Outputs
    loss: float


def _applied(
    logits_of: Callable[[Vectors], Floats], space: VectorSpace, x: Vectors, pool: Sequence[str]
) -> Floats:
    """Label the whole `pool`, the first of which have the vectors `x` already."""
    rest = (pool[at : at + MOST_TEXTS] for at in range(len(x), len(pool), MOST_TEXTS))
    return np.concatenate([logits_of(x), *(logits_of(smoothed(space.of(texts))) for texts in rest)])


def logits_of_names(
    meanings: Meanings, embed: Embed, pool: Sequence[str], rows: Rows, known: Indices, threads: int
) -> Floats:
    """Label the `pool` by self-training, from the classes' `meanings` and any `known` rows."""
    known, first = rows.corpus.originals(known[:MOST_TEXTS]), pool[:MOST_TEXTS]
    texts = [*first, *rows.corpus.starts(known, TEXT_CHARACTERS)]
    space = VectorSpace(texts, embed, meanings, rows.corpus.rules, threads)
    x, of_known = np.split(smoothed(space.values), [len(first)])
    labels = rows.targets.soft(known).astype(np.float32)
    assert space.names is not None
    probe = SelfTraining(x)(probe_of_names(x, space.names, of_known, labels), of_known, labels)
    return _applied(probe.of, space, x, pool)


def classifier_logits(
    teacher: ClassifierTeacher, targets: Targets, job: FitJob | None, progress: Progress
) -> Embed:
    """Return what gives the `teacher`'s logits. One with other outputs learns the `job` first."""
    columns = teacher.columns_for(targets.task, targets.labels, bool(job))
    scale, shift = 1.0, -targets.offset if isinstance(targets, Numbers) else 0.0
    if columns is None and job:
        if teacher.has_head:
            progress.note(
                f"The outputs of {teacher.source} ({', '.join(teacher.labels[:10])}) are not "
                "those of the data, so it is fine-tuned first."
            )
        objective, train = job.objective, job.split.folds[0].train
        fine_tune(teacher, job.corpus, objective, train, job.settings.seed, progress)
        scale, shift = objective.spread, objective.centre

    def logits_of(texts: Sequence[str]) -> Floats:
        logits = teacher.outputs(texts)["logits"]
        return (logits[:, columns or slice(None)] * scale + shift).astype(np.float32)

    return partial(in_parts, logits_of, "Asking the teacher", progress)
