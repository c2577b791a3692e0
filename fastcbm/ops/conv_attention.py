"""Defines `fastcbm::conv_attention`, the front of CNN-SVM, as in `reference.conv_attention`."""

from typing import Any

import torch
from torch import Tensor

from fastcbm import _C
from fastcbm.ops import conv, reference
from fastcbm.ops.library import define, differentiate, floats, has_kernel, kernels_for, view
from fastcbm.ops.padding import pad


def conv_attention(vectors: Tensor, rows: Tensor, offsets: Tensor, *weights: Tensor) -> Tensor:
    """Return the pooled features of each text, as [texts, channels].

    Parameters
    ----------
    vectors, rows, offsets : Tensor
        The texts, as `conv.conv` takes them.
    *weights : Tensor
        Those of `reference.conv_attention`.
    """
    run = fused if covers(vectors, weights[0].shape[1]) else on_reference
    return run(vectors, rows, offsets, *weights)


def covers(vectors: Tensor, channels: int) -> bool:
    """Tell whether a kernel takes such `vectors` and `channels`. Only the CPU has one."""
    return has_kernel("conv_attention", vectors, [channels], fits_cuda=False)


def on_reference(vectors: Tensor, rows: Tensor, offsets: Tensor, *weights: Tensor) -> Tensor:
    """Compute `conv_attention` in plain PyTorch."""
    return reference.conv_attention(*pad(vectors.index_select(0, rows), offsets), *weights)


def fused(vectors: Tensor, rows: Tensor, offsets: Tensor, *weights: Tensor) -> Tensor:
    """Compute `conv_attention` on the kernels."""
    weight, bias, query = (weight.float() for weight in weights)
    return from_table(conv.table(vectors, weight), rows, offsets, bias, query)[0]


def _allocate(
    table: Tensor, rows: Tensor, offsets: Tensor, bias: Tensor, query: Tensor
) -> tuple[Tensor, Tensor]:
    texts = offsets.shape[0] - 1
    return floats(table, texts, query.shape[0]), floats(table, texts)


@define("conv_attention", _allocate, on_cuda=False)
def from_table(
    table: Tensor, rows: Tensor, offsets: Tensor, bias: Tensor, query: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the pooled features, and the logarithm of each softmax's sum."""
    given = table, rows, offsets, bias, query
    results, window = _allocate(*given), table.shape[1] // query.shape[0]
    arrays = map(view, given + results)
    _C.conv_attention(kernels_for(table.dtype), window, *arrays, torch.get_num_threads())
    return results


def _allocate_gradients(
    d_pooled: Tensor, table: Tensor, rows: Tensor, offsets: Tensor, bias: Tensor, *_: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    return table.new_empty(table.shape), floats(table, *bias.shape), floats(table, bias.shape[1])


@define("conv_attention_backward", _allocate_gradients, on_cuda=False)
def _gradients(
    d_pooled: Tensor,
    table: Tensor,
    rows: Tensor,
    offsets: Tensor,
    bias: Tensor,
    query: Tensor,
    pooled: Tensor,
    log_sums: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    given = d_pooled, table, rows, offsets, bias, query, pooled, log_sums
    d_table, d_query = table.new_empty(table.shape), floats(table, *pooled.shape)
    d_bias = floats(table, pooled.shape[0], *bias.shape)
    arrays, window = map(view, (*given, d_table, d_bias, d_query)), table.shape[1] // query.shape[0]
    _C.conv_attention_backward(kernels_for(table.dtype), window, *arrays, torch.get_num_threads())
    return d_table, d_bias.sum(0), d_query.sum(0)


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(*inputs, *output)


def _backward(ctx: Any, d_pooled: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    d_table, d_bias, d_query = _gradients(d_pooled, *ctx.saved_tensors)
    return d_table, None, None, d_bias, d_query


differentiate("conv_attention", _save, _backward)
