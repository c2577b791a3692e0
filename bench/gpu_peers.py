"""Offers the fastest forms that plain PyTorch has of each op, on [texts, length, width]."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from fastcbm.nn.layers import Parameters
from fastcbm.ops import reference

# A form, and the tensors that training differentiates it by.
Form = tuple[Callable[[Tensor], Tensor], list[Tensor]]


def leaves(weights: list[Tensor], dtype: torch.dtype) -> list[Tensor]:
    """Copy the weights into 16 bits, which spares the peers the casts of autocast."""
    return [weight.detach().to(dtype).requires_grad_() for weight in weights]


def side_by_side(
    stream: torch.cuda.Stream | None, first: Callable[[], Tensor], second: Callable[[], Tensor]
) -> tuple[Tensor, Tensor]:
    """Run the first call beside the second, if there is another stream for it."""
    if stream is None:
        return first(), second()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        result = first()
    both = result, second()
    torch.cuda.current_stream().wait_stream(stream)
    return both


def new_stream(device: torch.device) -> torch.cuda.Stream | None:
    return torch.cuda.Stream() if device.type == "cuda" else None


def eager_and_compiled(
    name: str, function: Callable[[Tensor], Tensor], weights: list[Tensor], compiling: bool
) -> dict[str, Form]:
    forms = {name: (function, weights)}
    return (
        forms | {f"{name}, compiled": (torch.compile(function, dynamic=False), weights)}
        if compiling
        else forms
    )


def conv_forms(
    parameters: Parameters, windows: tuple[int, ...], compiling: bool
) -> dict[str, Form]:
    weights = leaves(parameters.of("conv"), torch.bfloat16)
    first, first_bias, second, second_bias = parameters.of("conv")
    plain = len(windows) - len(second)
    filters = [
        taps.permute(1, 2, 0)[:, :, None].contiguous(memory_format=torch.channels_last)
        for taps in (*first.split(list(windows)), *second)
    ]
    filters = leaves(filters, torch.bfloat16)
    biases = leaves([*first_bias, *second_bias], torch.bfloat16)

    def channels_last(x: Tensor) -> Tensor:
        """The tensor cores want this layout, to and from which `conv1d` has to copy."""
        padded, peaks = functional.pad(x, (0, 0, 0, max(windows)))[:, None].permute(0, 3, 1, 2), []
        for branch in range(len(windows)):
            y = functional.conv2d(padded, filters[branch], biases[branch]).relu()
            if branch >= plain:
                at = len(windows) + branch - plain
                y = functional.conv2d(y, filters[at], biases[at]).relu()
            y = y[:, :, 0, : x.shape[1]]
            peaks.append(y.max(2).values if y.requires_grad else y.amax(2))
        return torch.cat(peaks, 1)

    return {
        "conv1d": (lambda x: reference.conv(x, None, windows, *weights), weights)
    } | eager_and_compiled("channels last", channels_last, filters + biases, compiling)


def lstm_forms(parameters: Parameters) -> dict[str, Form]:
    inputs, recurrent, bias = parameters.of("lstm")

    def module(dtype: torch.dtype, *directions: int) -> torch.nn.LSTM:
        lstm = torch.nn.LSTM(
            inputs.shape[2],
            recurrent.shape[2],
            batch_first=True,
            bidirectional=len(directions) == 2,
        )
        for targets, d in zip(lstm.all_weights, directions, strict=True):
            for target, source in zip(
                targets, (inputs[d], recurrent[d], bias[d], 0 * bias[d]), strict=True
            ):
                target.detach().copy_(source.detach())
        return lstm.to(inputs.device, dtype)

    def stock(dtype: torch.dtype) -> Form:
        both = module(dtype, 0, 1)
        return lambda x: torch.add(*both(x.to(dtype))[0].chunk(2, 2)).to(x.dtype), list(
            both.parameters()
        )

    # cuDNN's persistent kernel takes fp16 in one direction only.
    forward, backward = module(torch.float16, 0), module(torch.float16, 1)

    stream = new_stream(inputs.device)

    def one_way(x: Tensor) -> Tensor:
        half = x.half()
        both = side_by_side(
            stream, lambda: forward(half)[0], lambda: backward(half.flip(1))[0].flip(1)
        )
        return torch.add(*both).to(x.dtype)

    return {
        "bidirectional bf16": stock(torch.bfloat16),
        "bidirectional fp16": stock(torch.float16),
        "two one-way fp16 on two streams": (
            one_way,
            [*forward.parameters(), *backward.parameters()],
        ),
    }


def mix_attention_forms(parameters: Parameters, compiling: bool) -> dict[str, Form]:
    weights = weight, bias, mixing = leaves(parameters.of("attention"), torch.bfloat16)
    heads = len(mixing)

    def as_wide_heads(x: Tensor) -> Tensor:
        """MIX attention is ordinary attention whose queries and keys are as wide as all heads."""
        q, k, v = functional.linear(x, weight.flatten(0, 1), bias.flatten()).chunk(3, 2)
        head_width = q.shape[2] // heads
        mixed = q[:, None] * mixing.repeat_interleave(head_width, 1)[:, None]
        values = v.unflatten(2, (heads, -1)).transpose(1, 2)
        outputs = functional.scaled_dot_product_attention(
            mixed, k[:, None].expand_as(mixed), values, scale=head_width**-0.5
        )
        return outputs.mean(2).flatten(1)

    materialised = eager_and_compiled(
        "materialised", lambda x: reference.mix_attention(x, None, *weights)[0], weights, compiling
    )
    return materialised | {"SDPA": (as_wide_heads, weights)}
