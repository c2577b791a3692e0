"""Scores texts with a model."""

import copy
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, Self, TypeVar

import numpy as np

from fastcbm import cpu, gpu
from fastcbm.config import Precision, RunSettings
from fastcbm.runtime.layers import Floats, NativeLayers
from fastcbm.runtime.model import Model
from fastcbm.runtime.scores import Scores, prior_logits
from fastcbm.text.batch import Batch

GPU_WORKERS = 4  # Enough to overlap tokenising, copies and kernels; each holds a batch on the GPU.

Item = TypeVar("Item")
Result = TypeVar("Result")


class Scorer(Protocol):
    run_tokens: int
    run_texts: int
    batch_bytes: int
    """How much of a file is worth handing to one thread at once."""

    def logits(self, texts: Batch) -> Floats: ...
    def on_one_thread(self) -> Self: ...


def resolve_precision(model: Model, settings: RunSettings, on_gpu: bool = False) -> Precision:
    fastest: list[Precision] = ["bf16", "fp32"] if on_gpu else cpu.fast_precisions()
    return (
        next(filter(model.is_faithful, fastest))
        if settings.precision == "auto"
        else settings.precision
    )


class Engine:
    def __init__(self, model: Model, settings: RunSettings) -> None:
        self.model = model
        self.on_gpu = settings.precision != "int8" and gpu.is_chosen(settings.device)
        self.precision = resolve_precision(model, settings, self.on_gpu)
        self.threads = settings.thread_count
        self._prior_logits = prior_logits(model)
        self.scorer: Scorer
        if self.on_gpu:
            from fastcbm.runtime.gpu_scorer import GpuScorer

            self.scorer = GpuScorer(model, self.precision)
        else:
            self.scorer = NativeLayers(
                model.config, model.weights, self.precision, self.threads, settings.cache_bytes
            )

    def score(self, texts: Sequence[str]) -> Scores:
        return self.score_tokens(self.model.tokenizer.encode(texts, self.threads))

    def score_tokens(self, texts: Batch) -> Scores:
        parts = list(
            map(self.scorer.logits, texts.runs(self.scorer.run_tokens, self.scorer.run_texts))
        )
        logits = parts[0] if len(parts) == 1 else np.concatenate(parts)
        scores = Scores(self.model, logits, texts.offsets[1:] > texts.offsets[:-1])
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
            if self.threads > 1 or self.on_gpu:
                yield from self._stream_on_workers(work, items)

    def _stream_on_workers(
        self, work: Callable[[Self, Item], Result], items: Iterator[Item]
    ) -> Iterator[Result]:
        from concurrent.futures import Future, ThreadPoolExecutor

        single = copy.copy(self)
        single.threads, single.scorer = 1, self.scorer.on_one_thread()
        workers = GPU_WORKERS if self.on_gpu else self.threads
        pending: deque[Future[Result]] = deque()
        pool = ThreadPoolExecutor(workers)
        try:
            for item in items:
                pending.append(pool.submit(work, single, item))
                while pending and (len(pending) > 2 * workers or pending[0].done()):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
