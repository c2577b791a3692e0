"""Runs the network on whichever device was chosen."""

import copy
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Protocol, Self, cast

import numpy as np
from numpy.typing import NDArray

from fastcbm.architecture import Weights
from fastcbm.branches.base import NO_TOKENS, Outputs, Scorer
from fastcbm.branches.network.attribution import AttributingLayers, Transposes
from fastcbm.branches.network.familiarity import LEAST_FAMILIARITY
from fastcbm.branches.network.layers import NativeLayers
from fastcbm.config import NetworkConfig, Precision, RunSettings
from fastcbm.text.batch import Batch, Floats, offsets_of
from fastcbm.text.tokenizer import Tokenizer


class Backend(Protocol):
    """The network's arithmetic on one device. A run is what it takes at once."""

    run_tokens: int
    run_texts: int
    batch_bytes: int

    def outputs(self, texts: Batch) -> Outputs:
        """Return the logits and the familiarity, which is 1 where there are no class means."""

    def on_one_thread(self) -> Self: ...


class NetworkScorer(Scorer):
    """Tokenises texts, and hands them to a back end in runs of bounded size."""

    def __init__(
        self, config: NetworkConfig, tokenizer: Tokenizer, weights: Weights, settings: RunSettings
    ) -> None:
        self._tokenizer, self.threads = tokenizer, settings.thread_count
        precision = cast(Precision, settings.precision)
        self.backend: Backend
        if settings.device == "cuda":
            from fastcbm.branches.network.gpu_backend import GpuBackend

            self.backend = GpuBackend(config, weights, precision)
        else:
            self._run_on(
                NativeLayers(config, weights, precision, self.threads, settings.cache_bytes)
            )
        self.batch_bytes = self.backend.batch_bytes

    def _run_on(self, layers: NativeLayers) -> None:
        self.backend, self._transposes = layers, cache(lambda: Transposes(layers))

    def on_one_thread(self) -> Self:
        single = super().on_one_thread()
        single.backend = self.backend.on_one_thread()
        return single

    def score(self, texts: Sequence[str]) -> Outputs:
        return self.score_tokens(self._tokenizer.encode(texts, self.threads))

    def score_tokens(self, tokens: Batch) -> Outputs:
        parts = list(map(self.backend.outputs, self._runs(tokens)))
        return _marked(parts[0] if len(parts) == 1 else Outputs.joined(parts), tokens)

    def with_conv_head(self, weight: Floats, bias: Floats) -> Self:
        """Return a scorer of the convolutions alone, with this last layer. It needs the CPU."""
        assert isinstance(self.backend, NativeLayers)
        alone = copy.copy(self)
        alone._run_on(self.backend.with_conv_head(weight, bias))
        return alone

    def score_with_features(
        self, tokens: Batch, peaks: Floats | None = None
    ) -> tuple[Outputs, Floats]:
        """Score some `tokens` on the CPU, and return the `features` too. `peaks` are as there."""
        assert isinstance(self.backend, NativeLayers)
        features = self.features(tokens, peaks)
        return _marked(self.backend.outputs_of(features), tokens), features

    def logits(self, texts: Batch) -> Floats:
        return self.score_tokens(texts).values

    def features(self, texts: Batch, peaks: Floats | None = None) -> Floats:
        """Return what the last layer reads. This works on the CPU only.

        Any `peaks` are the features that the convolutions alone gave for the same `texts`.
        """
        assert isinstance(self.backend, NativeLayers)
        parts, done = [], 0
        for run in self._runs(texts):
            rows, done = slice(done, done + len(run)), done + len(run)
            parts.append(self.backend.features(run, None if peaks is None else peaks[rows]))
        return np.concatenate(parts)

    def _runs(self, texts: Batch) -> Iterator[Batch]:
        return texts.runs(self.backend.run_tokens, self.backend.run_texts)

    def for_attribution(self) -> Self:
        assert isinstance(self.backend, NativeLayers)
        recording = copy.copy(self)
        recording.backend = AttributingLayers(self.backend, self._transposes())
        return recording

    def attribute(
        self,
        texts: tuple[str, ...],
        directions: Floats,
        scored: NDArray[np.bool_],
        more: Floats | float = 0,
    ) -> object:
        """Do as `Scorer.attribute` says, and add `more` to the parts of the tokens."""
        assert isinstance(self.backend, AttributingLayers)
        lengths = np.zeros(len(texts), np.int64)
        parts, lengths[scored] = self.backend.attribution(directions[scored])
        parts += more
        return self._tokenizer.weigh_words(texts, parts, offsets_of(lengths), self.threads)


def _marked(outputs: Outputs, tokens: Batch) -> Outputs:
    """Return the `outputs`, with a familiarity that tells which texts have no `tokens`."""
    np.maximum(outputs.familiarity, LEAST_FAMILIARITY, out=outputs.familiarity)
    outputs.familiarity[tokens.lengths == 0] = NO_TOKENS
    return outputs
