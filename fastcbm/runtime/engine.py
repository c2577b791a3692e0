"""Scores texts with a model."""

import copy
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Self, TypeVar

import numpy as np

from fastcbm import cpu, gpu
from fastcbm.branches.base import NO_TOKENS, Outputs, Scorer
from fastcbm.config import DeviceChoice, Precision, RunSettings
from fastcbm.errors import InputError
from fastcbm.records.packed import take_texts
from fastcbm.runtime.cascade import Cascade
from fastcbm.runtime.model import Model
from fastcbm.runtime.scores import Scores, prior_logits
from fastcbm.runtime.workers import map_in_order

GPU_WORKERS = 4  # So many overlap tokenising, copies and kernels. Each holds a batch on the GPU.

_BYTES_TIMES_OUTPUTS = 1 << 25

Item = TypeVar("Item")
Result = TypeVar("Result")


def resolve_precision(model: Model, settings: RunSettings, on_gpu: bool = False) -> Precision:
    """Return the precision that the `settings` name, or else the fastest faithful one."""
    if settings.precision != "auto" and model.is_dense:
        return settings.precision
    fastest: list[Precision] = ["bf16", "fp32"] if on_gpu else cpu.fast_precisions()
    return next(filter(model.is_faithful, fastest))


def cascade_threshold(model: Model, settings: RunSettings) -> float | None:
    """Return the margin under which a text gets the whole model, or None if every text does."""
    if not settings.fast and settings.network_share is None:
        return None
    if model.cascade is None:
        reason = f"need both branches, as cbm+ngram has, and this model is {model.arch}"
        if model.task != "classification":
            reason = f"serve classification, and this model's task is {model.task}"
        raise InputError(f"`fast` and `network_share` {reason}. Leave them out.")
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

    def stream(
        self, work: Callable[[Self, Item], Result], items: Iterable[Item]
    ) -> Generator[Result]:
        """Yield `work(engine, item)` for each of the `items`, in order.

        All threads share the first item, so that its result comes soon. Then each takes items of
        its own: none waits for another, or for the Python that reads and writes.
        """
        items = iter(items)
        for first in items:
            yield work(self, first)
            if self.threads > 1 or self.on_gpu:
                single = self.with_scorers(lambda scorer: scorer.on_one_thread())
                single.threads, workers = 1, GPU_WORKERS if self.on_gpu else self.threads
                yield from map_in_order(partial(work, single), items, workers)
