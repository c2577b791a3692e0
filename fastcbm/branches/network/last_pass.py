"""Teaches a network its validation rows, without spoiling the calibration that they gave."""

from dataclasses import replace

import numpy as np

from fastcbm.architecture import Weights
from fastcbm.branches.network.frozen import with_scaled_head
from fastcbm.branches.network.loop import Loop
from fastcbm.branches.network.recipes import Recipe
from fastcbm.branches.network.workspace import Workspace
from fastcbm.data.split import LEAST_TUNING_ROWS
from fastcbm.text.batch import Floats

_COMPARED_TOKENS = 20_000
_LEAST_COMPARED_ROWS = 30  # Fewer would show more of their own change than of the network's.


def with_held_out_learnt(space: Workspace, recipe: Recipe, best: Weights, epochs: int) -> Weights:
    """Train the `best` weights gently on the held-out rows, among as many of the others."""
    train, valid = space.job.split.folds[0]
    rows, title = np.append(valid, train[: len(valid)]), "Learning the held-out rows"
    rates = {name: recipe.rates.get(name, 1) * recipe.held_out_rate for name in best}
    epochs = recipe.held_out_epochs or max(1, epochs)
    loop = Loop(space, replace(recipe, rates=rates), best, rows, epochs, title=title)
    space.job.run(loop)

    # That makes a network surer, and can shift its outputs. The rows that the pass left out show
    # by how much, since new texts change as they do.
    learnt, left_out = loop.result(), train[min(len(valid), len(train) // 2) :]
    # A few validation rows place a regression's mean, but give classes no calibration to keep.
    is_rough = len(valid) < LEAST_TUNING_ROWS and space.job.objective.task != "regression"
    if is_rough or len(left_out) < _LEAST_COMPARED_ROWS:
        return learnt
    least = int(_LEAST_COMPARED_ROWS * space.lengths[left_out].mean())
    others = space.sample(left_out, max(_COMPARED_TOKENS, least))
    before, after = (space.outputs(weights, others).values for weights in (best, learnt))
    spreads = [float(values.std(axis=0).mean()) for values in (before, after)]
    scale, centre = spreads[0] / spreads[1] if all(spreads) else 1, space.job.objective.centre
    drift = scale * (after - centre) - (before - centre)
    return without_drift(space, with_scaled_head(learnt, scale), drift)


def without_drift(space: Workspace, weights: Weights, drift: Floats) -> Weights:
    """Take the mean of some rows' `drift` off the outputs that the `weights` give."""
    shift = drift.mean(axis=0) / np.float32(space.job.objective.spread)
    return weights | {"output_bias": weights["output_bias"] - shift}
