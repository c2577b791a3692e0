"""The network in plain PyTorch, as the paper writes it."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fastcbm.nn.network import Network
from fastcbm.ops import reference
from fastcbm.ops.padding import pad
from fastcbm.text.batch import Batch


class Padded(NamedTuple):
    values: Tensor
    mask: Tensor | None


class ReferenceNetwork(Network):
    def embed(self, windows: Batch) -> Padded:
        vectors, rows = self.distinct_vectors(windows)
        return Padded(*pad(functional.embedding(rows, vectors), torch.tensor(windows.offsets)))

    def conv(self, tokens: Padded) -> Tensor:
        return reference.conv(*tokens, self.config.conv_windows, *self.conv_weights)

    def lstm(self, tokens: Padded) -> Padded:
        return Padded(reference.lstm(*tokens, *self.lstm_weights), tokens.mask)

    def mix_attention(self, states: Padded) -> Tensor:
        return reference.mix_attention(*states, *self.attention_weights)[0]

    def fuse(self, local: Tensor, attended: Tensor) -> Tensor:
        return functional.linear(local, self.fuse_weight, self.fuse_bias) + attended
