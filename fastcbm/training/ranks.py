"""The processes of a `torchrun` job. Outside one there is a single rank, and all this is free."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, distributed


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        """Only the first rank shows progress and writes files."""
        return self.rank == 0

    def sum_(self, values: Tensor) -> Tensor:
        if self.count > 1:
            distributed.all_reduce(values)
        return values

    def agree(self, value: object) -> bool:
        values = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value)
        return all(other == value for other in values)


@contextmanager
def launched_ranks(device: torch.device) -> Iterator[Ranks]:
    """Join the job if `torchrun` started this process."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ:
        yield Ranks()
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Ranks(distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
