"""The last stage: from trained branches to a model, with its blend, cascade and safe precisions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from fastcbm.branches.fitting import FitJob, Fitted
from fastcbm.config import Head
from fastcbm.data.objective import Objective
from fastcbm.data.split import LEAST_TUNING_ROWS
from fastcbm.data.validation import interval, metric_of, never_given, validate
from fastcbm.runtime.blend import Blend
from fastcbm.runtime.model import Model, TrainingRecord
from fastcbm.training.calibration import fit_blend, fit_trust
from fastcbm.training.cascade import fit_cascade
from fastcbm.training.fidelity import measure_changed_labels
from fastcbm.training.plan import Plan, without_folders
from fastcbm.training.reading import AGAINST_GUESSES, Guessed, Rows, TrainingData


def finished_model(
    job: FitJob,
    fitted: Mapping[str, Fitted],
    plan: Plan,
    rows: Rows,
    sources: TrainingData,
    fingerprint: str,
) -> Model:
    """Blend the `fitted` branches of a `job` into a model, with the record of its training."""
    job.progress.stage("Calibrating")
    settings, objective, split = plan.settings, job.objective, job.split
    outputs = {name: one.held_out.outputs for name, one in fitted.items()}
    earlier = _earlier_blend(job, plan)
    # Names alone cannot show what an ordinary text is like.
    blended = partial(_blend, job, earlier, doubts=len(job.corpus) > rows.named)
    alone = {name: blended([one]) for name, one in fitted.items()}
    several = len(fitted) > 1
    blend = blended(list(fitted.values())) if several else next(iter(alone.values()))
    costliest = list(fitted.values())[-1]
    logits = blend.of(outputs)
    score, thresholds = validate(objective, logits, split.valid)
    missed = never_given(objective, logits, thresholds, split.valid)
    record = TrainingRecord(
        embeddings=without_folders(settings.embeddings or "none"),
        train_texts=len(split.train) - rows.named,
        valid_texts=len(split.valid),
        metric=metric_of(objective),
        fingerprint=fingerprint,
        epochs=costliest.epochs,
        kept_epoch=costliest.kept_epoch,
        method=costliest.method,
        encoder=plan.encoder_name,
        folds=len(split.folds),
        valid_interval=interval(objective, logits, split.valid),
        never_predicted=[objective.targets.labels[index] for index in missed],
        valid_score=score,
        branch_scores={
            name: validate(objective, one.of(outputs), split.valid)[0]
            for name, one in alone.items()
        },
        calibrated=len(split.unseen) >= LEAST_TUNING_ROWS,
        unlabelled_texts=len(job.corpus) - rows.labelled - rows.copies - rows.named,
        augmented_texts=rows.copies,
        class_numbers=rows.class_numbers,
        text_fields=list(sources.text_fields),
        label_fields=list(sources.label_fields),
    )
    model = Model(
        arch=plan.arch,
        head=cast(Head, settings.head),
        task=objective.task,
        labels=objective.targets.labels,
        priors=objective.priors.tolist(),
        rules=job.corpus.rules,
        branches={name: one.branch for name, one in fitted.items()},
        blend=blend,
        training=_with_labellers(record, rows, plan, objective),
        trained_on=plan.sketch.with_texts(job.corpus.digests[split.train]),
        thresholds=thresholds,
        offset=objective.offset,
    )
    if several:
        cascade = fit_cascade(model, job, next(iter(alone.values())), fitted)
        model = replace(model, cascade=cascade)
    if model.is_dense:
        changed = measure_changed_labels(model, job.corpus, split, job.threads)
        model = replace(model, changed_labels=changed)
    return model


def _with_labellers(
    record: TrainingRecord, rows: Rows, plan: Plan, objective: Objective
) -> TrainingRecord:
    """Record where the labels came from. A score against guesses is not passed off as accuracy."""
    guessed, teacher = rows.guessed or Guessed([]), plan.teacher_name
    labellers = [teacher] * bool(rows.answered) + guessed.labellers
    record = replace(
        record,
        labellers=labellers,
        teacher=teacher if rows.answered or guessed.by_teacher else None,
        teacher_score=guessed.teacher_score,
        first_score=guessed.first_score,
    )
    if rows.judge != AGAINST_GUESSES and len(rows.corpus) > rows.named:
        return record
    metric, checked = metric_of(replace(objective, judge="")), guessed.checked
    return replace(
        record,
        metric=f"{metric} of the guessed labels" if checked else metric,
        valid_score=checked and checked.score,
        valid_interval=checked.interval if checked else [],
        valid_texts=checked.texts if checked else 0,
        folds=checked.folds if checked else 1,
        agreement=record.valid_score if rows.judge else None,
        calibrated=bool(checked and checked.texts >= LEAST_TUNING_ROWS),
        branch_scores={},
    )


def _blend(job: FitJob, earlier: Blend | None, fitted: Sequence[Fitted], doubts: bool) -> Blend:
    """Blend some branches. The costliest that can tell a strange text sets the trust in it."""
    blend = fit_blend(job.objective, job.split, [one.held_out for one in fitted], earlier)[0]
    judges = [one for one in fitted if one.branch.measures_familiarity]
    if not (judges and doubts) or job.objective.task == "regression":
        return blend
    logits = blend.of({one.branch.name: one.held_out.outputs for one in fitted})
    error = 1 - validate(job.objective, logits, job.split.valid)[0]
    familiarity = judges[-1].held_out.outputs.familiarity[job.split.unseen]
    return replace(blend, trust=fit_trust(judges[-1].branch, familiarity, error))


def _earlier_blend(job: FitJob, plan: Plan) -> Blend | None:
    """Return the blend of `init` for our outputs. Few rows may be new enough to fit another."""
    if not (plan.init and job.inherited and job.inherited.outputs):
        return None
    blend, bias = plan.init.blend, np.zeros(len(job.objective.priors))
    bias[list(job.inherited.outputs)] = np.take(blend.bias, list(job.inherited.outputs.values()))
    return replace(blend, bias=bias.tolist()) if plan.init.head == plan.settings.head else None
