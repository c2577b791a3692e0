"""Fits how the branches' outputs add up to calibrated logits, on rows that no weight saw."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from fastcbm.branches.base import Branch
from fastcbm.branches.fitting import Calibration, HeldOut
from fastcbm.branches.losses import summed_loss
from fastcbm.data.objective import Objective
from fastcbm.data.split import Fold, Split
from fastcbm.runtime.blend import Blend, Trust, with_label_noise
from fastcbm.text.batch import Doubles, Floats, Indices

_MOST_VALUES = 1 << 20  # Rows times outputs. A few numbers need no more to be fitted.
_FIXED_NOISE, _MOST_NOISE = 0.01, 0.9
# These are priors around the usual values. They keep the scales finite when no row is wrong.
_LOG_SCALE_SPREAD, _NOISE_SPREAD, _SHARED_BIAS_SPREAD, _CLASS_BIAS_SPREAD = 0.7, 2.0, 3.0, 0.5
_SKEW_SPREAD = 0.7
_LONE_SCALE_SPREAD = 0.4  # Logits that stand alone are near their scale already.
# How two branches share the work differs from set to set, but their sum hardly does. Its prior is
# Student's t, which lets an unusual set have its way.
_USUAL_SUM, _SUM_SPREAD, _SUM_DEGREES = 1.12, 0.15, 4
_UNFAMILIAR_DEVIATIONS, _LEAST_FAMILIARITY, _NO_TRUST_SHARE = 1.5, 0.02, 0.85
_DOUBT_PER_ERROR, _LEAST_DOUBT = 0.2, 0.003


class Part(NamedTuple):
    """A part of a blend that is no branch, such as a teacher."""

    name: str
    share: float = 1.0


def _usual_blend(objective: Objective, branches: Sequence[HeldOut]) -> Blend:
    """Return a blend in the middle of those that validation splits of the public sets fit."""
    task, width = objective.task, len(objective.priors)
    per_margin = {"classification": 1.6 * (1 + math.log(width)), "multi-label": 3.0}.get(task, 1)
    scales, bias = {}, np.zeros(width)
    for branch in branches:
        share = branch.kind.share / sum(other.kind.share for other in branches)
        scales[branch.kind.name] = share * (per_margin if branch.are_margins else 1)
        if task == "multi-label" and not branch.are_margins:
            bias -= share * np.log(objective.class_weights)
    priors = objective.priors.clip(1e-6, 1 - 1e-6)
    chance = priors if task == "multi-label" else np.full(width, 1 / width)
    return Blend(task, scales, bias.tolist(), _FIXED_NOISE, chance.tolist())


def calibrate(
    objective: Objective, split: Split, branch: HeldOut, rows: Indices | None = None
) -> Calibration:
    """Calibrate a `branch` alone. Its outputs are for `rows`, or else for all held-out rows."""
    if rows is not None:
        split = Split(rows, [Fold(rows, rows)], np.arange(len(rows)))
    blend, loss = fit_blend(objective, split, [branch])
    return Calibration(blend.scales[branch.kind.name], np.array(blend.bias), loss)


def fit_blend(
    objective: Objective, split: Split, branches: Sequence[HeldOut], earlier: Blend | None = None
) -> tuple[Blend, float]:
    """Return the most probable blend of the `branches`, and its mean loss.

    The prior is centred on the usual blend, or on the scales and bias of an `earlier` one.
    """
    usual, width, task = _usual_blend(objective, branches), len(objective.priors), objective.task
    if earlier and earlier.scales.keys() == usual.scales.keys():
        kept = {name: earlier.scales[name] for name in usual.scales}
        kept_bias = usual.bias if task == "regression" else earlier.bias
        usual = replace(usual, scales=kept, bias=kept_bias)
    if not len(split.unseen):
        return _in_units_of(objective, usual), math.inf
    if task == "multi-label":  # Thresholds decide on the labels, so a score stays a probability.
        objective = replace(objective, class_weights=np.ones(width))
    places = split.unseen[: max(50, _MOST_VALUES // width)]
    rows, outputs = split.valid[places], [branch.outputs.values[places] for branch in branches]
    values = (torch.from_numpy(np.stack(outputs)).double() - objective.centre) / objective.spread
    shares = np.array([branch.kind.share for branch in branches])
    parts_of_sum = torch.tensor(shares / shares.sum() / list(usual.scales.values()))
    # A branch may lean to the common classes, or away from them. Where all are as common, a bias
    # for each would only fit noise.
    skew = torch.tensor(np.log(objective.priors.clip(0.5 / len(split.train))))
    skew = (skew - skew.mean()) * (task == "classification")
    imbalance = min(1, float(skew.std())) if task == "classification" else 1
    is_lone = len(branches) == 1 and not branches[0].are_margins and task != "regression"
    spreads = [_LONE_SCALE_SPREAD if is_lone else _LOG_SCALE_SPREAD] * len(outputs)
    spreads += [_NOISE_SPREAD, _SKEW_SPREAD, _SHARED_BIAS_SPREAD]
    spreads += [_CLASS_BIAS_SPREAD * imbalance] * width

    def parts(free: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        steps = free * free.new_tensor(spreads)
        logs, odds, lean, shared, by_class = steps.split([len(outputs), 1, 1, 1, width])
        scales = logs.exp() * free.new_tensor(list(usual.scales.values()))
        noise = _MOST_NOISE * torch.sigmoid(odds + math.log(usual.noise))
        return scales, free.new_tensor(usual.bias) + lean * skew + shared + by_class, noise

    def loss_and_gradient(point: Doubles) -> tuple[float, Doubles]:
        free = torch.tensor(point, requires_grad=True)
        scales, bias, noise = parts(free)
        logits = torch.tensordot(scales, values, 1) + bias
        logits = with_label_noise(logits, task, noise, free.new_tensor(usual.chance), torch)
        penalty = free.square().sum() / 2
        if task == "classification" and len(outputs) > 1:
            total = (scales @ parts_of_sum / _USUAL_SUM).log() / _SUM_SPREAD
            penalty += (_SUM_DEGREES + 1) / 2 * (total**2 / _SUM_DEGREES).log1p()
        mean = (summed_loss(objective, logits, rows) + penalty) / len(rows)
        return mean.item(), torch.autograd.grad(mean, free)[0].numpy()

    start, box = np.zeros(len(spreads)), [(-8, 8)] * len(spreads)
    with torch.enable_grad():
        best = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=box, tol=1e-6)
    scales, bias, noise = parts(torch.tensor(best.x))
    named = dict(zip(usual.scales, scales.tolist(), strict=True))
    blend = Blend(task, named, bias.tolist(), noise.item(), usual.chance)
    return _in_units_of(objective, blend), float(best.fun)


def _in_units_of(objective: Objective, blend: Blend) -> Blend:
    """Turn a blend of standardised outputs into one of the outputs that the branches give."""
    shift = objective.centre * (1 - sum(blend.scales.values()))
    return replace(blend, bias=[bias * objective.spread + shift for bias in blend.bias])


def fit_trust(branch: Branch, values: Floats, error: float) -> Trust:
    """Find from which familiarity a text is like the held-out ones, which have these `values`.

    The lower the model's `error`, the less doubt may fall on them, or it would be underconfident.
    """
    usual = float(values.mean() - _UNFAMILIAR_DEVIATIONS * values.std()) if len(values) else 0
    full = min(branch.surely_familiar, max(_LEAST_FAMILIARITY, usual))
    allowed = max(_LEAST_DOUBT, _DOUBT_PER_ERROR * error) * len(values)
    while full > _LEAST_FAMILIARITY:
        if ((1 - values / full) / (1 - _NO_TRUST_SHARE)).clip(0, 1).sum() <= allowed:
            break
        full *= 0.98
    return Trust(branch.name, _NO_TRUST_SHARE * full, full)
