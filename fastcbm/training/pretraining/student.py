"""The network that is pretrained, and its loss."""

import numpy as np
import torch
from torch import Tensor

from fastcbm.branches.losses import Loss
from fastcbm.config import NetworkConfig
from fastcbm.nn import initial
from fastcbm.nn.layers import FusedLayers, TorchLayers
from fastcbm.nn.network import Network
from fastcbm.ops.linear import linear
from fastcbm.text.batch import Indices
from fastcbm.training.pretraining.targets import Targets

TOKEN_LOSS_WEIGHT = 0.5
OUTPUT_SCALE = 0.1  # A target has length 1, so the last layer starts small and moves slowly.


class Student(Network):
    """A network that gives a vector for each text, and from its Bi-LSTM one for each token.

    Parameters
    ----------
    config : NetworkConfig
        The network's shape.
    width : int
        The width of the embeddings.
    outputs : int
        The width of a text's vector.
    token_outputs : int
        The width of a token's vector.
    """

    def __init__(self, config: NetworkConfig, width: int, outputs: int, token_outputs: int) -> None:
        super().__init__(config, width, outputs)
        self.weights["output_weight"].detach().mul_(OUTPUT_SCALE)
        weights = initial.linear(config.hidden, token_outputs)
        self.token_weight, self.token_bias = map(torch.nn.Parameter, weights)
        self._names += ["token_weight", "token_bias"]

    def outputs(self, layers: TorchLayers, features: Tensor) -> tuple[Tensor, Tensor]:
        assert isinstance(layers, FusedLayers)
        vectors = linear(features, *layers.weights.of("output"))
        return vectors, linear(layers.states, *layers.weights.of("token"))


def imitation_loss(batch: Targets, places: Indices) -> Loss:
    """Return the part of a `batch`'s loss that falls on its texts at some `places`.

    A text's loss is the squared distance to its target. Unlike a cosine, that makes the vector of
    a text that the student cannot place short, and so its scores low.
    """
    share = batch if len(places) == len(batch.texts) else batch.take(places)
    text_costs = np.full(len(places), 1 / len(batch.texts), np.float32)
    token_cost = TOKEN_LOSS_WEIGHT / max(1, len(batch.texts.ids))
    token_costs = np.full(len(share.texts.ids), token_cost, np.float32)
    return Loss(_imitation, [share.vectors, text_costs], [share.token_vectors, token_costs])


def _imitation(
    outputs: tuple[Tensor, Tensor],
    wanted: Tensor,
    text_costs: Tensor,
    wanted_tokens: Tensor,
    token_costs: Tensor,
) -> Tensor:
    vectors, token_vectors = (output.float() for output in outputs)
    wanted_tokens = wanted_tokens.float()
    distances = (vectors - wanted).square().sum(1)
    products = torch.linalg.vecdot(token_vectors, wanted_tokens)
    cosines = products / (token_vectors.norm(dim=1) * wanted_tokens.norm(dim=1)).clamp(min=1e-6)
    return distances @ text_costs + (1 - cosines) @ token_costs
