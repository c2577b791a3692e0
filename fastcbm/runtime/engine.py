"""Scores texts with a model."""

import copy
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Self, cast

import numpy as np

from fastcbm import cpu, gpu
from fastcbm.branches.base import NO_TOKENS, Outputs, Scorer
from fastcbm.branches.network.branch import NetworkBranch
from fastcbm.branches.network.middle import MiddleScorer
from fastcbm.branches.network.scorer import NetworkScorer
from fastcbm.config import DeviceChoice, Precision, RunSettings
from fastcbm.records.packed import take_texts
from fastcbm.runtime.blend import Blend
from fastcbm.runtime.cut import Cut
from fastcbm.runtime.model import Model
from fastcbm.runtime.scores import FIRST, MIDDLE, WHOLE, Scores, prior_logits
from fastcbm.runtime.stages import stages_of
from fastcbm.runtime.workers import map_in_order

GPU_WORKERS = 3  # Even on one core, so many overlap tokenising, copies and kernels.

_BYTES_TIMES_OUTPUTS = 1 << 25
_MIDDLE_TEXTS = 2048  # Each holds 4 KB of features until the Bi-LSTM has had its turn.


def resolve_precision(model: Model, settings: RunSettings, on_gpu: bool = False) -> Precision:
    """Return the precision that the `settings` name, or else the fastest faithful one."""
    if settings.precision != "auto" and model.is_dense:
        return settings.precision
    fastest: list[Precision] = ["bf16", "fp32"] if on_gpu else cpu.fast_precisions()
    return next(filter(model.is_faithful, fastest))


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
        suits_gpu = model.is_dense and settings.precision != "int8"
        self.on_gpu = suits_gpu and gpu.is_chosen(settings.device)
        self.precision = resolve_precision(model, settings, self.on_gpu)
        device: DeviceChoice = "cuda" if self.on_gpu else "cpu"
        chosen = replace(settings, precision=self.precision, device=device)
        self.scorers = {name: branch.scorer(chosen) for name, branch in model.branches.items()}
        self._set_stages()
        worthwhile = max(scorer.batch_bytes for scorer in self.scorers.values())
        # A text may be a few bytes, and still has a score for every class.
        self.batch_bytes = min(worthwhile, max(1 << 13, _BYTES_TIMES_OUTPUTS // len(model.priors)))
        self._prior_logits = prior_logits(model)
        self._on_cpu: list[Engine] = []  # It is in a list, so that copies share it.

    def _set_stages(self) -> None:
        self.stages = stages_of(self.model, self.settings)
        self.middle: MiddleScorer | None = None
        cascade, network = self.model.cascade, self.model.separable_network
        if cascade and (middle := cascade.middle) and network and self.settings.fast:
            if self.on_gpu:  # It runs only on the CPU.
                del self.stages[1:]
            else:
                self.middle = MiddleScorer(network, self._network, middle.weight, middle.bias)

    def at_share(self, share: float | None) -> Self:
        """Return an engine with the same cache and another `network_share`, or `fast` for None."""
        other = copy.copy(self)
        other.settings = replace(self.settings, fast=share is None, network_share=share)
        other._set_stages()
        return other

    @property
    def _network(self) -> NetworkScorer:
        return cast(NetworkScorer, self.scorers[NetworkBranch.name])

    def with_scorers(self, change: Callable[[Scorer], Scorer]) -> Self:
        """Return an engine whose scorers have each been through `change`."""
        other = copy.copy(self)
        other.scorers = {name: change(scorer) for name, scorer in self.scorers.items()}
        other.middle = self.middle and cast(MiddleScorer, change(self.middle))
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

    def score(self, texts: Sequence[str], cut: Cut | None = None) -> Scores:
        """Score the `texts`. One with no tokens gets the model's priors.

        With `fast`, a text that is surely on one side of a `cut` may get a cheap stage's score.
        """
        scores = self._by_cascade(texts, cut) if self.stages else self._by_whole_model(texts, {})
        if np.count_nonzero(scores.has_tokens) < len(texts):
            scores.logits[~scores.has_tokens] = self._prior_logits
        return scores

    def _by_whole_model(self, texts: Sequence[str], known: Mapping[str, Outputs]) -> Scores:
        outputs = {name: known.get(name) or one.score(texts) for name, one in self.scorers.items()}
        return self._blended(self.model.blend, outputs, WHOLE)

    def _blended(self, blend: Blend, outputs: Mapping[str, Outputs], stage: int) -> Scores:
        has_tokens = list(outputs.values())[-1].familiarity != NO_TOKENS
        stages = np.full(len(has_tokens), stage, np.int8)
        return Scores(self.model, blend.of(outputs), has_tokens, stages)

    def _by_cascade(self, texts: Sequence[str], cut: Cut | None) -> Scores:
        stage, (name, scorer) = self.stages[0], next(iter(self.scorers.items()))
        first = scorer.score(texts)
        scores = self._blended(stage.blend, {name: first}, FIRST)
        sends = stage.sends(self.model, {name: first}, scores.logits, cut)
        sent = np.flatnonzero(sends & scores.has_tokens)
        # Without a middle stage, nothing is held for each text, and all go at once.
        for start in range(0, len(sent), step := _MIDDLE_TEXTS if self.middle else len(texts) + 1):
            places = sent[start : start + step]
            harder, known = take_texts(texts, places), {name: first.take(places)}
            scores.put(places, self._after_first(harder, known, cut))
        return scores

    def _after_first(
        self, texts: Sequence[str], known: dict[str, Outputs], cut: Cut | None
    ) -> Scores:
        # A middle stage that settles only filters has nothing to do where there is none.
        if not self.middle or (self.stages[1].threshold == np.inf and not cut):
            return self._by_whole_model(texts, known)
        outputs, stage = dict(known), self.stages[1]
        tokens = self.middle.tokenizer.encode(texts, self.threads)
        outputs[NetworkBranch.name], peaks = self.middle.score_with_peaks(tokens)
        scores = self._blended(stage.blend, outputs, MIDDLE)
        if len(sent := np.flatnonzero(stage.sends(self.model, outputs, scores.logits, cut))):
            outputs = {name: one.take(sent) for name, one in known.items()}
            rest = self._network.score_with_features(tokens.take(sent), peaks[sent])[0]
            outputs[NetworkBranch.name] = rest
            scores.put(sent, self._blended(self.model.blend, outputs, WHOLE))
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
        workers = max(GPU_WORKERS, threads) if on_gpu else threads
        yield from map_in_order(partial(work, singles), items, workers, waiting)
