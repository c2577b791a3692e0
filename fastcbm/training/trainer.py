"""One step of training: the loss, the optimisers and the running average of the weights."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from fastcbm import cpu
from fastcbm.config import TrainSettings
from fastcbm.errors import FastcbmError
from fastcbm.nn.network import Network
from fastcbm.text.batch import Batch
from fastcbm.training.dataset import Dataset

WORD_DROPOUT = 0.05
LABEL_SMOOTHING = 0.1
WEIGHT_DECAY = 0.01
EMBEDDING_RATE = 2.0  # Times the learning rate: a row moves only in the steps that use it.
WARMUP_STEPS = 100
AVERAGE_EVERY = 8
AVERAGE_SPAN = 0.25  # The average looks back over this share of the steps so far.


class Trainer:
    def __init__(
        self, network: Network, settings: TrainSettings, unknown_id: int, steps_per_epoch: int
    ) -> None:
        self._network = network
        self._rate = settings.learning_rate
        self._unknown_id = unknown_id
        self._warmup_steps = min(WARMUP_STEPS, steps_per_epoch)
        self._average_every = min(AVERAGE_EVERY, steps_per_epoch)
        self._steps = 0
        dense = [weight for weight in network.parameters() if weight is not network.embeddings]
        self._dense = torch.optim.AdamW(dense, self._rate, weight_decay=WEIGHT_DECAY, fused=True)
        self._sparse = torch.optim.SparseAdam([network.embeddings], EMBEDDING_RATE * self._rate)
        self._average = {
            name: weight.detach().clone() for name, weight in network.named_parameters()
        }

    def step(self, batch: Dataset, rng: np.random.Generator) -> float:
        self._steps += 1
        self._dense.param_groups[0]["lr"] = self._rate * min(1, self._steps / self._warmup_steps)
        dropped = rng.random(len(batch.texts.ids)) < WORD_DROPOUT
        texts = Batch(np.where(dropped, self._unknown_id, batch.texts.ids), batch.texts.offsets)
        with torch.autocast("cpu", torch.bfloat16, enabled=cpu.build().has_bf16_dot):
            logits = self._network(texts)
        loss = functional.cross_entropy(
            logits.float(), torch.tensor(batch.classes), label_smoothing=LABEL_SMOOTHING
        )
        if not loss.isfinite():
            raise FastcbmError(
                "The loss is no longer finite. Train again with a lower --learning-rate."
            )
        loss.backward()
        self._dense.step()
        self._sparse.step()
        self._network.zero_grad()
        if self._steps % self._average_every == 0:
            share = min(1, self._average_every / (AVERAGE_SPAN * self._steps))
            for name, weight in self._network.named_parameters():
                self._average[name].lerp_(weight.detach(), share)
        return loss.item()

    def averaged_weights(self) -> dict[str, NDArray[Any]]:
        """A copy of the averaged weights, as the model file holds them."""
        return {
            name: weight.to(
                torch.float16 if name == "embeddings" else torch.float32, copy=True
            ).numpy()
            for name, weight in self._average.items()
        }
