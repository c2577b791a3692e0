"""Gathers what the report needs beyond the figures, in bounded memory."""

import heapq
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcbm.branches.base import NO_TOKENS
from fastcbm.evaluation.metrics import evaluate, in_batches
from fastcbm.evaluation.truth import Judged
from fastcbm.records.labels import Target
from fastcbm.runtime.engine import Engine
from fastcbm.runtime.model import Model
from fastcbm.runtime.stages import margins

MISTAKES = 40
SAMPLE_TEXTS, SAMPLE_CHARACTERS = 10_000, 2 << 20
SHARES = (0, 0.05, 0.1, 0.2, 0.4, 1)
_STEPS, _WIDEST_LOG_ODDS = 400, 14
_TIMED_CHARACTERS, _ENOUGH_SECONDS = 150_000, 0.1

Example = tuple[str, Target]


class DialPoint(NamedTuple):
    """At this `setting` of the speed dial, a share of the texts is `sent` to the network."""

    setting: str
    sent: float
    score: float
    texts_per_second: float


class Evidence:
    """Keeps a `model`'s worst mistakes, a sample and score counts of the batches that it sees."""

    def __init__(self, model: Model) -> None:
        self._model, self._rng = model, np.random.default_rng(0)
        self._mistakes: list[tuple[float, int, str, Example]] = []
        self._sample: list[tuple[float, float, Example]] = []
        self._records = self._sample_characters = 0
        self._highest_draw = 1.0
        # For each label, how many records fall on each step of its score: all, and the true ones.
        self._steps = np.zeros((2, len(model.labels) * _STEPS), np.int64)

    def __call__(self, batch: Judged) -> None:
        self._note_mistakes(batch)
        self._draw_sample(batch)
        self._records += len(batch.texts)
        if labels := len(self._model.labels):
            chances = batch.values.clip(1e-7, 1 - 1e-7)
            steps = (np.log(chances / (1 - chances)) / _WIDEST_LOG_ODDS + 1) * (_STEPS / 2)
            places = steps.clip(0, _STEPS - 1).astype(np.int64) + _STEPS * np.arange(labels)
            rows, true = batch.true
            np.add.at(self._steps[0], places.ravel(), 1)
            np.add.at(self._steps[1], places[rows[true < labels], true[true < labels]], 1)

    def _note_mistakes(self, batch: Judged) -> None:
        if self._model.task == "regression":
            wrongness = np.abs(batch.values[:, 0] - np.array(batch.targets))
        else:
            rows, given = (column[~batch.right] for column in batch.given)
            wrongness = np.zeros(len(batch.texts))
            np.maximum.at(wrongness, rows, batch.values[rows, given])
        wrongness *= batch.scores.has_tokens
        worst = np.argsort(-wrongness, kind="stable")[: min(MISTAKES, np.count_nonzero(wrongness))]
        found = [
            (
                wrongness[at],
                -self._records - at,
                batch.place(at),
                (batch.texts[at], batch.targets[at]),
            )
            for at in worst.tolist()
        ]
        self._mistakes = heapq.nlargest(MISTAKES, self._mistakes + found)

    def _draw_sample(self, batch: Judged) -> None:
        """Keep the records with the lowest random draws, since a file may be sorted by label."""
        draws = self._rng.random(len(batch.texts))
        for row in np.flatnonzero(draws < self._highest_draw).tolist():
            example = batch.texts[row], batch.targets[row]
            heapq.heappush(self._sample, (-draws[row], float(batch.values[row, 0]), example))
            self._sample_characters += len(example[0])
        while len(self._sample) > (
            1 if self._sample_characters > SAMPLE_CHARACTERS else SAMPLE_TEXTS
        ):
            negated, _, (text, _) = heapq.heappop(self._sample)
            self._highest_draw = -negated
            self._sample_characters -= len(text)

    @property
    def mistakes(self) -> list[Example]:
        """Return the mistakes, the most confident first."""
        return [example for *_, example in self._mistakes]

    @property
    def places(self) -> list[str]:
        """Say where in the input each of the `mistakes` is."""
        return [place for _, _, place, _ in self._mistakes]

    @property
    def sampled(self) -> int:
        return len(self._sample)

    def true_and_predicted(self) -> NDArray[np.float64]:
        """Return a regression's sampled targets and predictions, as two rows."""
        return np.array([(target, value) for _, value, (_, target) in self._sample]).T

    def precision_recall(
        self, label: int | None
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the curve of one `label` against the rest, or with None of all together."""
        steps = self._steps.reshape(2, -1, _STEPS)
        counts = steps.sum(axis=1) if label is None else steps[:, label]
        kept, hits = counts[:, counts[0] > 0][:, ::-1].cumsum(axis=1)
        return hits / kept, hits / max(1, hits[-1])

    def dial(self, engine: Engine) -> list[DialPoint]:
        """Measure the `engine`'s accuracy and speed on the sample at several network shares."""
        if not self._model.cascade or self._model.task != "classification":
            return []
        sample = sorted(self._sample, key=lambda item: item[0])
        texts, targets = zip(*(example for *_, example in sample), strict=True)
        (name, scorer), *_ = engine.scorers.items()
        first = {name: scorer.score(texts)}
        leads = margins(self._model, self._model.cascade.blend, first)
        quick, whole = (_judged(engine.at_share(share), texts, targets)[0] for share in (0, 1))
        timed = texts[: 1 + np.cumsum(list(map(len, texts))).searchsorted(_TIMED_CHARACTERS)]
        points, speeds = [], {}
        for share in SHARES:
            sent = leads < self._model.cascade.threshold(share)
            sent &= first[name].familiarity != NO_TOKENS
            if (choice := sent[: len(timed)].tobytes()) not in speeds:  # Some send the same texts.
                speeds[choice] = _speed(engine.at_share(share), timed)
            accuracy = np.where(sent, whole, quick).mean()
            points.append(
                DialPoint(f"Network share {share}", sent.mean(), accuracy, speeds[choice])
            )
        right, count = _judged(fast := engine.at_share(None), texts, targets)
        points.append(DialPoint("Fast", count / len(texts), right.mean(), _speed(fast, timed)))
        return sorted(points, key=lambda point: point.sent)


def _judged(
    engine: Engine, texts: Sequence[str], targets: Sequence[Target]
) -> tuple[NDArray[np.bool_], int]:
    """Return which answers are right, and how many texts went to the network."""
    parts: list[NDArray[np.bool_]] = []
    found = evaluate(engine, in_batches(texts, targets), lambda batch: parts.append(batch.right))
    return np.concatenate(parts), found.by_network


def _speed(engine: Engine, texts: Sequence[str]) -> float:
    seconds: list[float] = []
    while len(seconds) < 5 and sum(seconds) < _ENOUGH_SECONDS:
        start = time.perf_counter()
        engine.score(texts)
        seconds.append(time.perf_counter() - start)
    return len(texts) / min(seconds)
