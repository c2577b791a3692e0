"""Fits a last layer on a frozen encoder. It is a probe on the encoder's outputs."""

from functools import partial

import numpy as np

from fastcbm.architecture import Weights
from fastcbm.branches.fitting import Calibration, HeldOut
from fastcbm.branches.network.branch import NetworkBranch
from fastcbm.branches.network.encoder import PretrainedNetwork
from fastcbm.branches.network.workspace import Workspace
from fastcbm.branches.probe import RowVectors, Vectors, cross_validated, fit_probe, name_vectors
from fastcbm.text.batch import Indices

_SAMPLED_TOKENS = 600_000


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
        rows = np.union1d(space.sample(job.split.train, _SAMPLED_TOKENS), job.split.valid)
        vectors = RowVectors(rows, space.features(space.start, rows) @ self._metric.T)
        fit = partial(fit_probe, vectors, job.objective)
        names = name_vectors(job.meanings, self._vectors_of) if job.meanings else None

        def calibration(names: Vectors | None) -> Calibration:
            outputs = cross_validated(partial(fit, names=names), vectors, job.objective, job.split)
            return job.calibrate(HeldOut(NetworkBranch, outputs, are_margins=False))

        self._calibrated = calibration(names)
        plain = self._calibrated if names is None else calibration(None)
        if job.split.shows_better(plain.loss, self.loss):
            self._calibrated, names = plain, None
        self._fit, self._uses_names = partial(fit, names=names), names is not None

    def _vectors_of(self, texts: list[str]) -> Vectors:
        return self._space.features_of_texts(texts) @ self._metric.T

    @property
    def loss(self) -> float:
        return self._calibrated.loss

    def weights(self, rows: Indices) -> Weights:
        """Return the encoder with a calibrated last layer, fitted on these `rows`."""
        objective, (scale, bias, _) = self._space.job.objective, self._calibrated
        probe, bias = self._fit(rows), (bias + objective.centre * (scale - 1)) / objective.spread
        return self._space.start | {
            "output_weight": (scale * probe.weight @ self._metric).astype(np.float32),
            "output_bias": (scale * probe.bias + bias).astype(np.float32),
        }

    def describe(self, epochs: int) -> str:
        """Say what was picked, given for how many `epochs` fine-tuning helped."""
        method = f"fine-tuned for {epochs} epoch{'s' * (epochs > 1)}" if epochs else "frozen"
        return f"the encoder, {method}" + ", with the classes' names" * self._uses_names
