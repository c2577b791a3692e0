"""The settings for running a model."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from fastcbm.config.option import Settings, option
from fastcbm.cores import usable_cores
from fastcbm.errors import InputError

DeviceChoice = Literal["auto", "cpu", "cuda"]
Precision = Literal["fp32", "bf16", "int8"]
PrecisionChoice = Literal["auto", "fp32", "bf16", "int8"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)


def cache_folder() -> Path:
    """Return the folder for what fastcbm can make again, such as a teacher's answers."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fastcbm")


@dataclass(frozen=True)
class RunSettings(Settings):
    """Where and how a model is run."""

    panel = "Speed"

    precision: PrecisionChoice = option(
        "auto",
        "The network's arithmetic. auto is the fastest that this machine has and that training "
        "found faithful.",
    )
    threads: int | None = option(
        None, "The number of threads.", least=1, most=1024, shown="every usable core"
    )
    device: DeviceChoice = option("auto", "Where to run. auto takes a GPU if torch can use one.")
    cache_megabytes: int | None = option(
        None,
        "The memory for the cached rows of the network's first layer.",
        least=0,
        shown="192, or 24 for each thread if that is more",
        flag=False,
    )
    fast: bool = option(
        False, "Let the model's cheap parts answer the texts that they are sure of.", common=True
    )
    network_share: float | None = option(
        None,
        "Send only about this share of the texts, the hardest, on to the network.",
        least=0,
        most=1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.device == "cuda" and self.precision == "int8":
            raise InputError(
                'There is no int8 on a GPU. Use `precision="bf16"`, or `device="cpu"`.'
            )
        if self.fast and self.network_share is not None:
            raise InputError("`fast` chooses the network's share. Give it or `network_share`.")

    @property
    def cascades(self) -> bool:
        """Whether a text may be answered by less than the whole model."""
        return self.fast or self.network_share is not None

    @property
    def cache_bytes(self) -> int:
        """The size of the first layer's cache."""
        return (self.cache_megabytes or max(192, 24 * self.thread_count)) << 20

    @property
    def thread_count(self) -> int:
        """`threads`, with its default worked out."""
        return usable_cores() if self.threads is None else self.threads
