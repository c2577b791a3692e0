"""Scores texts with a model."""

import copy
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Self

import numpy as np

from fastcbm import cpu, gpu
from fastcbm.branches.base import NO_TOKENS, Outputs, Scorer
from fastcbm.config import DeviceChoice, Precision, RunSettings
from fastcbm.records.packed import take_texts
from fastcbm.runtime.cascade import Cascade
from fastcbm.runtime.model import Model
from fastcbm.runtime.scores import Scores, prior_logits
from fastcbm.runtime.workers import map_in_order

GPU_WORKERS = 4  # So many overlap tokenising, copies and kernels. Each holds a batch on the GPU.

_BYTES_TIMES_OUTPUTS = 1 << 25


def resolve_precision(model: Model, settings: RunSettings, on_gpu: bool = False) -> Precision:
    """Return the precision that the `settings` name, or else the fastest faithful one."""
    if settings.precision != "auto" and model.is_dense:
        return settings.precision
    fastest: list[Precision] = ["bf16", "fp32"] if on_gpu else cpu.fast_precisions()
    return next(filter(model.is_faithful, fastest))


def cascade_threshold(model: Model, settings: RunSettings) -> float | None:
    """Return the margin under which a text gets the whole model, or None if every text does."""
    if not model.cascade or not settings.cascades:
        return None
    share = settings.network_share
    return model.cascade.threshold(model.cascade.safe_share if share is None else share)


class Engine:
    """A model that is ready to score texts. Threads may share it.

    Parameters
    ----------
    model : Model
        What scores the texts.
    settings : RunSettings
        Where and how it runs.
    """

    def __init__(self, model: Model, settings: RunSettings) -> None:
        self.model, self.settings, self.threads = model, settings, settings.thread_count
        self.threshold = cascade_threshold(model, settings)
        self._is_dense = model.is_dense
        suits_gpu = self._is_dense and settings.precision != "int8"
        self.on_gpu = suits_gpu and gpu.is_chosen(settings.device)
        self.precision = resolve_precision(model, settings, self.on_gpu)
        device: DeviceChoice = "cuda" if self.on_gpu else "cpu"
        chosen = replace(settings, precision=self.precision, device=device)
        self.scorers = {name: branch.scorer(chosen) for name, branch in model.branches.items()}
        worthwhile = max(scorer.batch_bytes for scorer in self.scorers.values())
        # A text may be a few bytes, and still has a score for every class.
        self.batch_bytes = min(worthwhile, max(1 << 13, _BYTES_TIMES_OUTPUTS // len(model.priors)))
        self._prior_logits = prior_logits(model)
        self._on_cpu: list[Engine] = []  # It is in a list, so that copies share it.

    def at_share(self, share: float) -> Self:
        """Return an engine with the same weights and cache, and another `network_share`."""
        other = copy.copy(self)
        other.settings = replace(self.settings, fast=False, network_share=share)
        other.threshold = cascade_threshold(self.model, other.settings)
        return other

    def with_scorers(self, change: Callable[[Scorer], Scorer]) -> Self:
        """Return an engine whose scorers have each been through `change`."""
        other = copy.copy(self)
        other.scorers = {name: change(scorer) for name, scorer in self.scorers.items()}
        return other

    def on_one_thread(self) -> Self:
        """Return an engine with the same weights and cache, for callers that bring threads."""
        single = self.with_scorers(lambda scorer: scorer.on_one_thread())
        single.threads = 1
        return single

    @property
    def on_cpu(self) -> "Engine":
        if self.on_gpu and not self._on_cpu:
            self._on_cpu.append(Engine(self.model, replace(self.settings, device="cpu")))
        return self._on_cpu[0] if self.on_gpu else self

    def score(self, texts: Sequence[str]) -> Scores:
        """Score the `texts`. One with no tokens gets the model's priors."""
        if self.model.cascade and self.threshold is not None:
            scores = self._by_cascade(texts, self.model.cascade, self.threshold)
        else:
            scores = self._by_whole_model(texts, {})
        if np.count_nonzero(scores.has_tokens) < len(texts):
            scores.logits[~scores.has_tokens] = self._prior_logits
        return scores

    def _by_whole_model(self, texts: Sequence[str], known: Mapping[str, Outputs]) -> Scores:
        outputs = {}
        for name, scorer in self.scorers.items():
            outputs[name] = last = known.get(name) or scorer.score(texts)
        has_tokens, sent = last.familiarity != NO_TOKENS, np.full(len(texts), self._is_dense)
        return Scores(self.model, self.model.blend.of(outputs), has_tokens, sent)

    def _by_cascade(self, texts: Sequence[str], cascade: Cascade, threshold: float) -> Scores:
        first = self.scorers[cascade.branch].score(texts)
        logits = cascade.blend.of({cascade.branch: first})
        has_tokens = first.familiarity != NO_TOKENS
        scores = Scores(self.model, logits, has_tokens, cascade.sends(first, threshold))
        if len(sent := np.flatnonzero(scores.sent)):
            harder = take_texts(texts, sent)
            whole = self._by_whole_model(harder, {cascade.branch: first.take(sent)})
            scores.logits[sent], scores.has_tokens[sent] = whole.logits, whole.has_tokens
        return scores


def stream[Item, Result](
    engines: Mapping[str, Engine],
    work: Callable[[Mapping[str, Engine], Item], Result],
    items: Iterator[Item],
    threads: int,
    waiting: int | None = None,
) -> Generator[Result]:
    """Yield `work(engines, item)` for each of the `items`, in order, on so many `threads`.

    All threads share the first item, so that its result comes soon. Then each takes items of its
    own: none waits for another, or for reading and writing. `waiting` is as in `map_in_order`.
    """
    on_gpu = any(engine.on_gpu for engine in engines.values())
    is_parallel = threads > 1 or on_gpu
    for item in islice(items, 1 if is_parallel else None):
        yield work(engines, item)
    if is_parallel:
        singles = {name: engine.on_one_thread() for name, engine in engines.items()}
        workers = GPU_WORKERS if on_gpu else threads
        yield from map_in_order(partial(work, singles), items, workers, waiting)
