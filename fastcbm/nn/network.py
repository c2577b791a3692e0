"""Builds any preset as a torch module, whose parameters have the names of the model file."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from fastcbm.architecture import Weights
from fastcbm.config import NetworkConfig
from fastcbm.nn import initial
from fastcbm.nn.layers import FusedLayers, Parameters, TorchLayers
from fastcbm.text.batch import Batch


def _starting_weights(config: NetworkConfig, width: int, outputs: int) -> dict[str, Tensor]:
    start: dict[str, Tensor] = {}

    def add(layer: str, weights: list[Tensor], names: str = "weight bias") -> None:
        start.update(zip((f"{layer}_{name}" for name in names.split()), weights, strict=True))

    if config.conv_windows:
        inputs = config.hidden if config.recurrent == "serial" else width
        conv = initial.conv(inputs, config.channels, config.conv_windows, config.deep_branches)
        if config.conv_pooling == "attention":  # It starts as a mean.
            add("conv", [*conv[:2], torch.zeros(config.channels)], "first_weight first_bias query")
        else:
            add("conv", conv, "first_weight first_bias second_weight second_bias")
    if config.recurrent != "none":
        add("lstm", initial.lstm(width, config.hidden), "input_weight recurrent_weight bias")
    if config.attends:
        attention = initial.mix_attention(config.hidden, config.heads, config.head_width)
        add("attention", attention, "weight bias mixing")
    if config.conv_windows and config.recurrent not in ("none", "serial"):
        add("fuse", initial.linear(config.conv_width, config.joined_width))
    if config.dense_units:
        add("dense", initial.linear(config.joined_width, config.dense_units))
    add("output", initial.linear(config.dense_units or config.joined_width, outputs))
    return start


class Network(nn.Module):
    """This is all that follows the embeddings, which are an input since a step touches few of them.

    Parameters
    ----------
    config : NetworkConfig
        The shape of the network.
    width : int
        The width of the embeddings.
    outputs : int
        The number of logits.
    """

    def __init__(self, config: NetworkConfig, width: int, outputs: int) -> None:
        super().__init__()
        self.config = config
        start = _starting_weights(config, width, outputs)
        self._names = list(start)
        for name, weight in start.items():
            if name == "attention_mixing" and config.recurrent == "attention":
                self.register_buffer(name, torch.eye(config.heads), persistent=False)
            else:
                # With no deep branch the second convolution is empty, and gets no gradient.
                self.register_parameter(name, nn.Parameter(weight, weight.numel() > 0))

    @classmethod
    def from_weights(cls, config: NetworkConfig, weights: Weights) -> tuple[Self, Tensor]:
        """Return the network of a model's `config` and `weights`, and its embeddings."""
        state = {name: torch.tensor(array, dtype=torch.float32) for name, array in weights.items()}
        embeddings = state.pop("embeddings")
        with torch.random.fork_rng(devices=[]):
            network = cls(config, embeddings.shape[1], len(state["output_bias"]))
        network.load_state_dict(state, assign=True)
        return network, embeddings

    @property
    def weights(self) -> Parameters:
        return Parameters({name: getattr(self, name) for name in self._names})

    def forward(
        self,
        texts: Batch,
        embeddings: Tensor,
        dropout: Tensor | None = None,
        layers: type[TorchLayers] = FusedLayers,
    ) -> Any:
        """Return the logits, as [texts, outputs].

        Parameters
        ----------
        texts : Batch
            The texts' token ids.
        embeddings : Tensor
            A row for each token id.
        dropout : Tensor, optional
            A mask that multiplies what the last layer reads.
        layers : type, default=FusedLayers
            Which implementation of the layers runs.
        """
        chosen = layers(self.config, self.weights, embeddings, dropout)
        return self.outputs(chosen, chosen.features(texts))

    def outputs(self, layers: TorchLayers, features: Tensor) -> Any:
        """Return what `forward` does, from the `features` that some `layers` gave."""
        return layers.output(features)
