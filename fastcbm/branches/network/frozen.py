"""Fits a last layer on a frozen encoder. It is a probe on the encoder's outputs."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastcbm.architecture import Weights
from fastcbm.branches.fitting import Calibration, HeldOut
from fastcbm.branches.network.branch import NetworkBranch
from fastcbm.branches.network.encoder import PretrainedNetwork
from fastcbm.branches.network.revival import revived
from fastcbm.branches.network.workspace import Workspace
from fastcbm.branches.probe import RowVectors, Vectors, cross_validated, fit_probe, name_vectors
from fastcbm.text.batch import Floats, Indices

_SAMPLED_TOKENS = 600_000
_HEAD = "output_weight", "output_bias"


class _Choice(NamedTuple):
    names: Vectors | None
    calibration: Calibration
    spread: float
    """How far apart a held-out text's calibrated logits are."""


class FrozenFit:
    """Chooses on the job's folds whether to use the names, and how to scale the outputs.

    Parameters
    ----------
    space : Workspace
        The job, whose starting weights are the encoder's.
    pretrained : PretrainedNetwork
        The encoder's network.
    """

    def __init__(self, space: Workspace, pretrained: PretrainedNetwork) -> None:
        self._space, self._metric, job = space, pretrained.metric, space.job
        job.progress.stage("Fitting the head on the frozen encoder")
        vectors = self._encoded(
            np.union1d(space.sample(job.split.train, _SAMPLED_TOKENS), job.split.valid)
        )
        names = name_vectors(job.meanings, self._vectors_of) if job.meanings else None
        self._vectors, self._choice = vectors, self._judged(vectors, names)
        plain = self._choice if names is None else self._judged(vectors, None)
        if job.split.shows_better(plain.calibration.loss, self.loss):
            self._choice = plain

    def _encoded(self, rows: Indices) -> RowVectors:
        return RowVectors(rows, self._space.features(self._space.start, rows) @ self._metric.T)

    def _vectors_of(self, texts: list[str]) -> Vectors:
        return self._space.features_of_texts(texts) @ self._metric.T

    def _judged(self, vectors: RowVectors, names: Vectors | None) -> _Choice:
        job = self._space.job
        fit = partial(fit_probe, vectors, job.objective, names=names)
        outputs = cross_validated(fit, vectors, job.objective, job.split)
        calibration = job.calibrate(HeldOut(NetworkBranch, outputs, are_margins=False))
        return _Choice(names, calibration, calibration.scale * _spread(outputs.values))

    @property
    def loss(self) -> float:
        return self._choice.calibration.loss

    def weights(self, rows: Indices) -> Weights:
        """Return the encoder with a calibrated last layer, fitted on these `rows`."""
        objective, (scale, bias, _) = self._space.job.objective, self._choice.calibration
        probe = fit_probe(self._vectors, objective, rows, self._choice.names)
        bias = (bias + objective.centre * (scale - 1)) / objective.spread
        return self._space.start | {
            "output_weight": (scale * probe.weight @ self._metric).astype(np.float32),
            "output_bias": (scale * probe.bias + bias).astype(np.float32),
        }

    def final_weights(self) -> Weights:
        """Return the `weights` for all training rows, also those that the sample left out."""
        space, rows = self._space, self._space.job.split.train
        if len(self._vectors.among(rows)) < len(rows):
            self._vectors = self._encoded(np.sort(space.sample(rows, int(space.lengths.sum()))))
        return self.weights(rows)

    def less_sure(self, weights: Weights, scale: float) -> Weights:
        """Return the `weights` with a softmax's logits times `scale`, for fine-tuning."""
        is_softmax = self._space.job.objective.task == "classification"
        return with_scaled_head(weights, scale if is_softmax else 1)

    def revived(self) -> Weights:
        """Return the weights that fine-tuning changes first, so that no channel is dead."""
        space, job = self._space, self._space.job
        texts = space.texts(space.sample(job.split.train, _SAMPLED_TOKENS))
        return revived(space.config, space.start, texts, job.settings.seed)

    def lacking_scale(self, logits: Floats) -> float:
        """Return what makes up for `less_sure`, if training has not yet done so."""
        if self._space.job.objective.task != "classification":
            return 1
        return max(1, self._choice.spread / max(1e-6, _spread(logits)))

    def describe(self, epochs: int) -> str:
        """Say what was picked, given for how many `epochs` fine-tuning helped."""
        method = f"fine-tuned for {epochs} epoch{'s' * (epochs > 1)}" if epochs else "frozen"
        names = ", with the classes' names" * (self._choice.names is not None)
        return f"the encoder, {method}{names}"


def with_scaled_head(weights: Weights, scale: float) -> Weights:
    """Return the `weights` of a network whose outputs are `scale` times as large."""
    return weights | {name: weights[name] * np.float32(scale) for name in _HEAD}


def _spread(logits: Floats) -> float:
    return float(logits.std(axis=1).mean())
