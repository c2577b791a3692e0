"""Trains the network only as far as validation says that it helps, and then on every row."""

import numpy as np
import torch

from fastcbm.architecture import Weights
from fastcbm.branches.base import Outputs
from fastcbm.branches.fitting import FitJob, Fitted, HeldOut
from fastcbm.branches.losses import summed_loss
from fastcbm.branches.network.branch import NetworkBranch
from fastcbm.branches.network.frozen import FrozenFit, with_scaled_head
from fastcbm.branches.network.last_pass import with_held_out_learnt, without_drift
from fastcbm.branches.network.loop import Judge, Loop
from fastcbm.branches.network.recipes import Recipe, recipe_for
from fastcbm.branches.network.start import starting_network
from fastcbm.branches.network.workspace import Workspace
from fastcbm.data.validation import validate
from fastcbm.text.batch import Indices


def fit_network(job: FitJob) -> Fitted:
    """Train the network of a `job`, and score the held-out rows with it."""
    space, split = Workspace(job, starting_network(job)), job.split
    width = space.start["embeddings"].shape[1]
    recipe = recipe_for(job.settings, job.fine_tunes, len(split.folds[0].train), width)
    is_svm = job.settings.head == "svm"
    pretrained = job.encoder.network_for(space.config) if job.encoder and job.fine_tunes else None
    frozen = FrozenFit(space, pretrained) if pretrained else None
    starts = [frozen.weights(fold.train) if frozen else space.start for fold in split.folds]

    # With no held-out text, nothing could show that fine-tuning does not spoil the encoder.
    search, trained = None, []
    if len(split.unseen) or not frozen:
        gentle, new = starts, {}
        if frozen:
            gentle = [frozen.less_sure(start, recipe.head_scale) for start in starts]
            new = frozen.revived()
        search = _search(space, recipe, gentle[0] | new, gentle[0], frozen)
        trained = _on_every_fold(space, recipe, search, [start | new for start in gentle])
    epochs = search.kept_epoch.number if search and trained else 0
    trained = trained if epochs else starts
    if is_svm:
        trained = [_with_svm(space, trained[0], split.folds[0].train)]
    held_out = _held_out(space, trained, is_svm)
    scale = frozen.lacking_scale(held_out.outputs.values) if frozen and epochs else 1
    held_out.outputs.values[:] *= scale
    if frozen and epochs and len(trained) > 1 and frozen.loss <= job.calibrate(held_out).loss:
        trained, held_out, epochs, scale = starts, _held_out(space, starts, is_svm), 0, 1

    if frozen and not epochs:
        weights = frozen.final_weights()
    elif len(trained) > 1:
        weights = _averaged(space, trained, held_out)
    elif split.learns_held_out and search and search.finished:
        weights = with_held_out_learnt(space, recipe, search.result(), epochs)
        weights = _with_svm(space, weights, split.train) if is_svm else weights
    else:
        weights = trained[0]
    branch = space.branch(
        space.with_means(with_scaled_head(weights, scale), split.train, stored=True)
    )
    method = "the earlier model, fine-tuned further" if job.fine_tunes else None
    method = frozen.describe(epochs) if frozen else method
    last, history = (
        with_scaled_head(trained[-1], scale),
        tuple(search.state.epochs) if search else (),
    )

    def validated() -> NetworkBranch:
        return space.branch(space.with_means(last, split.folds[-1].train))

    return Fitted(branch, held_out, validated, history, epochs, method)


def _search(
    space: Workspace, recipe: Recipe, start: Weights, baseline: Weights, frozen: FrozenFit | None
) -> Loop:
    """Train on the first fold, and validate each epoch. Fine-tuning has to beat the `baseline`."""
    job, folds = space.job, space.job.split.folds
    if len(folds) > 1:
        first = f"the first of {len(folds)} folds, {len(folds[0].valid):,} texts"
        job.progress.report(f"Choosing the number of epochs on {first}:")
    epochs = min(job.settings.epochs, recipe.epochs or job.settings.epochs)
    judge = _judge(space, recipe, folds[0].valid, frozen)
    to_beat = baseline if recipe.fine_tunes and not job.self_taught else None
    job.run(search := Loop(space, recipe, start, folds[0].train, epochs, judge, to_beat))
    return search


def _on_every_fold(
    space: Workspace, recipe: Recipe, search: Loop, starts: list[Weights]
) -> list[Weights]:
    """Train the other folds for as long as the `search` found best. Return none if it cannot."""
    trained, epochs, folds = [search.result()], search.kept_epoch.number, space.job.split.folds
    for number, fold in enumerate(folds[1:] if epochs and search.finished else [], 1):
        title = f"Fold {number + 1} of {len(folds)}"
        space.job.run(loop := Loop(space, recipe, starts[number], fold.train, epochs, title=title))
        if not loop.finished:
            break
        trained.append(loop.result())
    return trained if len(trained) == len(folds) else []


def _judge(space: Workspace, recipe: Recipe, rows: Indices, frozen: FrozenFit | None) -> Judge:
    job, objective = space.job, space.job.objective

    def judge(weights: Weights) -> tuple[float, float]:
        outputs = space.outputs(weights, rows)
        score = validate(objective, outputs.values, rows)[0]
        if recipe.fine_tunes:  # Growing sure of itself is no flaw, as calibration takes that out.
            outputs.values[:] *= frozen.lacking_scale(outputs.values) if frozen else 1
            return job.calibrate(HeldOut(NetworkBranch, outputs, False), rows).loss, score
        standardised = (torch.from_numpy(outputs.values) - objective.centre) / objective.spread
        loss = summed_loss(objective, standardised, rows, job.settings.head or "softmax")
        return loss.item() / len(rows), score

    return judge


def _held_out(space: Workspace, trained: list[Weights], is_svm: bool) -> HeldOut:
    parts = [
        space.outputs(space.with_means(weights, fold.train), fold.valid)
        for weights, fold in zip(trained, space.job.split.folds, strict=True)
    ]
    return HeldOut(NetworkBranch, Outputs.joined(parts), is_svm)


def _averaged(space: Workspace, trained: list[Weights], held_out: HeldOut) -> Weights:
    """The folds began at one network, so their mean is a network too (Wortsman et al. 2022)."""
    weights = {name: np.mean([one[name] for one in trained], axis=0) for name in trained[0]}
    if space.job.objective.task != "regression":
        return weights
    # It may shift every number alike, which calibration would never see.
    drift = space.outputs(weights, space.job.split.valid).values - held_out.outputs.values
    return without_drift(space, weights, drift)


def _with_svm(space: Workspace, weights: Weights, rows: Indices) -> Weights:
    from fastcbm.branches.network.svm_head import with_svm_head  # scikit-learn takes a second.

    space.job.progress.stage("Fitting the SVM")
    return with_svm_head(space, weights, rows)
