"""Defines `fastcbm::conv`, the multiscale CNN with its max over time, as in `reference.conv`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fastcbm import _C
from fastcbm.ops import reference
from fastcbm.ops.library import (
    define,
    differentiate,
    floats,
    has_kernel,
    kernels_for,
    operands,
    product_dtype,
    results,
    view,
)
from fastcbm.ops.linear import linear
from fastcbm.ops.padding import pad


def conv(
    vectors: Tensor,
    rows: Tensor,
    offsets: Tensor,
    windows: Sequence[int],
    *weights: Tensor,
    uses: Tensor | None = None,
) -> Tensor:
    """Return the pooled features of each text, as [texts, branches * channels].

    Parameters
    ----------
    vectors, rows : Tensor
        Token `t` is `vectors[rows[t]]`, so that each distinct token is projected once.
    offsets : Tensor
        Where each text starts, followed by the number of tokens.
    windows : sequence of int
        The tokens that each convolution spans.
    *weights : Tensor
        Those of `reference.conv_maps`.
    uses : Tensor, optional
        What `batches.token_uses` gives for the `rows`. It spares the backward pass on a GPU a sort.
    """
    if covers(vectors, windows, weights[0].shape[1]):
        return fused(vectors, rows, offsets, windows, *weights, uses=uses)
    return on_reference(vectors, rows, offsets, windows, *weights)


def covers(vectors: Tensor, windows: Sequence[int], channels: int) -> bool:
    """Tell whether a kernel takes such `vectors`, `windows` and `channels`."""
    fits_cuda = channels in (128, 256) and len(windows) <= 8 and sum(windows) <= 64
    return has_kernel("conv", vectors, [channels], fits_cuda)


def on_reference(
    vectors: Tensor, rows: Tensor, offsets: Tensor, windows: Sequence[int], *weights: Tensor
) -> Tensor:
    """Compute `conv` in plain PyTorch."""
    return reference.conv(*pad(vectors.index_select(0, rows), offsets), windows, *weights)


def fused(
    vectors: Tensor,
    rows: Tensor,
    offsets: Tensor,
    windows: Sequence[int],
    *weights: Tensor,
    uses: Tensor | None = None,
) -> Tensor:
    """Compute `conv` on the kernels."""
    first_weight, first_bias, second_weight, second_bias = operands(vectors, *weights)
    given = table(vectors, first_weight), rows, offsets, list(windows)
    return from_table(*given, first_bias, second_weight, second_bias, uses)[0]


def table(vectors: Tensor, first_weight: Tensor) -> Tensor:
    """Project each of the `vectors` through every tap of `first_weight`."""
    return linear(vectors, first_weight.flatten(0, 1), as_table=True)


def _allocate(
    table: Tensor, rows: Tensor, offsets: Tensor, windows: object, first_bias: Tensor, *_: object
) -> tuple[Tensor, Tensor]:
    shape = offsets.shape[0] - 1, first_bias.numel()
    return results(table, *shape), table.new_empty(shape, dtype=torch.int32)


@define("conv", _allocate)
def from_table(
    table: Tensor,
    rows: Tensor,
    offsets: Tensor,
    windows: Sequence[int],
    first_bias: Tensor,
    second_weight: Tensor,
    second_bias: Tensor,
    uses: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Return the pooled features, and the position that each came from."""
    pooled, winners = _allocate(table, rows, offsets, windows, first_bias)
    threads = torch.get_num_threads()
    weights = view(first_bias), view(second_weight), view(second_bias)
    packed = _C.Conv(kernels_for(product_dtype(table.dtype)), windows, *weights, threads)
    packed.apply(view(table), view(rows), view(offsets), view(pooled), threads, view(winners))
    return pooled, winners


def _allocate_gradients(
    d_pooled: Tensor,
    pooled: Tensor,
    winners: Tensor,
    table: Tensor,
    rows: Tensor,
    offsets: Tensor,
    first_bias: Tensor,
    second_weight: Tensor,
    *_: object,
) -> tuple[Tensor, Tensor, Tensor]:
    d_table, d_biases = table.new_empty(table.shape), results(table, 2, *first_bias.shape)
    return d_table, d_biases, results(table, *second_weight.shape)


@define("conv_backward", _allocate_gradients)
def _gradients(
    d_pooled: Tensor,
    pooled: Tensor,
    winners: Tensor,
    table: Tensor,
    rows: Tensor,
    offsets: Tensor,
    first_bias: Tensor,
    second_weight: Tensor,
    uses: Tensor | None,
    windows: Sequence[int],
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of the table, of both biases in every branch, and of the weight."""
    given = winners, table, rows, offsets, first_bias, second_weight
    d_table, _, d_second_weight = _allocate_gradients(d_pooled, pooled, *given)
    d_pooled = d_pooled * (pooled > 0)
    d_first_bias = floats(table, d_pooled.shape[0], *first_bias.shape)
    arrays = map(view, (d_pooled, *given, d_table, d_first_bias, d_second_weight))
    _C.conv_backward(kernels_for(table.dtype), windows, *arrays, torch.get_num_threads())
    d_biases = torch.stack([d_first_bias.sum(0), d_pooled.sum(0).view_as(first_bias)])
    return d_table, d_biases, d_second_weight


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    table, rows, offsets, ctx.windows, first_bias, second_weight, _, uses = inputs
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*output, table, rows, offsets, first_bias, second_weight, uses)


def _backward(ctx: Any, d_pooled: Tensor, _: None) -> tuple[Tensor | None, ...]:
    given = *ctx.saved_tensors, ctx.windows
    d_table, d_biases, d_second_weight = _gradients(d_pooled, *given)
    d_second_bias = d_biases[1, len(ctx.windows) - d_second_weight.shape[0] :]
    return d_table, None, None, None, d_biases[0], d_second_weight, d_second_bias, None


differentiate("conv", _save, _backward)
