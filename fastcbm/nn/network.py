"""CBM as a torch module. Its parameters' names are those of the model file."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from fastcbm import architecture
from fastcbm.architecture import Weights
from fastcbm.config import NetworkConfig
from fastcbm.text.batch import Batch

HEAD_DROPOUT = 0.5
EMBEDDING_DROPOUT = 0.2
MIXING_NOISE = 0.1


def dropout(x: Tensor, share: float, training: bool) -> Tensor:
    """torch's own draws a number for each value. A byte will do, and is ten times faster."""
    if not training:
        return x
    words = torch.empty(-(-x.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
    dropped = round(256 * share)
    kept = words.view(torch.uint8)[: x.numel()].view(x.shape) >= dropped
    return x * kept.view(torch.uint8).to(x).mul_(256 / (256 - dropped))


def _uniform(fan_in: int, *shape: int) -> Tensor:
    return torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5)


class Network(nn.Module, ABC):
    """The parameters, and all but the three ops: those are the reference's or the kernels'."""

    run_tokens = 8192

    def __init__(self, config: NetworkConfig, embeddings: Tensor, classes: int) -> None:
        super().__init__()
        self.config = config
        width, channels, hidden = embeddings.shape[1], config.channels, config.hidden
        windows, deep = config.conv_windows, config.deep_branches
        attended = config.heads * config.head_width

        self.embeddings = nn.Parameter(embeddings)
        taps = [_uniform(window * width, window, channels, width) for window in windows]
        self.conv_first_weight = nn.Parameter(torch.cat(taps))
        self.conv_first_bias = nn.Parameter(torch.zeros(len(windows), channels))
        self.conv_second_weight = nn.Parameter(_uniform(2 * channels, deep, 2, channels, channels))
        self.conv_second_bias = nn.Parameter(torch.zeros(deep, channels))
        self.lstm_input_weight = nn.Parameter(_uniform(hidden, 2, 4 * hidden, width))
        self.lstm_recurrent_weight = nn.Parameter(_uniform(hidden, 2, 4 * hidden, hidden))
        self.lstm_bias = nn.Parameter(torch.zeros(2, 4 * hidden))
        self.attention_weight = nn.Parameter(_uniform(hidden, 3, attended, hidden))
        self.attention_bias = nn.Parameter(torch.zeros(3, attended))
        noise = MIXING_NOISE * torch.randn(config.heads, config.heads)
        self.attention_mixing = nn.Parameter(torch.eye(config.heads) + noise)
        local = len(windows) * channels
        self.fuse_weight = nn.Parameter(_uniform(local, attended, local))
        self.fuse_bias = nn.Parameter(torch.zeros(attended))
        self.output_weight = nn.Parameter(_uniform(attended, classes, attended))
        self.output_bias = nn.Parameter(torch.zeros(classes))

    @classmethod
    def from_weights(cls, config: NetworkConfig, weights: Weights) -> Self:
        """The network that a model's weights came from."""
        state = {
            name: torch.tensor(weight, dtype=torch.float32) for name, weight in weights.items()
        }
        network = cls(config, state["embeddings"], len(state["output_bias"]))
        network.load_state_dict(state)
        return network

    def forward(self, texts: Batch) -> Tensor:
        return architecture.logits(self, texts)

    @property
    def conv_weights(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return (
            self.conv_first_weight,
            self.conv_first_bias,
            self.conv_second_weight,
            self.conv_second_bias,
        )

    @property
    def lstm_weights(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.lstm_input_weight, self.lstm_recurrent_weight, self.lstm_bias

    @property
    def attention_weights(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.attention_weight, self.attention_bias, self.attention_mixing

    def distinct_vectors(self, windows: Batch) -> tuple[Tensor, Tensor]:
        """The vectors of the distinct tokens, and each token's row among them."""
        distinct, rows = np.unique(windows.ids, return_inverse=True)
        vectors = functional.embedding(torch.from_numpy(distinct), self.embeddings, sparse=True)
        # One mask for each distinct token, so that its projection can be shared.
        return dropout(vectors, EMBEDDING_DROPOUT, self.training), torch.from_numpy(rows).int()

    @abstractmethod
    def embed(self, windows: Batch) -> Any: ...

    @abstractmethod
    def conv(self, tokens: Any) -> Tensor: ...

    @abstractmethod
    def lstm(self, tokens: Any) -> Any: ...

    @abstractmethod
    def mix_attention(self, states: Any) -> Tensor: ...

    @abstractmethod
    def fuse(self, local: Tensor, attended: Tensor) -> Tensor: ...

    def output(self, fused: Tensor) -> Tensor:
        with torch.autocast(fused.device.type, enabled=False):
            dropped = dropout(fused.to(self.output_weight.dtype), HEAD_DROPOUT, self.training)
            return functional.linear(dropped, self.output_weight, self.output_bias)

    def concatenate(self, parts: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(parts))

    def segment_max(self, rows: Tensor, offsets: NDArray[np.int64]) -> Tensor:
        return torch.segment_reduce(rows, "max", offsets=torch.tensor(offsets))

    def segment_sum(
        self, rows: Tensor, weights: NDArray[np.float64], offsets: NDArray[np.int64]
    ) -> Tensor:
        weighted = rows * rows.new_tensor(weights)[:, None]
        return torch.segment_reduce(weighted, "sum", offsets=torch.tensor(offsets))
