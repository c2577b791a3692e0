"""Hands torch's tensors to the CUDA launchers."""

from typing import Any

import torch
from torch import Tensor

from fastcbm import _C


def native() -> Any:
    """Return the module of the compiled launchers."""
    return _C.cuda


def launch(name: str, dtype: torch.dtype, *arguments: object) -> None:
    """Run a launcher on torch's current stream. Tensors that it fills must be contiguous."""
    devices = {argument.device for argument in arguments if isinstance(argument, Tensor)}
    if len(devices) > 1:
        raise ValueError(f"{name} needs all its tensors on one device, not on {devices}.")
    (device,) = devices
    # The list keeps any copies alive until the kernel is on the stream that will reuse them.
    held = [value.contiguous() if isinstance(value, Tensor) else value for value in arguments]
    stream = torch.cuda.current_stream(device).cuda_stream
    with torch.cuda.device(device):
        getattr(native(), name)(
            (device.index, stream, dtype == torch.bfloat16), *map(describe, held)
        )


def describe(value: object) -> object:
    """Return a tensor's address, dtype and shape. Any other `value` stays as it is."""
    if not isinstance(value, Tensor):
        return value
    return value.data_ptr(), str(value.dtype).removeprefix("torch."), value.shape
