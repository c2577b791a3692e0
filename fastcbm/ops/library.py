"""What the torch ops share: their library, and the way across to the kernels."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor

from fastcbm import _C, cpu

Function = TypeVar("Function", bound=Callable[..., Any])

# `torch.library.custom_op` would import dynamo at its first call, which takes over a second.
LIBRARY = torch.library.Library("fastcbm", "DEF")


def define(name: str, allocate: Callable[..., Any]) -> Callable[[Function], Function]:
    """Register a function as the CPU kernel of `fastcbm::name`, and return the op in its place.

    `allocate` takes the same arguments and returns empty results, so it is the fake kernel too.
    """

    def register(kernel: Function) -> Function:
        LIBRARY.define(name + torch.library.infer_schema(kernel, mutates_args=()))
        LIBRARY.impl(name, kernel, "CPU")
        torch.library.register_fake(f"fastcbm::{name}", allocate, lib=LIBRARY)
        op: Function = getattr(torch.ops.fastcbm, name).default
        return op

    return register


def differentiate(name: str, save: Callable[..., None], backward: Callable[..., Any]) -> None:
    torch.library.register_autograd(f"fastcbm::{name}", backward, setup_context=save, lib=LIBRARY)


def compute_dtype(x: Tensor) -> torch.dtype:
    """bf16 under autocast or for bf16 inputs. Weights and their gradients stay in fp32."""
    low = x.dtype == torch.bfloat16 or torch.is_autocast_enabled(x.device.type)
    return torch.bfloat16 if low else torch.float32


def kernels_for(dtype: torch.dtype) -> _C.Kernels:
    return cpu.kernels("bf16" if dtype == torch.bfloat16 else "fp32")


def strided_view(tensor: Tensor) -> NDArray[Any]:
    """The tensor's memory. numpy has no bf16, which crosses as uint16."""
    plain = tensor.detach()
    return (plain.view(torch.uint16) if plain.dtype == torch.bfloat16 else plain).numpy()


def view(tensor: Tensor) -> NDArray[Any]:
    return strided_view(tensor.contiguous())


def floats(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape, dtype=torch.float32)
