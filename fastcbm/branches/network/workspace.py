"""A network while it is trained: a job's tokens, and only the embeddings that they use."""

import math
from dataclasses import replace
from itertools import chain

import numpy as np

from fastcbm import cpu
from fastcbm.architecture import Weights
from fastcbm.branches.base import Outputs
from fastcbm.branches.fitting import FitJob
from fastcbm.branches.network.branch import NetworkBranch, matrices
from fastcbm.branches.network.compact import COARSE, USUAL, compacted
from fastcbm.branches.network.familiarity import MEANS, class_means
from fastcbm.branches.network.quantised import dequantised
from fastcbm.branches.network.scorer import NetworkScorer
from fastcbm.branches.network.trainer import diverged
from fastcbm.config import DeviceChoice, Precision, RunSettings
from fastcbm.text.batch import Batch, Floats, Indices

_ROWS_AT_ONCE = 4096
_MEAN_TOKENS, _MOST_VALUES = 200_000, 1 << 24
_MOST_LONE_CLASSES = 0.1


class Workspace:
    """Scores any weights of the shape of `start` on the rows of a `job`.

    Weights here have a short table, and give standardised targets. `branch` undoes both.
    """

    def __init__(self, job: FitJob, start: NetworkBranch) -> None:
        self.job, self.config, self._start = job, start.config, start
        job.progress.stage("Tokenising")
        self._tokens = job.corpus.tokenise(start.tokenizer)
        self.lengths, used = self._tokens.lengths, self._tokens.used_ids
        self._row_of = np.zeros(len(start.tokenizer.tokens), np.int32)
        self._row_of[used] = np.arange(len(used))
        self.start = start.weights | {"embeddings": start.weights["embeddings"][used]}

    def texts(self, rows: Indices) -> Batch:
        texts = self._tokens.take(rows)
        return Batch(self._row_of[texts.ids], texts.offsets)

    def sample(self, rows: Indices, tokens: int) -> Indices:
        """Return up to so many `tokens` of the `rows`, taking from every class in turn."""
        strata = self.job.objective.targets.strata()[rows]
        order = strata.argsort(kind="stable")
        turns = (np.arange(len(rows)) - strata[order].searchsorted(strata[order]))[order.argsort()]
        rows = rows[turns.argsort(kind="stable")]
        count = max(np.count_nonzero(turns < 2), self.lengths[rows].cumsum().searchsorted(tokens))
        return rows[: min(count, _MOST_VALUES // max(512, len(self.job.objective.priors)))]

    def features(self, weights: Weights, rows: Indices) -> Floats:
        """Return what the last layer reads of each row."""
        scorer = self._scorer(weights, "cpu")
        return np.concatenate([scorer.features(self.texts(part)) for part in _parts(rows)])

    def features_of_texts(self, texts: list[str]) -> Floats:
        """Return what the starting network's last layer reads of some other `texts`."""
        tokens = self._start.tokenizer.encode(texts)
        return self._scorer(self._start.weights, "cpu").features(tokens)

    def outputs(self, weights: Weights, rows: Indices) -> Outputs:
        """Score the `rows` as the saved branch would."""
        device: DeviceChoice = "cuda" if self.job.ranks.device.type == "cuda" else "cpu"
        weights = self._rescaled(weights)
        if self.job.room:  # Only this rounding is coarse enough to show in a score.
            weights = dequantised(compacted(weights, np.arange(len(weights["embeddings"])), COARSE))
        scorer = self._scorer(weights, device)
        return Outputs.joined([scorer.score_tokens(self.texts(part)) for part in _parts(rows)])

    def with_means(self, weights: Weights, rows: Indices, stored: bool = False) -> Weights:
        """Add the class means of the `rows`, if the network came from an encoder.

        No mean that is `stored` is that of a single text, which it would give away.
        """
        targets = self.job.objective.targets
        if not (self.job.fine_tunes and targets.labels):
            return weights
        rows = self.sample(self.job.rng.permutation(self.job.corpus.originals(rows)), _MEAN_TOKENS)
        members = targets.dense(rows)
        members = np.column_stack([members, ~members.any(axis=1)])
        counts = members.sum(axis=0)
        if stored and np.mean(counts[counts > 0] == 1) > _MOST_LONE_CLASSES:
            return weights
        means = class_means(self.features(weights, rows), members[:, counts > stored])
        return weights | {MEANS: means}

    def branch(self, weights: Weights) -> NetworkBranch:
        """Return the branch that is saved, which is rounded."""
        table, used = self._start.weights["embeddings"].astype(np.float32), self._tokens.used_ids
        table[used] = weights["embeddings"]
        weights = self._rescaled(weights) | {"embeddings": table}
        halves = (weights[name].astype(np.float16) for name in matrices(weights))
        if not all(np.isfinite(weight).all() for weight in chain(weights.values(), halves)):
            raise diverged()
        rounding = COARSE if self.job.room else USUAL
        return replace(self._start, weights=compacted(weights, used, rounding))

    def _rescaled(self, weights: Weights) -> Weights:
        objective = self.job.objective
        return weights | {
            "output_weight": weights["output_weight"] * objective.spread,
            "output_bias": weights["output_bias"] * objective.spread + objective.centre,
        }

    def _scorer(self, weights: Weights, device: DeviceChoice) -> NetworkScorer:
        """Return one that adds little to the memory that training already holds."""
        precision: Precision = "bf16" if device == "cuda" else cpu.training_precision()
        settings = RunSettings(precision, self.job.threads, device, cache_megabytes=32)
        return NetworkScorer(self.config, self._start.tokenizer, weights, settings)


def _parts(rows: Indices) -> list[Indices]:
    return np.array_split(rows, math.ceil(len(rows) / _ROWS_AT_ONCE))
