"""CBM as a torch module. Its parameters' names are those of the model file."""

from typing import Self

import torch
from torch import Tensor, nn

from fastcbm import architecture
from fastcbm.architecture import Weights
from fastcbm.config import NetworkConfig
from fastcbm.nn import initial
from fastcbm.nn.layers import FusedLayers, Parameters, TorchLayers
from fastcbm.text.batch import Batch


class Network(nn.Module):
    """Everything after the embeddings. They are an input: a step touches only a few of them."""

    def __init__(self, config: NetworkConfig, width: int, outputs: int) -> None:
        super().__init__()
        self.config = config
        attended = config.heads * config.head_width
        start = Parameters(
            *initial.conv(width, config.channels, config.conv_windows, config.deep_branches),
            *initial.lstm(width, config.hidden),
            *initial.mix_attention(config.hidden, config.heads, config.head_width),
            *initial.linear(len(config.conv_windows) * config.channels, attended),
            *initial.linear(attended, outputs),
        )
        for name, weight in start._asdict().items():
            self.register_parameter(name, nn.Parameter(weight))

    @classmethod
    def from_weights(cls, config: NetworkConfig, weights: Weights) -> tuple[Self, Tensor]:
        """The network that a model's weights came from, and its embeddings."""
        state = {
            name: torch.tensor(weight, dtype=torch.float32) for name, weight in weights.items()
        }
        embeddings = state.pop("embeddings")
        with torch.random.fork_rng(devices=[]):
            network = cls(config, embeddings.shape[1], len(state["output_bias"]))
        network.load_state_dict(state, assign=True)
        return network, embeddings

    @property
    def weights(self) -> Parameters:
        return Parameters(*(getattr(self, name) for name in Parameters._fields))

    def forward(
        self,
        texts: Batch,
        embeddings: Tensor,
        dropout: Tensor | None = None,
        layers: type[TorchLayers] = FusedLayers,
    ) -> Tensor:
        """The logits. `dropout` multiplies the fused features: [texts, heads * head width]."""
        return architecture.logits(layers(self.config, self.weights, embeddings, dropout), texts)
