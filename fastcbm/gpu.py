"""Decides whether to use a GPU. Where there is none, finding out imports no torch."""

import warnings
from functools import cache

from fastcbm import _C
from fastcbm.config import DeviceChoice
from fastcbm.errors import InputError


def architectures() -> list[str]:
    """List the GPUs that this build has kernels for. A later one compiles the last at first use."""
    return [f"sm_{name.partition('-')[0]}" for name in _C.CUDA_ARCHITECTURES.split(",") if name]


def outdated_driver() -> str | None:
    """Say what is wrong if there is a driver, but it is too old for this build's kernels."""
    _, version, needed = _C.cuda.driver()
    if not 0 < version // 1000 < needed // 1000:
        return None
    return (
        f"the driver has CUDA {version // 1000}, and the kernels were built for {needed // 1000}. "
        "Update the driver, or build with an older nvcc"
    )


def has_bf16(device: int) -> bool:
    """Tell whether the GPU of index `device` computes in bf16. An older one takes fp16."""
    import torch

    return torch.cuda.get_device_capability(device) >= (8, 0)


def is_chosen(device: DeviceChoice) -> bool:
    """Tell whether the `device` setting leads to a GPU. Raise if it asks for one in vain."""
    if device != "cuda":
        return device == "auto" and bool(architectures()) and _has_usable_gpu()
    if fault := _fault_of_torch():
        raise InputError(f'`device="cuda"` needs a GPU, but {fault}. Use `device="cpu"`.')
    return True


@cache
def _has_usable_gpu() -> bool:
    """Tell whether the kernels and torch both see a GPU, and say why one that is there is idle."""
    fault = outdated_driver()
    if not fault and not _C.cuda.driver()[0]:
        return False
    if fault := fault or _fault_of_torch():
        warnings.warn(f"fastcbm runs on the CPU, not the GPU: {fault}.", stacklevel=1)
    return not fault


def _fault_of_torch() -> str | None:
    import torch

    if torch.cuda.is_available():
        return None
    return f"this torch {'finds no GPU' if torch.version.cuda else 'was built without CUDA'}"
