"""Replays a function of some arrays from CUDA graphs, with no Python between its kernels."""

import gc
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import accumulate
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_ALIGNMENT = 256

Call = Callable[[], None]


def bucket(size: int, per_doubling: int) -> int:
    """Round a `size` up to one of so many `per_doubling`, so that few graphs serve all sizes."""
    step = max(1, (1 << max(1, size).bit_length() - 1) // per_doubling)
    return max(1, -(-size // step) * step)


class Filled(NamedTuple):
    """This stands for an `array` that is filled up with zeros to some `length`."""

    array: NDArray[Any]
    length: int


class _Graph:
    def __init__(self, inputs: Sequence[Filled], device: torch.device) -> None:
        shapes = [(length, *array.shape[1:]) for array, length in inputs]
        sizes = [
            prod(shape) * one.array.itemsize for shape, one in zip(shapes, inputs, strict=True)
        ]
        self.starts = [0, *accumulate(-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes)]
        self.memory = torch.empty(self.starts[-1], dtype=torch.uint8, device=device)
        self.tensors = [
            self.memory[start : start + size].view(getattr(torch, one.array.dtype.name)).view(shape)
            for start, size, shape, one in zip(self.starts, sizes, shapes, inputs, strict=False)
        ]
        self.holds: Tensor | None = None
        self.replay: Call | None = None


class Graphs:
    """This keeps a graph for each shape of input on a `device`. All share their scratch memory."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._is_real = device, device.type == "cuda"  # Or it is the emulator.
        self._graphs: dict[Hashable, _Graph] = {}
        if self._is_real:
            torch.cuda.empty_cache()  # Nothing else gives back the memory of earlier graphs.
            self._pool = torch.cuda.graph_pool_handle()
            self._stream, self._side = torch.cuda.Stream(device, -1), torch.cuda.Stream(device)
        self._is_warm = False

    def staged(
        self,
        key: Hashable,
        inputs: Sequence[Filled],
        compute: Callable[..., Any],
        keep: Callable[[Any], None],
    ) -> Call:
        """Put `inputs` in pinned memory, and return a call that runs `keep(compute(*inputs))`.

        Parameters
        ----------
        key : hashable
            With the shapes of the inputs, it must decide all that the two functions do.
        inputs : sequence of Filled
            They reach `compute` as tensors, in one copy that does not wait for the GPU.
        compute : callable
            It may be run an extra time, so it must change nothing.
        keep : callable
            It stores the results, which the next graph will overwrite.
        """
        whole_key = key, *((length, array.shape[1:]) for array, length in inputs)
        if not (graph := self._graphs.get(whole_key)):
            graph = self._graphs[whole_key] = _Graph(inputs, self._device)
        pinned = torch.empty(graph.starts[-1], dtype=torch.uint8, pin_memory=self._is_real)
        host = pinned.numpy()
        host.fill(0)
        for (array, _), start in zip(inputs, graph.starts, strict=False):
            np.ndarray(array.shape, array.dtype, host, start)[...] = array

        def run() -> None:
            if graph.holds is not pinned:
                graph.memory.copy_(pinned, non_blocking=True)
                graph.holds = pinned
            tensors = graph.tensors
            graph.replay = graph.replay or self._captured(lambda: compute(*tensors), keep)
            graph.replay()

        return run

    def _captured(self, compute: Callable[[], Any], keep: Callable[[Any], None]) -> Call:
        if not self._is_real:
            return lambda: keep(compute())
        graph, caller = torch.cuda.CUDAGraph(), torch.cuda.current_stream(self._device)
        self._stream.wait_stream(caller)
        with torch.cuda.stream(self._stream):
            if not self._is_warm:
                compute()  # cuBLAS makes its handle and each stream's workspace at their first use.
                self._is_warm = True
            # `torch.cuda.graph` would also wait for the GPU, and empty the allocator's cache.
            # Collecting an earlier run's graphs in the middle of a capture would spoil it.
            collects = gc.isenabled()
            gc.disable()
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                keep(compute())
            finally:
                graph.capture_end()
                if collects:
                    gc.enable()
        caller.wait_stream(self._stream)
        return graph.replay

    def fork(self) -> AbstractContextManager[object]:
        """Run what is inside beside what follows, until `join`. Autograd does the same."""
        if not self._is_real:
            return nullcontext()
        self._side.wait_stream(torch.cuda.current_stream(self._device))
        return torch.cuda.stream(self._side)

    def join(self, result: Tensor) -> None:
        """Wait for the `result` of a `fork`."""
        if self._is_real:
            stream = torch.cuda.current_stream(self._device)
            stream.wait_stream(self._side)
            result.record_stream(stream)
