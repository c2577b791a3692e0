"""The same network on the native kernels, forward and backward."""

from typing import NamedTuple

import torch
from torch import Tensor

from fastcbm.nn.network import Network
from fastcbm.ops.conv import conv
from fastcbm.ops.linear import linear
from fastcbm.ops.lstm import lstm
from fastcbm.ops.mix_attention import mix_attention
from fastcbm.text.batch import Batch


class Tokens(NamedTuple):
    vectors: Tensor
    rows: Tensor
    offsets: Tensor


class States(NamedTuple):
    x: Tensor
    offsets: Tensor


class FusedNetwork(Network):
    def embed(self, windows: Batch) -> Tokens:
        return Tokens(*self.distinct_vectors(windows), torch.tensor(windows.offsets))

    def conv(self, tokens: Tokens) -> Tensor:
        return conv(*tokens, self.config.conv_windows, *self.conv_weights)

    def lstm(self, tokens: Tokens) -> States:
        return States(lstm(*tokens, *self.lstm_weights), tokens.offsets)

    def mix_attention(self, states: States) -> Tensor:
        return mix_attention(*states, *self.attention_weights)[0]

    def fuse(self, local: Tensor, attended: Tensor) -> Tensor:
        return linear(local, self.fuse_weight, self.fuse_bias) + attended
