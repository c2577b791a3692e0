"""Fits how the branches' outputs add up to calibrated logits, on rows that no weight saw."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from fastcbm.runtime.blend import Blend, Branch, with_noise
from fastcbm.runtime.layers import Floats
from fastcbm.text.batch import Indices
from fastcbm.training.objectives import Doubles, Objective

LEAST_ROWS = 100
_MOST_VALUES = 1 << 22  # Rows times outputs. A few numbers need no more to be fitted.
# Priors around the fixed values. They also keep the scales finite when no row is wrong.
_LOG_SCALE_SPREAD, _SHARED_BIAS_SPREAD, _OWN_BIAS_SPREAD = 0.7, 3.0, 0.5
_NOISE_SPREAD = 2.0
FIXED_NOISE = 0.01
_MOST_NOISE = 0.9


def fixed_scales(objective: Objective, branches: list[Branch]) -> dict[Branch, float]:
    """On the cautious side of what the public sets fit. A margin is 1 where a text is clear."""
    per_margin = {
        "classification": 1 + math.log(len(objective.priors)),
        "multi-label": 3.0,
        "regression": 1.0,
    }[objective.task]
    return {branch: (per_margin if branch == "ngram" else 1) / len(branches) for branch in branches}


def fit_blend(
    objective: Objective, rows: Indices, outputs: Mapping[Branch, Floats]
) -> tuple[Blend, float]:
    """The blend, and its mean loss. `outputs` are those of `rows`."""
    fixed, width = fixed_scales(objective, list(outputs)), len(objective.priors)
    task = objective.task
    chance = (
        objective.priors.clip(1e-6, 1 - 1e-6)
        if task == "multi-label"
        else np.full(width, 1 / width)
    ).tolist()
    if len(rows) < LEAST_ROWS:
        return Blend(task, fixed, [0.0] * width, FIXED_NOISE, chance), math.nan
    rows = rows[: max(LEAST_ROWS, _MOST_VALUES // width)]
    values = torch.from_numpy(np.stack([part[: len(rows)] for part in outputs.values()]))
    values = (values.double() - objective.centre) / objective.spread
    # A softmax needs no bias, and one for each class would mostly fit noise.
    biased = task != "classification"
    spreads = [_LOG_SCALE_SPREAD] * len(fixed) + [_NOISE_SPREAD, _SHARED_BIAS_SPREAD]
    spreads += [_OWN_BIAS_SPREAD] * width

    def parts(free: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logs, odds, shared, own = (free * free.new_tensor(spreads)).split([len(fixed), 1, 1, width])
        scales = logs.exp() * free.new_tensor(list(fixed.values()))
        noise = _MOST_NOISE * torch.sigmoid(odds + math.log(FIXED_NOISE))
        return scales, (shared + own) * biased, noise

    def loss_and_gradient(point: Doubles) -> tuple[float, Doubles]:
        free = torch.tensor(point, requires_grad=True)
        scales, bias, noise = parts(free)
        logits = torch.tensordot(scales, values, 1) + bias
        loss = objective.loss(with_noise(logits, task, noise, free.new_tensor(chance), torch), rows)
        mean = (loss + free.square().sum() / 2) / len(rows)
        return mean.item(), torch.autograd.grad(mean, free)[0].numpy()

    start = np.zeros(len(spreads))
    best = minimize(
        loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=[(-8, 8)] * len(start)
    )
    scales, bias, noise = parts(torch.tensor(best.x))
    bias = bias * objective.spread + objective.centre * (1 - scales.sum())
    named = dict(zip(fixed, scales.tolist(), strict=True))
    return Blend(task, named, bias.tolist(), noise.item(), chance), float(best.fun)
