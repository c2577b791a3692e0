"""Finds the spans of a text that drove its answer. docs/understanding.md gives the method."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray

from fastcbm import _C
from fastcbm.branches.base import Scorer
from fastcbm.branches.network.branch import NetworkBranch
from fastcbm.probabilities import softmax
from fastcbm.runtime.cut import Cut
from fastcbm.runtime.engine import Engine
from fastcbm.runtime.scores import FIRST, MIDDLE, WHOLE, Scores
from fastcbm.text.batch import Floats

_CHARACTERS_AT_ONCE = 1 << 18  # Until it is explained, a token holds 1 KB.


def explained(engine: Engine, texts: Sequence[str], cut: Cut | None = None) -> Scores:
    """Return `engine.score(texts, cut)`, with the `spans` filled in."""
    engine = engine.on_cpu
    if sum(map(len, texts)) + 64 * len(texts) <= _CHARACTERS_AT_ONCE or not engine.model.is_dense:
        return _explained(engine, tuple(texts), cut)
    ends = np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)) + 64)
    cuts = np.flatnonzero(np.diff(ends // _CHARACTERS_AT_ONCE)) + 1
    parts = [
        _explained(engine, tuple(texts[start:end]), cut)
        for start, end in pairwise([0, *cuts.tolist(), len(texts)])
    ]
    return replace(
        parts[0],
        logits=np.concatenate([part.logits for part in parts]),
        has_tokens=np.concatenate([part.has_tokens for part in parts]),
        stages=np.concatenate([part.stages for part in parts]),
        spans=list(chain.from_iterable(part.spans or [] for part in parts)),
    )


def _explained(engine: Engine, texts: tuple[str, ...], cut: Cut | None) -> Scores:
    """Explain each text by the scorers of the stage that answered it, at their scales there."""
    model, engine = engine.model, engine.with_scorers(lambda scorer: scorer.for_attribution())
    scores = engine.score(texts, cut)
    stages, directions, parts = scores.stages, _directions(scores), []
    blends = {WHOLE: model.blend} | {at: stage.blend for at, stage in enumerate(engine.stages)}

    def attribute(scorer: Scorer, name: str, answers: list[int], scored: NDArray[np.bool_]) -> None:
        scales = np.zeros((len(texts), 1), np.float32)
        for stage in blends.keys() & answers:
            scales[stages == stage] = blends[stage].scales.get(name, 0)
        if scales.any():
            parts.append(scorer.attribute(texts, directions * scales, scored))

    (cheapest, first), *others = engine.scorers.items()
    attribute(first, cheapest, [FIRST, MIDDLE, WHOLE], np.ones(len(texts), bool))
    for name, scorer in others:
        attribute(scorer, name, [WHOLE], stages == WHOLE)
    if engine.middle:
        attribute(engine.middle, NetworkBranch.name, [MIDDLE], stages != FIRST)
    scores.spans = _C.top_spans(texts, parts, engine.threads) if parts else []
    return scores


def _directions(scores: Scores) -> Floats:
    """Return the weighted sum of logits that each answer rests on, as [texts, outputs]."""
    model, logits = scores.model, scores.logits
    if model.task == "regression":
        return np.where(logits >= model.priors[0] - model.offset, 1, -1).astype(np.float32)
    if model.task == "multi-label":
        return scores.given().astype(np.float32)
    # The gradient of the label's log odds: it, against the others as far as each is a rival.
    best, rivals = (np.arange(len(logits)), logits.argmax(axis=1)), logits.copy()
    rivals[best] = -np.inf
    directions = -softmax(rivals)
    directions[best] = 1
    return directions
