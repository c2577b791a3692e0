"""Offers the multiscale CNN and MIX attention to any model. docs/modules.md describes them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from fastcbm.config import NetworkConfig
from fastcbm.nn import initial
from fastcbm.ops import reference
from fastcbm.ops.conv import conv
from fastcbm.ops.cuda import self_check_results
from fastcbm.ops.mix_attention import mix_attention
from fastcbm.ops.padding import pad


def _checked(values: Tensor, holds: Tensor, rule: str) -> Tensor:
    """Return the `values`, and fail unless the `rule` for them `holds`."""
    if values.is_cpu and not torch.compiler.is_compiling():
        if not holds:
            raise ValueError(rule)
        return values
    # Reading `holds` would wait for the GPU, or break the graph. An index out of range fails there.
    return values + values.new_zeros(1).index_select(0, (~holds).long()[None])


class _OverTexts(nn.Module, ABC):
    def __init__(self, pool: str | None, usual_pool: str) -> None:
        super().__init__()
        if pool not in (usual_pool, None):
            raise ValueError(f"pool must be {usual_pool!r} or None, not {pool!r}.")
        self.pool = pool
        # This imports the compiler, which training and classifying do without.
        torch.compiler.assume_constant_result(self_check_results.may_run)

    @abstractmethod
    def _pooled(self, packed: Tensor, offsets: Tensor) -> Tensor: ...

    @abstractmethod
    def _per_token(self, padded: Tensor, mask: Tensor) -> Tensor: ...

    def forward(
        self, x: Tensor, lengths: Tensor | None = None, *, offsets: Tensor | None = None
    ) -> Tensor:
        """Run the layer over a batch of texts, which is either padded or packed.

        Parameters
        ----------
        x : Tensor
            The inputs, as [texts, time, features], or with `offsets` as [tokens, features].
        lengths : Tensor, optional
            The real tokens of each padded text. Without them, no text has padding.
        offsets : Tensor, optional
            Where each packed text starts, followed by the number of tokens.

        Returns
        -------
        Tensor
            A vector for each text, or with `pool=None` one for each token, laid out as `x` is.
        """
        if x.dim() != (3 if offsets is None else 2) or not (lengths is None or offsets is None):
            raise ValueError(
                "Give x as [texts, time, features] with lengths, or as [tokens, "
                "features] with offsets."
            )
        if offsets is not None:
            return self._from_packed(x, offsets.to(x.device, torch.int64)).to(x.dtype)
        if lengths is None and self.pool:
            starts = torch.arange(x.shape[0] + 1, device=x.device) * x.shape[1]
            return self._pooled(x.flatten(0, 1), starts).to(x.dtype)
        full = torch.full(x.shape[:1], x.shape[1], device=x.device)
        return self._from_padded(x, full if lengths is None else lengths.to(full)).to(x.dtype)

    def _from_packed(self, x: Tensor, offsets: Tensor) -> Tensor:
        rising = (offsets[0] == 0) & (offsets[-1] == x.shape[0]) & (offsets.diff() >= 0).all()
        offsets = _checked(offsets, rising, "offsets must rise from 0 to the number of tokens")
        if self.pool:
            return self._pooled(x, offsets)
        padded, mask = pad(x, offsets)
        return self._per_token(padded, mask)[mask]

    def _from_padded(self, x: Tensor, lengths: Tensor) -> Tensor:
        texts, time, _ = x.shape
        lengths = _checked(
            lengths, ((lengths >= 0) & (lengths <= time)).all(), "lengths must fit x"
        )
        mask = torch.arange(time, device=x.device) < lengths[:, None]
        x = x.masked_fill(~mask[..., None], 0)
        if not self.pool:
            return self._per_token(x, mask)
        # Each text's padding runs as a text of its own, and is dropped. Packing would give shapes
        # that depend on the data, which neither a compiled graph nor a CUDA graph can have.
        starts = torch.arange(texts + 1, device=x.device) * time
        bounds = torch.stack([starts[:-1], starts[:-1] + lengths], 1).flatten()
        return self._pooled(x.flatten(0, 1), torch.cat([bounds, starts[-1:]]))[::2]


class MultiscaleConv(_OverTexts):
    """This runs convolutions of several windows side by side, each followed by a ReLU.

    Parameters
    ----------
    in_features : int
        The width of the input.
    channels : int, default=256
        The width of each convolution.
    windows : sequence of int, default=(2, 3, 4, 5)
        The tokens that each convolution spans.
    deep_branches : int, optional
        How many convolutions, counted from the last, are followed by a second of window 2. The
        default is all but the first.
    pool : "max" or None, default="max"
        How a text's outputs become one vector. None keeps a vector for each token.

    Attributes
    ----------
    out_features : int
        The width of the output, which is `len(windows) * channels`.
    """

    def __init__(
        self,
        in_features: int,
        channels: int = NetworkConfig.channels,
        windows: Sequence[int] = NetworkConfig.conv_windows,
        deep_branches: int | None = None,
        pool: Literal["max"] | None = "max",
    ) -> None:
        super().__init__(pool, "max")
        deep = len(windows) - 1 if deep_branches is None else deep_branches
        if min(windows, default=0) < 1 or not 0 <= deep <= len(windows):
            raise ValueError("windows must be positive, and no fewer than deep_branches.")
        self.windows = tuple(windows)
        self.out_features = len(windows) * channels
        weights = map(nn.Parameter, initial.conv(in_features, channels, windows, deep))
        self.first_weight, self.first_bias, self.second_weight, self.second_bias = weights

    def _weights(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return self.first_weight, self.first_bias, self.second_weight, self.second_bias

    def _pooled(self, packed: Tensor, offsets: Tensor) -> Tensor:
        rows = torch.arange(packed.shape[0], dtype=torch.int32, device=packed.device)
        return conv(packed, rows, offsets, self.windows, *self._weights())

    def _per_token(self, padded: Tensor, mask: Tensor) -> Tensor:
        return torch.cat(reference.conv_maps(padded, mask, self.windows, *self._weights()), 1).mT


class MixAttention(_OverTexts):
    """This is multi-head attention whose heads' scores are mixed before the softmax.

    Parameters
    ----------
    in_features : int
        The width of the input.
    heads : int, default=8
        The number of heads.
    head_width : int, default=64
        The width of each head.
    pool : "mean" or None, default="mean"
        How a text's outputs become one vector. None keeps a vector for each token.

    Attributes
    ----------
    out_features : int
        The width of the output, which is `heads * head_width`.
    """

    def __init__(
        self,
        in_features: int,
        heads: int = NetworkConfig.heads,
        head_width: int = NetworkConfig.head_width,
        pool: Literal["mean"] | None = "mean",
    ) -> None:
        super().__init__(pool, "mean")
        self.out_features = heads * head_width
        weights = initial.mix_attention(in_features, heads, head_width)
        self.weight, self.bias, self.mixing = map(nn.Parameter, weights)

    def _pooled(self, packed: Tensor, offsets: Tensor) -> Tensor:
        return mix_attention(packed, offsets, self.weight, self.bias, self.mixing)[0]

    def _per_token(self, padded: Tensor, mask: Tensor) -> Tensor:
        outputs, _ = reference.attention_outputs(padded, mask, self.weight, self.bias, self.mixing)
        return outputs.transpose(1, 2).flatten(2) * mask[..., None]
