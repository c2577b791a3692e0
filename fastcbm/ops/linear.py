"""Computes `x @ weight.T + bias` with the kernels' matrix product.

Unlike torch's bf16 product on the CPU, it casts the weights as it packs them, and compiles nothing
when the number of rows changes, as it does at every step. A GPU uses torch's own product.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fastcbm import _C
from fastcbm.ops.library import (
    compute_dtype,
    define,
    differentiate,
    kernels_for,
    on_gpu,
    product_dtype,
    strided_view,
    view,
)


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, as_table: bool = False
) -> Tensor:
    """Return `x @ weight.T + bias`: on a CPU in fp32, unless it is wanted `as_table`."""
    dtype = compute_dtype(x)
    if on_gpu(x):
        bias = None if bias is None else bias.to(dtype)
        return functional.linear(x.to(dtype), weight.to(dtype), bias)
    bias = None if bias is None else bias.float()
    out_dtype = dtype if as_table else torch.float32
    return product(x, weight.float(), bias, product_dtype(dtype), out_dtype)


def _allocate(
    x: Tensor, weight: Tensor, bias: object, dtype: object, out_dtype: torch.dtype
) -> Tensor:
    return x.new_empty(x.shape[0], weight.shape[0], dtype=out_dtype)


@define("linear", _allocate, on_cuda=False)
def product(
    x: Tensor, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, out_dtype: torch.dtype
) -> Tensor:
    """Return `x` times the transposed `weight` plus `bias`, from `dtype` into `out_dtype`."""
    out, threads = _allocate(x, weight, bias, dtype, out_dtype), torch.get_num_threads()
    if weight.numel() == 0:
        return out.zero_() if bias is None else out.copy_(bias)
    x, weight = (matrix if 1 in matrix.stride() else matrix.contiguous() for matrix in (x, weight))
    packed = _C.Linear(
        kernels_for(dtype), strided_view(weight), None if bias is None else view(bias), threads
    )
    packed.apply(strided_view(x), view(out), threads)
    return out


def gradients(
    d_out: Tensor, x: Tensor, weight: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """Return the gradients of `x` and of `weight` in fp32, given that of the output, `d_out`."""
    dtype = product_dtype(dtype)
    d_x = product(d_out, weight.T, None, dtype, torch.float32)
    return d_x, product(d_out.T, x.T, None, dtype, torch.float32)


def bias_gradient(d_out: Tensor) -> Tensor:
    """Add up the rows of `d_out` by a product, since `sum` would first copy bf16 to fp32."""
    return product(d_out.new_ones(1, d_out.shape[0]), d_out.T, None, d_out.dtype, torch.float32)[0]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, bias, ctx.dtype, _ = inputs
    ctx.has_bias = bias is not None
    ctx.save_for_backward(x, weight)


def _backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
    x, weight = ctx.saved_tensors
    d_bias = bias_gradient(d_out) if ctx.has_bias else None
    return *gradients(d_out, x, weight, ctx.dtype), d_bias, None, None


differentiate("linear", _save, _backward)
