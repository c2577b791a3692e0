"""Finds which texts the cheap stages can answer, at no cost worth having.

Labels would show too few differences to go by. So a stage's loss is what the whole model's
calibrated probabilities expect it to be.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from fastcbm.branches.base import Outputs
from fastcbm.branches.fitting import FitJob, Fitted
from fastcbm.branches.network.branch import NetworkBranch
from fastcbm.data.validation import accuracy_gains
from fastcbm.probabilities import to_answers, to_logits
from fastcbm.runtime.blend import Blend
from fastcbm.runtime.cascade import Cascade, Intervals, Middle
from fastcbm.runtime.cut import on_linear_scale
from fastcbm.runtime.model import Model
from fastcbm.runtime.stages import margins
from fastcbm.text.batch import Doubles, Floats, Indices
from fastcbm.training.middle import fit_head

LEAST_CASCADE_ROWS = 100
MOST_LOST = 0.0015  # Of the validation score.
_SHARES = np.linspace(0, 1, 101)
_NEIGHBOURS, _KNOTS, _MOST_SCORES = 100, 17, 1 << 20
_DEVIATIONS, _TAIL = 1.7, 0.045  # A normal distribution has this share beyond so many deviations.
# The stages' measured times, as shares of the whole model's. The last reuses the middle's work.
_FIRST_COST, _MIDDLE_COST = 0.01, 0.3
_LAST_COST = 1 - _MIDDLE_COST
_WORTHWHILE = 0.85  # A middle stage must bring the time down to this share.
_MOST_MIDDLE_OUTPUTS = 256  # For more, its last layer would be a large part of the file.
_USUAL_TOP = 0.1


class _Trial(NamedTuple):
    """What a stage makes of the validation rows, and what each row is expected to lose by that."""

    logits: Floats
    margins: Floats
    losses: Doubles
    intervals: Intervals


def fit_cascade(model: Model, job: FitJob, first: Blend, fitted: Mapping[str, Fitted]) -> Cascade:
    """Choose the `model`'s stages, by what its `fitted` branches gave for validation rows.

    `first` is the blend of its cheapest branch alone.
    """
    split, (cheapest, *_) = job.split, fitted
    places = split.unseen if len(split.unseen) else np.arange(len(split.valid))
    outputs = {name: one.held_out.outputs.take(places) for name, one in fitted.items()}
    alone, rows = {cheapest: outputs[cheapest]}, split.valid[places]
    cascade = Cascade(first, np.quantile(margins(model, first, alone), _SHARES).tolist(), 1.0)
    if len(split.unseen) < LEAST_CASCADE_ROWS:
        return cascade

    tried = partial(_tried, model, job, rows, outputs)
    quick = tried(first, alone)
    sends = quick.margins < np.array(list(map(cascade.threshold, _SHARES)))[:, None]
    spare = MOST_LOST - ~sends @ quick.losses
    share = float(_SHARES[np.argmax(spare >= 0)])
    cascade = replace(cascade, safe_share=share, intervals=quick.intervals)
    if len(model.priors) > _MOST_MIDDLE_OUTPUTS or job.settings.max_bytes:
        return cascade
    if not (network := model.separable_network):
        return cascade

    # A head errs less on rows that its network has learnt. Of several folds, each has learnt most.
    is_flattered = split.learns_held_out and len(split.folds) == 1
    judged = cast(NetworkBranch, fitted[network.name].validated()) if is_flattered else network
    head = fit_head(judged, job.corpus, rows, split.train, job.threads)
    held_out = outputs[network.name]
    estimated = alone | {network.name: held_out._replace(values=held_out.values + head.errors)}
    blend = replace(_imitation(model.blend, outputs, estimated), trust=first.trust)
    slow = tried(blend, estimated)
    threshold, rest = None, share
    if model.labels:
        choices = [_middle_for(slow, sent, left) for sent, left in zip(sends, spare, strict=True)]
        costs = _MIDDLE_COST * _SHARES + [_LAST_COST * rest for _, rest in choices]
        before, after = share, costs[best := costs.argmin()]
        share, (threshold, rest) = float(_SHARES[best]), choices[best]
    else:  # A number has no margin, so what a regression gains is in its filters.
        bar = float(np.quantile(model.blend.of(outputs), 1 - _USUAL_TOP))
        before = float(np.mean(near := _straddles(quick, bar)))
        after = _MIDDLE_COST * before + _LAST_COST * np.mean(near & _straddles(slow, bar))
    if _FIRST_COST + after > _WORTHWHILE * (_FIRST_COST + before):
        return cascade
    if is_flattered:
        head = fit_head(network, job.corpus, rows, split.train, job.threads)
    middle = Middle(head.weight, head.bias, blend, threshold, rest, slow.intervals)
    return replace(cascade, safe_share=share, middle=middle)


def _imitation(
    blend: Blend, outputs: Mapping[str, Outputs], estimated: Mapping[str, Outputs]
) -> Blend:
    """Return the blend of the `estimated` outputs that is nearest to this `blend` of `outputs`."""
    columns = np.array([blend.summed(outputs), *(one.values for one in estimated.values())], float)
    if blend.task == "classification":  # A softmax ignores what all classes share.
        columns -= columns.mean(axis=2, keepdims=True)
    means = columns.mean(axis=1)
    wanted, *given = (columns - means[:, None]).reshape(len(columns), -1)
    scales = np.linalg.lstsq(np.transpose(given), wanted)[0]
    named = dict(zip(estimated, scales.tolist(), strict=True))
    return replace(blend, scales=named, bias=(means[0] - scales @ means[1:]).tolist())


def _middle_for(
    middle: _Trial, sent: NDArray[np.bool_], spare: float
) -> tuple[float | None, float]:
    """Return the least margin at which the rows that are `sent` lose no more than is `spare`.

    The share of all rows that then go on comes with it.
    """
    if spare < 0:
        return None, np.inf
    rows = np.flatnonzero(sent & (middle.margins >= 0))
    rows = rows[np.argsort(-middle.margins[rows], kind="stable")]
    answered = int(middle.losses[rows].cumsum().searchsorted(spare, "right"))
    threshold = float(middle.margins[rows[answered - 1]]) if answered else None
    return threshold, (np.count_nonzero(sent) - answered) / len(sent)


def _straddles(trial: _Trial, bar: float) -> NDArray[np.bool_]:
    low, high = trial.intervals.around(trial.logits[:, 0].astype(np.float64))
    return (low < bar) & (bar <= high)


def _tried(
    model: Model,
    job: FitJob,
    rows: Indices,
    of_whole: Mapping[str, Outputs],
    blend: Blend,
    outputs: Mapping[str, Outputs],
) -> _Trial:
    """Compare a stage's `blend` of its `outputs` for some `rows` with the whole `model`."""
    logits, whole = blend.of(outputs), model.blend.of(of_whole)
    leads, weights = margins(model, blend, outputs), job.objective.targets.weights[rows]
    losses: NDArray[Any]
    if model.task == "classification":
        weights = accuracy_gains(job.objective, rows).sum(axis=1, dtype=float)
        summed, chosen = model.blend.summed(of_whole), (np.arange(len(rows)), logits.argmax(axis=1))
        own, summed[chosen] = summed[chosen], -np.inf
        stakes = np.partition(to_answers(model.task, whole), -2, axis=1)[:, -2:].sum(axis=1)
        losses = stakes * _expected_regret(leads, own - summed.max(axis=1))
    elif model.task == "multi-label":
        cuts = to_logits(model.thresholds)
        agreement = np.where(logits >= cuts, whole - cuts, cuts - whole)
        # Near the best threshold, this is about what a wrong decision takes from the micro F1.
        stake, changes = 0.5 / sum(model.priors), np.maximum(1, (agreement < 0).sum(axis=1))
        losses = stake * changes * _expected_regret(leads, agreement.min(axis=1))
    else:
        losses = np.square((logits - whole)[:, 0] / job.objective.spread)
    some = slice(max(LEAST_CASCADE_ROWS, _MOST_SCORES // logits.shape[1]))
    scores = (on_linear_scale(model, to_answers(model.task, one[some])) for one in (logits, whole))
    return _Trial(logits, leads, losses * weights / weights.sum(), _intervals(*scores))


def _expected_regret(margins: Floats, agreements: Floats) -> Doubles:
    """Return by how much a rival is expected to be likelier than each of a stage's answers.

    The answers lead by `margins` in the stage, and by `agreements` in the whole model. Each row is
    also tried with the differences of the rows next to it, since few of them change an answer.
    """
    order, count = np.argsort(margins, kind="stable"), min(_NEIGHBOURS, len(margins))
    windows = np.lib.stride_tricks.sliding_window_view((agreements - margins)[order], count)
    starts = (order.argsort() - count // 2).clip(0, len(windows) - 1)
    return np.tanh(np.maximum(0, -margins[:, None] - windows[starts]) / 2).mean(axis=1, dtype=float)


def _intervals(stage: Doubles, whole: Doubles) -> Intervals:
    """Measure, along a `stage`'s scores, how those of the `whole` model differ from them."""
    count = max(_NEIGHBOURS // 2, len(stage) // 10)
    knots, differences = np.linspace(stage.min(), stage.max(), _KNOTS), (whole - stage).ravel()
    near = [differences[np.abs(stage.ravel() - at).argpartition(count)[:count]] for at in knots]
    bias, reach = np.mean(near, axis=1), _DEVIATIONS * np.std(near, axis=1)
    # Few differences give no quantiles to go by, but many may show a longer tail than a normal one.
    low, high = np.quantile(near, [_TAIL, 1 - _TAIL], axis=1)
    below, above = np.maximum(reach - bias, -low), np.maximum(reach + bias, high)
    return Intervals(knots.tolist(), below.clip(0).tolist(), above.clip(0).tolist())
