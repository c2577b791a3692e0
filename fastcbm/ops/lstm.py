"""Defines `fastcbm::lstm`, the Bi-LSTM with its directions added, as in `reference.lstm`."""

import warnings
from typing import Any

import torch
from torch import Tensor

from fastcbm import _C
from fastcbm.ops import reference
from fastcbm.ops.library import (
    compute_dtype,
    define,
    differentiate,
    has_kernel,
    kernels_for,
    operands,
    product_dtype,
    results,
    view,
)
from fastcbm.ops.linear import linear
from fastcbm.ops.padding import pad


def lstm(
    vectors: Tensor, rows: Tensor, offsets: Tensor, *weights: Tensor, uses: Tensor | None = None
) -> Tensor:
    """Return the state at each token, as [tokens, hidden].

    Parameters
    ----------
    vectors, rows, offsets : Tensor
        The texts, as `conv.conv` takes them.
    *weights : Tensor
        Those of `reference.lstm`.
    uses : Tensor, optional
        As in `conv.conv`.
    """
    if covers(vectors, weights[1].shape[2]):
        return fused(vectors, rows, offsets, *weights, uses=uses)
    return on_reference(vectors, rows, offsets, *weights)


def covers(vectors: Tensor, hidden: int) -> bool:
    """Tell whether a kernel takes such `vectors`, and states of the width `hidden`."""
    return has_kernel("lstm", vectors, [hidden], fits_cuda=hidden in (128, 256))


def on_reference(vectors: Tensor, rows: Tensor, offsets: Tensor, *weights: Tensor) -> Tensor:
    """Compute `lstm` in plain PyTorch."""
    padded, mask = pad(vectors.index_select(0, rows), offsets)
    if not padded.is_cuda:
        return reference.lstm(padded, mask, *weights)[mask]
    # Autocast would run cuDNN in fp16 even when asked for bf16, and small gradients would vanish.
    is_half = compute_dtype(vectors) == torch.float16
    with torch.autocast("cuda", torch.float16, is_half), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "RNN module weights are not part")
        return reference.lstm(padded.to(weights[0].dtype), mask, *weights)[mask]


def fused(
    vectors: Tensor, rows: Tensor, offsets: Tensor, *weights: Tensor, uses: Tensor | None = None
) -> Tensor:
    """Compute `lstm` on the kernels."""
    input_weight, recurrent_weight, bias = operands(vectors, *weights)
    gates = table(vectors, input_weight, bias)
    return from_table(gates, rows, offsets, recurrent_weight, uses, torch.is_grad_enabled())[0]


def table(vectors: Tensor, input_weight: Tensor, bias: Tensor) -> Tensor:
    """Return what each of the `vectors` adds to the gates, through `input_weight` and `bias`."""
    return linear(vectors, input_weight.flatten(0, 1), bias.flatten(), as_table=True)


def _allocate(
    table: Tensor,
    rows: Tensor,
    offsets: Tensor,
    recurrent_weight: Tensor,
    uses: Tensor | None,
    saving: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    tokens, hidden = rows.shape[0], recurrent_weight.shape[2]
    saved = tokens if saving else 0
    factors = table.new_empty(saved, 2, _C.LSTM_FACTORS * hidden)
    return results(table, tokens, hidden), factors, table.new_empty(saved, 2, hidden)


@define("lstm", _allocate)
def from_table(
    table: Tensor,
    rows: Tensor,
    offsets: Tensor,
    recurrent_weight: Tensor,
    uses: Tensor | None,
    saving: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the states and, if `saving`, two tensors that the backward pass needs."""
    x, factors, previous = _allocate(table, rows, offsets, recurrent_weight, uses, saving)
    threads = torch.get_num_threads()
    packed = _C.Lstm(kernels_for(product_dtype(table.dtype)), view(recurrent_weight), threads)
    saved = (view(factors), view(previous)) if saving else (None, None)
    packed.apply(view(table), view(rows), view(offsets), view(x), threads, *saved)
    return x, factors, previous


def _allocate_gradients(
    d_x: Tensor,
    factors: Tensor,
    previous: Tensor,
    rows: Tensor,
    offsets: Tensor,
    recurrent_weight: Tensor,
    uses: Tensor | None,
    table_rows: int,
) -> tuple[Tensor, Tensor]:
    d_table = factors.new_empty(table_rows, 2 * recurrent_weight.shape[1])
    return d_table, results(d_x, *recurrent_weight.shape)


@define("lstm_backward", _allocate_gradients)
def _gradients(
    d_x: Tensor,
    factors: Tensor,
    previous: Tensor,
    rows: Tensor,
    offsets: Tensor,
    recurrent_weight: Tensor,
    uses: Tensor | None,
    table_rows: int,
) -> tuple[Tensor, Tensor]:
    given = d_x, factors, previous, rows, offsets, recurrent_weight
    gradients = _allocate_gradients(*given, uses, table_rows)
    arrays = map(view, given + gradients)
    in_int8 = product_dtype(factors.dtype) == torch.int8
    _C.lstm_backward(kernels_for(factors.dtype), *arrays, in_int8, torch.get_num_threads())
    return gradients


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
    ctx.table_rows = inputs[0].shape[0]
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*output[1:], *inputs[1:5])


def _backward(ctx: Any, d_x: Tensor, *_: None) -> tuple[Tensor | None, ...]:
    factors, previous, rows, offsets, weight, uses = ctx.saved_tensors
    given = factors, previous, rows, offsets, weight, uses
    d_table, d_weight = _gradients(d_x, *given, ctx.table_rows)
    return d_table, None, None, d_weight, None, None


differentiate("lstm", _save, _backward)
