"""The processes of a `torchrun` job. Outside one there is a single rank, and all this is free."""

import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from importlib import import_module
from typing import cast

import torch
import xxhash
from threadpoolctl import threadpool_limits
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from fastcbm import cpu, gpu
from fastcbm.config import RunSettings
from fastcbm.errors import InputError, Interrupted

_CPU = torch.device("cpu")
# One rank may work alone for hours, as on a teacher's answers. `torchrun` ends all if one dies.
_LONGEST_WAIT = timedelta(days=7)
# Flags go by gloo in any case, so that reading one does not wait for the GPU.
BACKENDS = {"cpu": "gloo", "cuda": "cpu:gloo,cuda:nccl"}


@dataclass(frozen=True)
class Ranks:
    """This process's `device`, its `rank`, and the `count` of processes in the job."""

    device: torch.device = _CPU
    rank: int = 0
    count: int = 1
    wrappers: list[DistributedDataParallel] = field(default_factory=list)

    @property
    def leads(self) -> bool:
        """Only the first rank shows progress and writes files."""
        return self.rank == 0

    def parallel(self, network: nn.Module) -> DistributedDataParallel | None:
        """Return the network with its gradients averaged over the ranks, until the job ends."""
        if self.count == 1:
            return None
        self.wrappers.append(DistributedDataParallel(network))
        return cast(DistributedDataParallel, weakref.proxy(self.wrappers[-1]))

    def sum_(self, values: Tensor) -> Tensor:
        if self.count > 1:
            distributed.all_reduce(values)
        return values

    def any(self, holds: bool) -> bool:
        if self.count == 1:
            return holds
        return bool(self.sum_(torch.tensor(int(holds))))

    def agree(self, value: str) -> bool:
        digest = xxhash.xxh32_intdigest(value.encode())
        total = int(self.sum_(torch.tensor(digest)))
        return not self.any(total != digest * self.count)


def training_device(settings: RunSettings) -> torch.device:
    """Return the device that the `settings` lead to. Under `torchrun` each process has one GPU."""
    if not gpu.is_chosen(settings.device):
        return _CPU
    index = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device()))
    if index >= torch.cuda.device_count():
        raise InputError(
            'There are more processes than GPUs here. Start fewer, or use `device="cpu"`.'
        )
    return torch.device("cuda", index)


def gpu_dtype(device: torch.device) -> torch.dtype:
    """Return the 16-bit dtype that the network computes in on a GPU."""
    is_old = device.type == "cuda" and not gpu.has_bf16(device.index)
    return torch.float16 if is_old else torch.bfloat16


def training_autocast(device: torch.device) -> torch.autocast:
    """Compute in bf16, where the device has it."""
    on_gpu = device.type == "cuda"
    low = gpu.has_bf16(device.index) if on_gpu else cpu.training_precision() == "bf16"
    return torch.autocast(device.type, torch.bfloat16 if low else None, enabled=low)


@contextmanager
def launched_ranks(device: torch.device) -> Iterator[Ranks]:
    """Join the job if `torchrun` started this process."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ:
        yield Ranks(device)
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # Imported later, as DistributedDataParallel would, this keeps the group in default arguments.
    # Its threads would then outlive the interpreter, and may abort the process as it exits.
    import_module("torch.distributed.nn.functional")
    distributed.init_process_group(BACKENDS[device.type], timeout=_LONGEST_WAIT)
    ranks = Ranks(device, distributed.get_rank(), distributed.get_world_size())
    try:
        yield ranks
        # The others wait until the first has saved: `torchrun` ends all if one leaves badly.
        ranks.any(False)
    except Interrupted:
        ranks.any(False)
        raise
    finally:
        # A wrapper that outlived the group would join gloo's threads while holding the GIL, which
        # they need to free their last tensors: a deadlock.
        ranks.wrappers.clear()
        distributed.destroy_process_group()


@contextmanager
def torch_threads(threads: int) -> Iterator[None]:
    """Let torch and BLAS use so many `threads`, with gradients on, and then put all back."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.enable_grad(), threadpool_limits(threads, "blas"):
            yield
    finally:
        torch.set_num_threads(before)
