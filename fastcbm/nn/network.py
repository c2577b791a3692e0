"""CBM as a torch module. Its parameters' names are those of the model file."""

from typing import Self

import torch
from torch import Tensor, nn

from fastcbm import architecture
from fastcbm.architecture import Weights
from fastcbm.config import NetworkConfig
from fastcbm.nn.layers import FusedLayers, Parameters, TorchLayers
from fastcbm.text.batch import Batch

MIXING_NOISE = 0.1


def _uniform(fan_in: int, *shape: int) -> Tensor:
    return torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5)


class Network(nn.Module):
    """Everything after the embeddings. They are an input: a step touches only a few of them."""

    def __init__(self, config: NetworkConfig, width: int, outputs: int) -> None:
        super().__init__()
        self.config = config
        channels, hidden = config.channels, config.hidden
        windows, deep = config.conv_windows, config.deep_branches
        local, attended = len(windows) * channels, config.heads * config.head_width
        taps = [_uniform(window * width, window, channels, width) for window in windows]
        noise = MIXING_NOISE * torch.randn(config.heads, config.heads)
        start = Parameters(
            conv_first_weight=torch.cat(taps),
            conv_first_bias=torch.zeros(len(windows), channels),
            conv_second_weight=_uniform(2 * channels, deep, 2, channels, channels),
            conv_second_bias=torch.zeros(deep, channels),
            lstm_input_weight=_uniform(hidden, 2, 4 * hidden, width),
            lstm_recurrent_weight=_uniform(hidden, 2, 4 * hidden, hidden),
            lstm_bias=torch.zeros(2, 4 * hidden),
            attention_weight=_uniform(hidden, 3, attended, hidden),
            attention_bias=torch.zeros(3, attended),
            attention_mixing=torch.eye(config.heads) + noise,
            fuse_weight=_uniform(local, attended, local),
            fuse_bias=torch.zeros(attended),
            output_weight=_uniform(attended, outputs, attended),
            output_bias=torch.zeros(outputs),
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
        network = cls(config, embeddings.shape[1], len(state["output_bias"]))
        network.load_state_dict(state)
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
