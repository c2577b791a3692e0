"""Defines `fastcbm::mix_attention`, averaged over time, as in `reference.mix_attention`."""

from typing import Any

import torch
from torch import Tensor

from fastcbm import _C
from fastcbm.ops import linear, reference
from fastcbm.ops.library import (
    compute_dtype,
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
from fastcbm.ops.padding import pad


def mix_attention(x: Tensor, offsets: Tensor, *weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return the pooled heads of each text, and the mean attention that each token receives.

    Parameters
    ----------
    x : Tensor
        The inputs, as [tokens, width].
    offsets : Tensor
        Where each text starts, followed by the number of tokens.
    *weights : Tensor
        Those of `reference.attention_outputs`.
    """
    heads = weights[2].shape[0]
    run = fused if covers(x, x.shape[1], heads, weights[0].shape[1] // heads) else on_reference
    return run(x, offsets, *weights)


def covers(x: Tensor, width: int, heads: int, head_width: int) -> bool:
    """Tell whether a kernel takes an `x` of this `width`, and so many `heads` of `head_width`."""
    fits_cuda = heads in (4, 8) and head_width == 64 and width % 2 == 0
    return has_kernel("mix_attention", x, [width, head_width], fits_cuda=fits_cuda)


def on_reference(x: Tensor, offsets: Tensor, *weights: Tensor) -> tuple[Tensor, Tensor]:
    """Compute `mix_attention` in plain PyTorch."""
    padded, mask = pad(x, offsets)
    pooled, received = reference.mix_attention(padded, mask, *weights)
    return pooled, received[mask]


def fused(x: Tensor, offsets: Tensor, *weights: Tensor) -> tuple[Tensor, Tensor]:
    """Compute `mix_attention` on the kernels."""
    inputs, weight, bias, mixing = operands(x, x, *weights)
    return attend(inputs, offsets, weight, bias, mixing, compute_dtype(x))[:2]


def _allocate(
    x: Tensor, offsets: Tensor, weight: Tensor, bias: Tensor, mixing: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    (tokens, width), texts, heads = x.shape, offsets.shape[0] - 1, mixing.shape[0]
    pooled, received = results(x, texts, weight.shape[1]), floats(x, tokens, heads)
    queries_keys = x.new_empty(tokens, 2 * weight.shape[1], dtype=dtype)
    return pooled, received, queries_keys, results(x, texts, heads, width), floats(x, tokens, heads)


@define("mix_attention", _allocate)
def attend(
    x: Tensor, offsets: Tensor, weight: Tensor, bias: Tensor, mixing: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Return the two results, and three tensors that only the backward pass reads."""
    outputs = _allocate(x, offsets, weight, bias, mixing, dtype)
    pooled, received, queries_keys, summaries, log_sums = map(view, outputs)
    log_sums.fill(0)  # The CPU has whole rows of scores at hand, and needs none.
    threads = torch.get_num_threads()
    kernels = kernels_for(product_dtype(dtype))
    packed = _C.MixAttention(kernels, view(weight), view(bias), view(mixing), threads)
    packed.apply(view(x), view(offsets), pooled, received, threads, queries_keys, summaries)
    return outputs


def _allocate_gradients(
    d_pooled: Tensor,
    d_received: object,
    x: Tensor,
    offsets: Tensor,
    weight: Tensor,
    mixing: Tensor,
    *_: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    d_small = results(x, 3 * weight.shape[1] + mixing.numel())
    return results(x, *x.shape), results(x, *weight.shape), d_small


@define("mix_attention_backward", _allocate_gradients)
def _gradients(
    d_pooled: Tensor,
    d_received: Tensor | None,
    x: Tensor,
    offsets: Tensor,
    weight: Tensor,
    mixing: Tensor,
    received: Tensor,
    queries_keys: Tensor,
    summaries: Tensor,
    log_sums: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of `x`, of `weight`, and end to end of the bias and `mixing`."""
    texts, heads, _width = summaries.shape
    d_received = torch.zeros_like(received) if d_received is None else d_received
    d_pooled = d_pooled * (offsets.diff() > 0)[:, None]
    d_heads = d_pooled.unflatten(1, (heads, -1)).transpose(0, 1)
    with torch.autocast("cpu", enabled=False):
        d_summaries = (d_heads @ weight[2].unflatten(0, (heads, -1))).transpose(0, 1)
        d_value = (d_heads.mT @ summaries.transpose(0, 1)).flatten(0, 1)

    d_x, d_both = floats(x, *x.shape), queries_keys.new_empty(queries_keys.shape)
    d_mixing = floats(x, texts, heads, heads)
    given = d_summaries, d_received, x, offsets, mixing, received, queries_keys
    arrays = map(view, (*given, d_x, d_both, d_mixing))
    _C.mix_attention_backward(kernels_for(d_both.dtype), *arrays, torch.get_num_threads())
    through_both, d_weight = linear.gradients(d_both, x, weight[:2].flatten(0, 1), d_both.dtype)
    d_small = [linear.bias_gradient(d_both), d_pooled.sum(0), d_mixing.sum(0).flatten()]
    return (
        d_x.add_(through_both),
        torch.cat([d_weight, d_value]).view_as(weight),
        torch.cat(d_small),
    )


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    x, offsets, weight, _, mixing, _ = inputs
    ctx.mark_non_differentiable(*output[2:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(x, offsets, weight, mixing, *output[1:])


def _backward(
    ctx: Any, d_pooled: Tensor | None, d_received: Tensor | None, *_: None
) -> tuple[Tensor | None, ...]:
    x, offsets, weight, mixing, *rest = ctx.saved_tensors
    if d_pooled is None:
        d_pooled = x.new_zeros(offsets.shape[0] - 1, weight.shape[1])
    d_x, d_weight, d_small = _gradients(d_pooled, d_received, x, offsets, weight, mixing, *rest)
    d_bias, d_mixing = d_small.split([3 * weight.shape[1], mixing.numel()])
    return d_x, None, d_weight, d_bias.view(3, -1), d_mixing.view_as(mixing), None


differentiate("mix_attention", _save, _backward)
