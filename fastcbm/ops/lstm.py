"""`fastcbm::lstm`: the Bi-LSTM with its directions added. `reference.lstm` is its definition."""

from typing import Any

import torch
from torch import Tensor

from fastcbm import _C
from fastcbm.ops.library import define, differentiate, floats, kernels_for, view
from fastcbm.ops.linear import linear


def lstm(
    vectors: Tensor,
    rows: Tensor,
    offsets: Tensor,
    input_weight: Tensor,
    recurrent_weight: Tensor,
    bias: Tensor,
) -> Tensor:
    """Token `t` is `vectors[rows[t]]`, so each distinct one is projected once."""
    table = linear(vectors, input_weight.flatten(0, 1), bias.flatten(), as_table=True)
    return from_table(table, rows, offsets, recurrent_weight)[0]


def _allocate(
    table: Tensor, rows: Tensor, offsets: Tensor, recurrent_weight: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    tokens, hidden = rows.shape[0], recurrent_weight.shape[2]
    factors = table.new_empty(tokens, 2, _C.LSTM_FACTORS * hidden)
    return floats(table, tokens, hidden), factors, table.new_empty(tokens, 2, hidden)


@define("lstm", _allocate)
def from_table(
    table: Tensor, rows: Tensor, offsets: Tensor, recurrent_weight: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, and two tensors that only the backward pass reads."""
    x, factors, previous = _allocate(table, rows, offsets, recurrent_weight)
    threads = torch.get_num_threads()
    packed = _C.Lstm(kernels_for(table.dtype), view(recurrent_weight), threads)
    packed.apply(
        view(table), view(rows), view(offsets), view(x), threads, view(factors), view(previous)
    )
    return x, factors, previous


def _allocate_gradients(
    d_x: Tensor,
    factors: Tensor,
    previous: Tensor,
    rows: Tensor,
    offsets: Tensor,
    recurrent_weight: Tensor,
    table_rows: int,
) -> tuple[Tensor, Tensor]:
    d_table = factors.new_empty(table_rows, 2 * recurrent_weight.shape[1])
    return d_table, floats(d_x, *recurrent_weight.shape)


@define("lstm_backward", _allocate_gradients)
def _gradients(
    d_x: Tensor,
    factors: Tensor,
    previous: Tensor,
    rows: Tensor,
    offsets: Tensor,
    recurrent_weight: Tensor,
    table_rows: int,
) -> tuple[Tensor, Tensor]:
    given = d_x, factors, previous, rows, offsets, recurrent_weight
    results = _allocate_gradients(*given, table_rows)
    _C.lstm_backward(
        kernels_for(factors.dtype), *map(view, given + results), torch.get_num_threads()
    )
    return results


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
    ctx.table_rows = inputs[0].shape[0]
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*output[1:], *inputs[1:])


def _backward(ctx: Any, d_x: Tensor, *_: None) -> tuple[Tensor | None, ...]:
    factors, previous, rows, offsets, weight = ctx.saved_tensors
    d_table, d_weight = _gradients(d_x, factors, previous, rows, offsets, weight, ctx.table_rows)
    return d_table, None, None, d_weight


differentiate("lstm", _save, _backward)
