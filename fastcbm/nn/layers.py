"""Runs the network's layers over torch tensors, either on the reference or on the kernels."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from fastcbm import architecture
from fastcbm.config import NetworkConfig
from fastcbm.ops import reference
from fastcbm.ops.conv import conv
from fastcbm.ops.conv_attention import conv_attention
from fastcbm.ops.linear import linear
from fastcbm.ops.lstm import lstm
from fastcbm.ops.mix_attention import mix_attention
from fastcbm.ops.padding import pad
from fastcbm.text.batch import Batch, owners_of


class Parameters(dict[str, Tensor]):
    """This maps the name of each of a network's weights to its tensor."""

    def of(self, layer: str) -> list[Tensor]:
        """Return the weights of one `layer`, in the order that its op takes them."""
        return [weight for name, weight in self.items() if name.startswith(layer)]


def uploaded(array: NDArray[Any], device: torch.device) -> Tensor:
    """Copy an `array` to a `device`. From pinned memory, that does not wait for a GPU."""
    tensor = torch.tensor(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def window_maxima(rows: Tensor, texts_of_rows: Tensor, count: int) -> Tensor:
    """Return the maxima of `rows`, which are not negative, over each of `count` texts."""
    # `segment_reduce` gives a negative gradient in full to each of several equal maxima. Unlike a
    # sum, a maximum is the same in any order, so a GPU's atomics do no harm.
    start = rows.new_full((count, rows.shape[1]), -1)  # Never equal to a ReLU's output.
    owners = texts_of_rows[:, None].expand_as(rows)
    return start.scatter_reduce(0, owners, rows, "amax", include_self=False)


def window_sums(rows: Tensor, shares: Tensor, offsets: Tensor) -> Tensor:
    """Return the sum of `rows` times their `shares` over each text, always in the same order."""
    return torch.segment_reduce(rows * shares[:, None], "sum", offsets=offsets, unsafe=True)


@dataclass
class TorchLayers(ABC):
    """These are the layers that `architecture` combines, for one pass.

    Parameters
    ----------
    config : NetworkConfig
        The shape of the network.
    weights : Parameters
        Its weights.
    embeddings : Tensor
        A row for each token id.
    dropout : Tensor, optional
        A mask that multiplies what the last layer reads.
    run_tokens : int, optional
        The most tokens that the layers take at once.
    """

    config: NetworkConfig
    weights: Parameters
    embeddings: Tensor
    dropout: Tensor | None = None
    run_tokens: int = sys.maxsize  # Autograd would keep every run anyway.

    @abstractmethod
    def embed(self, windows: Batch) -> Any: ...

    @abstractmethod
    def conv(self, tokens: Any) -> Tensor: ...

    @abstractmethod
    def conv_attention(self, tokens: Any) -> Tensor: ...

    @abstractmethod
    def lstm(self, tokens: Any) -> Any: ...

    @abstractmethod
    def conv_over(self, states: Any) -> Tensor: ...

    @abstractmethod
    def mean(self, states: Any) -> Tensor: ...

    @abstractmethod
    def mix_attention(self, states: Any) -> Tensor: ...

    @abstractmethod
    def _linear(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor: ...

    def features(self, texts: Batch) -> Tensor:
        """Return what the last layer reads of whole `texts`."""
        return architecture.join(self, *architecture.pooled(self, texts))

    def fuse(self, peaks: Tensor, means: Tensor) -> Tensor:
        return self._linear(peaks, *self.weights.of("fuse")) + means

    def dense(self, joined: Tensor) -> Tensor:
        return self._linear(joined, *self.weights.of("dense")).relu()

    def output(self, features: Tensor) -> Tensor:
        weight, bias = self.weights.of("output")
        with torch.autocast(features.device.type, enabled=False):
            kept = features if self.dropout is None else features * self.dropout
            return functional.linear(kept.to(weight.dtype), weight, bias)

    def concatenate(self, parts: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(parts))

    def segment_max(self, rows: Tensor, offsets: NDArray[np.int64]) -> Tensor:
        return window_maxima(rows, self._tensor(owners_of(offsets)), len(offsets) - 1)

    def segment_sum(
        self, rows: Tensor, weights: NDArray[np.float64], offsets: NDArray[np.int64]
    ) -> Tensor:
        shares = self._tensor(weights).to(torch.promote_types(rows.dtype, torch.float32))
        return window_sums(rows, shares, self._tensor(offsets))

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return uploaded(array, self.embeddings.device)


class Padded(NamedTuple):
    """This holds `values` of [texts, time, width], and the `mask` of the real tokens."""

    values: Tensor
    mask: Tensor | None


class ReferenceLayers(TorchLayers):
    """These layers are plain PyTorch, on padded texts."""

    def embed(self, windows: Batch) -> Padded:
        vectors = functional.embedding(self._tensor(windows.ids), self.embeddings)
        return Padded(*pad(vectors, self._tensor(windows.offsets)))

    def conv(self, tokens: Padded) -> Tensor:
        return reference.conv(*tokens, self.config.conv_windows, *self.weights.of("conv"))

    def lstm(self, tokens: Padded) -> Padded:
        return Padded(reference.lstm(*tokens, *self.weights.of("lstm")), tokens.mask)

    def mix_attention(self, states: Padded) -> Tensor:
        return reference.mix_attention(*states, *self.weights.of("attention"))[0]

    def conv_attention(self, tokens: Padded) -> Tensor:
        return reference.conv_attention(*tokens, *self.weights.of("conv"))

    def conv_over(self, states: Padded) -> Tensor:
        return self.conv(states)

    def mean(self, states: Padded) -> Tensor:
        x, mask = states
        return x.mean(1) if mask is None else x.sum(1) / mask.sum(1, keepdim=True).clamp(min=1)

    def _linear(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return functional.linear(x, weight, bias)


class Tokens(NamedTuple):
    """Token `t` is `vectors[rows[t]]`. `offsets` and `uses` are as in `ops.conv.conv`."""

    vectors: Tensor
    rows: Tensor
    offsets: Tensor
    uses: Tensor | None = None


class States(NamedTuple):
    """`x` has the Bi-LSTM's state at each token, and `offsets` says where each text starts."""

    x: Tensor
    offsets: Tensor


class FusedLayers(TorchLayers):
    """These layers take packed texts, and run on the kernels wherever one fits."""

    states: Tensor
    """These are the Bi-LSTM's latest states."""

    def embed(self, windows: Batch) -> Tokens:
        distinct, rows = np.unique(windows.ids, return_inverse=True)
        vectors = self.embeddings
        if len(distinct) < len(vectors):
            vectors = vectors.index_select(0, self._tensor(distinct))
        return Tokens(vectors, self._tensor(rows.astype(np.int32)), self._tensor(windows.offsets))

    def conv(self, tokens: Tokens) -> Tensor:
        vectors, rows, offsets, uses = tokens
        weights = self.weights.of("conv")
        return conv(vectors, rows, offsets, self.config.conv_windows, *weights, uses=uses)

    def lstm(self, tokens: Tokens) -> States:
        vectors, rows, offsets, uses = tokens
        self.states = x = lstm(vectors, rows, offsets, *self.weights.of("lstm"), uses=uses)
        return States(x, offsets)

    def mix_attention(self, states: States) -> Tensor:
        return mix_attention(*states, *self.weights.of("attention"))[0]

    def conv_attention(self, tokens: Tokens) -> Tensor:
        return conv_attention(*tokens[:3], *self.weights.of("conv"))

    def conv_over(self, states: States) -> Tensor:
        x, offsets = states
        rows = torch.arange(len(x), dtype=torch.int32, device=x.device)
        return conv(x, rows, offsets, self.config.conv_windows, *self.weights.of("conv"))

    def mean(self, states: States) -> Tensor:
        x, offsets = states
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        sums = torch.segment_reduce(wide, "sum", offsets=offsets, unsafe=True)
        return sums / offsets.diff().clamp(min=1)[:, None]

    def _linear(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return linear(x, weight, bias)
