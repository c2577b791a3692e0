"""Scores texts with a model."""

import copy
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Self, TypeVar

import numpy as np

from fastcbm import cpu
from fastcbm.config import Precision, RunSettings
from fastcbm.runtime.layers import NativeLayers
from fastcbm.runtime.model import Model
from fastcbm.runtime.scores import Scores, prior_logits
from fastcbm.text.batch import Batch

# Each text holds some 15 KB of features while it is scored, however short it is.
RUN_TEXTS = 1024

Item = TypeVar("Item")
Result = TypeVar("Result")


def resolve_precision(model: Model, settings: RunSettings) -> Precision:
    if settings.precision == "auto":
        return next(filter(model.is_faithful, cpu.fast_precisions()))
    return settings.precision


class Engine:
    def __init__(self, model: Model, settings: RunSettings) -> None:
        self.model = model
        self.precision = resolve_precision(model, settings)
        self.threads = settings.thread_count
        self.layers = NativeLayers(model.config, model.weights, self.precision, self.threads)
        self._prior_logits = prior_logits(model)

    def score(self, texts: Sequence[str]) -> Scores:
        return self.score_tokens(self.model.tokenizer.encode(texts, self.threads))

    def score_tokens(self, texts: Batch) -> Scores:
        parts = list(map(self.layers.logits, texts.runs(self.layers.run_tokens, RUN_TEXTS)))
        scores = Scores(
            self.model, self.layers.concatenate(parts), texts.offsets[1:] > texts.offsets[:-1]
        )
        if np.count_nonzero(scores.has_tokens) < len(texts):
            scores.logits[~scores.has_tokens] = self._prior_logits
        return scores

    def stream(
        self, work: Callable[[Self, Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """`work(engine, item)` for each item, in order.

        All threads share the first item, so that its result comes soon. Then each takes items of
        its own: none waits for another, or for the Python that reads and writes.
        """
        items = iter(items)
        for first in items:
            yield work(self, first)
            if self.threads > 1:
                yield from self._stream_on_workers(work, items)

    def _stream_on_workers(
        self, work: Callable[[Self, Item], Result], items: Iterator[Item]
    ) -> Iterator[Result]:
        from concurrent.futures import Future, ThreadPoolExecutor

        single = copy.copy(self)
        single.threads, single.layers = 1, self.layers.on_one_thread()
        pending: deque[Future[Result]] = deque()
        pool = ThreadPoolExecutor(self.threads)
        try:
            for item in items:
                pending.append(pool.submit(work, single, item))
                while pending and (len(pending) > 2 * self.threads or pending[0].done()):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
