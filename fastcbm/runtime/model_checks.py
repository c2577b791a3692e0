"""Checks that the parts of a loaded model fit together. A checksum only shows them undamaged."""

from typing import Any, get_args

import numpy as np

from fastcbm.config import PRECISIONS, Head, Task
from fastcbm.records.labels import label_name
from fastcbm.runtime.blend import Blend
from fastcbm.runtime.cascade import Cascade, Intervals
from fastcbm.runtime.model import Model
from fastcbm.tensor_file import check_tensor, require


def _check_numbers(
    name: str, values: Any, count: int, least: float = -np.inf, most: float = np.inf
) -> None:
    numbers = np.array(values)
    fit = numbers.shape == (count,) and numbers.dtype.kind in "if" and np.isfinite(numbers).all()
    require(bool(fit and ((least <= numbers) & (numbers <= most)).all()), f"bad {name}")


def check_model(model: Model) -> None:
    """Raise a ValueError that names the first entry of the header that is wrong."""
    for name, kind in ("head", Head), ("task", Task):
        require(getattr(model, name) in get_args(kind), f"unknown {name}")
    labels, regression = model.labels, model.task == "regression"
    outputs = 1 if regression else len(labels)
    plain = isinstance(labels, list) and all(isinstance(x, str | int | float) for x in labels)
    distinct = plain and len(set(map(label_name, labels))) == len(labels)
    require(distinct and bool(labels) != regression, "bad labels")
    require(set(model.training.class_numbers) <= set(map(label_name, labels)), "bad class_numbers")
    _check_numbers("priors", model.priors, outputs, *(() if regression else (0, 1)))
    _check_numbers("offset", [model.offset], 1)
    _check_numbers("thresholds", model.thresholds, outputs * (model.task == "multi-label"), 0, 1)
    require(set(model.changed_labels) <= set(PRECISIONS), "bad changed_labels")
    shares = list(model.changed_labels.values())
    _check_numbers("changed_labels", shares, len(shares), 0)
    stop_words = model.rules.cleaning.stop_words
    require(all(isinstance(word, str) for word in stop_words), "bad stop_words")
    model.rules.splitter()
    _check_blend(model, model.blend, set(model.branches))
    if model.cascade:
        _check_cascade(model, model.cascade)


def _check_cascade(model: Model, cascade: Cascade) -> None:
    cheapest, *others = model.branches
    require(bool(others), "it can have no cascade")
    _check_blend(model, cascade.blend, {cheapest})
    _check_numbers("cascade", cascade.thresholds, max(2, len(cascade.thresholds)))
    _check_numbers("cascade", [cascade.safe_share], 1, 0, 1)
    if cascade.intervals is not None:
        _check_intervals(cascade.intervals)
    if (middle := cascade.middle) is not None:
        if not (network := model.separable_network):
            raise ValueError("it can have no middle stage")
        outputs = len(model.priors)
        width = network.config.conv_width + network.weights["embeddings"].shape[1]
        check_tensor("middle_weight", middle.weight, "float32", (outputs, width))
        _check_blend(model, middle.blend, set(model.branches))
        check_tensor("middle_bias", middle.bias, "float32", (outputs,))
        _check_numbers("middle", [middle.threshold or 0, middle.share], 2, 0)
        _check_intervals(middle.intervals)


def _check_intervals(intervals: Intervals) -> None:
    require(isinstance(intervals, Intervals), "bad intervals")
    _check_numbers("intervals", intervals.scores, count := max(1, len(intervals.scores)))
    for side in intervals.below, intervals.above:
        _check_numbers("intervals", side, count, 0)


def _check_blend(model: Model, blend: Blend, branches: set[str]) -> None:
    require(blend.task == model.task and set(blend.scales) == branches, "bad blend")
    _check_numbers("blend", list(blend.scales.values()), len(branches))
    _check_numbers("blend", blend.bias, len(model.priors))
    _check_numbers("blend", [blend.noise, *blend.chance], 1 + len(model.priors), 0, 1)
    if trust := blend.trust:
        _check_numbers("trust", [trust.none, trust.full], 2, 0, 1)
        measured = trust.branch in branches and model.branches[trust.branch].measures_familiarity
        require(measured and trust.none < trust.full, "bad trust")
