"""Registers the torch ops, and hands their tensors to the kernels."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor

from fastcbm import _C, cpu
from fastcbm.config import WIDTH_STEP, Precision
from fastcbm.ops.cuda import kernels as cuda_kernels
from fastcbm.ops.cuda import self_check_results

Function = TypeVar("Function", bound=Callable[..., Any])

# `torch.library.custom_op` would import dynamo at its first call, which takes over a second.
LIBRARY = torch.library.Library("fastcbm", "DEF")

GPU_TYPE = "cuda"  # The emulator makes it "cpu".

_PRECISIONS: dict[torch.dtype, Precision] = {torch.bfloat16: "bf16", torch.int8: "int8"}
_in_int8 = ContextVar("in_int8", default=False)


def define(
    name: str, allocate: Callable[..., Any], on_cuda: bool = True
) -> Callable[[Function], Function]:
    """Make a decorator that registers a CPU kernel, and returns the op in its place.

    Parameters
    ----------
    name : str
        The op becomes `fastcbm::name`.
    allocate : callable
        It takes the op's arguments and returns empty results, so it serves as the fake kernel.
    on_cuda : bool, default=True
        Whether cuda/kernels.py has a function of that name, to be the CUDA kernel.
    """

    def register(kernel: Function) -> Function:
        LIBRARY.define(name + torch.library.infer_schema(kernel, mutates_args=()))
        LIBRARY.impl(name, kernel, "CPU")
        if on_cuda:
            LIBRARY.impl(name, cuda_kernel(name), "CUDA")
        torch.library.register_fake(f"fastcbm::{name}", allocate, lib=LIBRARY)
        op: Function = getattr(torch.ops.fastcbm, name).default
        return op

    return register


def cuda_kernel(name: str) -> Callable[..., Any]:
    """Return the CUDA kernel of this `name`, shielded from autocast."""

    def kernel(first: Tensor, *rest: object) -> Any:
        with torch.autocast(first.device.type, enabled=False):
            return getattr(cuda_kernels, name)(first, *rest)

    return kernel


def differentiate(name: str, save: Callable[..., None], backward: Callable[..., Any]) -> None:
    """Give the op of this `name` a `backward` pass, which reads what `save` keeps."""
    torch.library.register_autograd(f"fastcbm::{name}", backward, setup_context=save, lib=LIBRARY)


def on_gpu(x: Tensor) -> bool:
    """Tell whether the ops would take `x` to the CUDA kernels."""
    return x.device.type == GPU_TYPE


def compute_dtype(x: Tensor) -> torch.dtype:
    """Return bf16 among `int8_products`, or else autocast's dtype, or else that of `x`."""
    if _in_int8.get() and x.is_cpu and not on_gpu(x):
        return torch.bfloat16
    cast = torch.is_autocast_enabled(x.device.type) and x.dtype != torch.float64
    return torch.get_autocast_dtype(x.device.type) if cast else x.dtype


def operands(x: Tensor, *tensors: Tensor) -> list[Tensor]:
    """Cast `tensors` for an op on `x`. A CPU's kernels take fp32, and round it as they pack it."""
    dtype = compute_dtype(x) if on_gpu(x) else torch.float32
    return [tensor.to(dtype) for tensor in tensors]


def results(like: Tensor, *shape: int) -> Tensor:
    """Allocate a result of some `shape`: in fp32 on a CPU, and on a GPU in the dtype of `like`."""
    return like.new_empty(shape) if on_gpu(like) else floats(like, *shape)


@contextmanager
def int8_products(enabled: bool = True) -> Iterator[None]:
    """Let the ops on the CPU multiply in int8 and keep their tables in bf16, where that is faster.

    A forward pass then rounds as `classify` does. A gradient is off by a few percent, without
    bias, which is far less than a batch's noise.
    """
    before = _in_int8.set(enabled and cpu.build().has_int8_dot)
    try:
        yield
    finally:
        _in_int8.reset(before)


def product_dtype(dtype: torch.dtype) -> torch.dtype:
    """Return the dtype in which a CPU multiplies, in a pass that keeps its tables in `dtype`."""
    return torch.int8 if _in_int8.get() else dtype


def has_kernel(op: str, x: Tensor, cpu_widths: Sequence[int], fits_cuda: bool) -> bool:
    """Tell whether an op has a kernel for its input.

    Parameters
    ----------
    op : str
        The op's name.
    x : Tensor
        The input, of which the device and the dtype matter.
    cpu_widths : sequence of int
        The widths that must be whole vectors on a CPU.
    fits_cuda : bool
        Whether the CUDA kernel is built for this shape.
    """
    dtype = compute_dtype(x)
    if on_gpu(x):
        low = dtype in (torch.bfloat16, torch.float16)
        return low and self_check_results.may_run(op, x.device.index, fits_cuda)
    fits_cpu = all(width % WIDTH_STEP == 0 for width in cpu_widths)
    return x.device.type == "cpu" and dtype in (torch.float32, torch.bfloat16) and fits_cpu


def kernels_for(dtype: torch.dtype) -> _C.Kernels:
    """Return the CPU kernels that compute in this `dtype`."""
    return cpu.kernels(_PRECISIONS.get(dtype, "fp32"))


def strided_view(tensor: Tensor) -> NDArray[Any]:
    """Return the memory of a `tensor`. numpy has no bf16, which it gets as uint16."""
    plain = tensor.detach()
    return (plain.view(torch.uint16) if plain.dtype == torch.bfloat16 else plain).numpy()


def view(tensor: Tensor) -> NDArray[Any]:
    """Return the memory of a `tensor`, which is copied first unless it is contiguous."""
    return strided_view(tensor.contiguous())


def floats(like: Tensor, *shape: int) -> Tensor:
    """Allocate an fp32 tensor of some `shape`, on the device of `like`."""
    return like.new_empty(shape, dtype=torch.float32)
