"""`fastcbm::conv`: the multiscale CNN and its max over time. `reference.conv` is its definition."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fastcbm import _C
from fastcbm.ops.library import define, differentiate, floats, kernels_for, view
from fastcbm.ops.linear import linear


def conv(
    vectors: Tensor,
    rows: Tensor,
    offsets: Tensor,
    windows: Sequence[int],
    first_weight: Tensor,
    first_bias: Tensor,
    second_weight: Tensor,
    second_bias: Tensor,
) -> Tensor:
    """Token `t` is `vectors[rows[t]]`, so each distinct one is projected once."""
    table = linear(vectors, first_weight.flatten(0, 1), as_table=True)
    return from_table(table, rows, offsets, list(windows), first_bias, second_weight, second_bias)[
        0
    ]


def _allocate(
    table: Tensor, rows: Tensor, offsets: Tensor, windows: object, first_bias: Tensor, *_: object
) -> tuple[Tensor, Tensor]:
    shape = offsets.shape[0] - 1, first_bias.numel()
    return floats(table, *shape), table.new_empty(shape, dtype=torch.int32)


@define("conv", _allocate)
def from_table(
    table: Tensor,
    rows: Tensor,
    offsets: Tensor,
    windows: Sequence[int],
    first_bias: Tensor,
    second_weight: Tensor,
    second_bias: Tensor,
) -> tuple[Tensor, Tensor]:
    """The pooled features, and the position that each came from."""
    pooled, winners = _allocate(table, rows, offsets, windows, first_bias)
    threads = torch.get_num_threads()
    packed = _C.Conv(
        kernels_for(table.dtype),
        windows,
        view(first_bias),
        view(second_weight),
        view(second_bias),
        threads,
    )
    packed.apply(view(table), view(rows), view(offsets), view(pooled), threads, view(winners))
    return pooled, winners


def _allocate_gradients(
    d_pooled: Tensor,
    winners: Tensor,
    table: Tensor,
    rows: Tensor,
    offsets: Tensor,
    first_bias: Tensor,
    second_weight: Tensor,
    windows: object,
) -> tuple[Tensor, Tensor, Tensor]:
    d_first_bias = floats(table, d_pooled.shape[0], *first_bias.shape)
    return table.new_empty(table.shape), d_first_bias, floats(table, *second_weight.shape)


@define("conv_backward", _allocate_gradients)
def _gradients(
    d_pooled: Tensor,
    winners: Tensor,
    table: Tensor,
    rows: Tensor,
    offsets: Tensor,
    first_bias: Tensor,
    second_weight: Tensor,
    windows: Sequence[int],
) -> tuple[Tensor, Tensor, Tensor]:
    given = d_pooled, winners, table, rows, offsets, first_bias, second_weight
    results = _allocate_gradients(*given, windows)
    _C.conv_backward(
        kernels_for(table.dtype), windows, *map(view, given + results), torch.get_num_threads()
    )
    return results


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    table, rows, offsets, ctx.windows, first_bias, second_weight, _ = inputs
    ctx.save_for_backward(*output, table, rows, offsets, first_bias, second_weight)


def _backward(ctx: Any, d_pooled: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    pooled, winners, table, rows, offsets, first_bias, second_weight = ctx.saved_tensors
    d_pooled = d_pooled * (pooled > 0)
    d_table, d_first_bias, d_second_weight = _gradients(
        d_pooled, winners, table, rows, offsets, first_bias, second_weight, ctx.windows
    )
    plain_branches = first_bias.shape[0] - second_weight.shape[0]
    d_second_bias = d_pooled.sum(0).view_as(first_bias)[plain_branches:]
    return d_table, None, None, None, d_first_bias.sum(0), d_second_weight, d_second_bias


differentiate("conv", _save, _backward)
