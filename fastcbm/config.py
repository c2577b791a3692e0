"""Every setting and its default."""

import math
import os
from dataclasses import dataclass
from typing import Literal, get_args

from fastcbm.errors import InputError

Arch = Literal["cbm"]
Task = Literal["classification", "multi-label", "regression"]
TaskChoice = Literal["auto", "classification", "multi-label", "regression"]
RecipeName = Literal["default", "plain"]
ClassWeights = Literal["none", "balanced"]
DeviceChoice = Literal["auto", "cpu", "cuda"]
Precision = Literal["fp32", "bf16", "int8"]
PrecisionChoice = Literal["auto", "fp32", "bf16", "int8"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)

WIDTH_STEP = 16  # The floats in the widest vector register.
MAX_THREADS = 1024


def usable_cores() -> int:
    """The cores that this process may run on, or OMP_NUM_THREADS where a scheduler set it."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit.isdecimal() and int(limit) > 0:
        return int(limit)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _check_range(name: str, value: float, least: float, most: float = math.inf) -> None:
    whole = isinstance(least, int)
    if not isinstance(value, int if whole else int | float):
        raise InputError(f"{name} must be a {'whole ' * whole}number, not {value!r}.")
    if not least <= value <= most:
        bounds = f"at least {least}" if most == math.inf else f"between {least} and {most}"
        raise InputError(f"{name} must be {bounds}, not {value}.")


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")


@dataclass(frozen=True)
class NetworkConfig:
    """The shape of the network. The defaults are the paper's."""

    conv_windows: tuple[int, ...] = (2, 3, 4, 5)
    deep_branches: int = 3
    """How many branches, counted from the last, pass a second convolution."""
    channels: int = 256
    hidden: int = 256
    heads: int = 8
    head_width: int = 64
    window_tokens: int = 512
    """A longer text is cut into windows of at most this many tokens."""

    def __post_init__(self) -> None:
        for name in ("channels", "hidden", "head_width"):
            width = getattr(self, name)
            if width <= 0 or width % WIDTH_STEP:
                raise InputError(f"{name} must be a multiple of {WIDTH_STEP}, not {width}.")
        _check_range("every conv window", min(self.conv_windows, default=0), 1)
        _check_range("deep_branches", self.deep_branches, 0, len(self.conv_windows))
        _check_range("heads", self.heads, 1)
        _check_range("window_tokens", self.window_tokens, 1, 4096)


@dataclass(frozen=True)
class ReadSettings:
    """Where a record keeps its text and label."""

    text_fields: tuple[str, ...] = ("text",)
    label_field: str = "label"


@dataclass(frozen=True)
class RunSettings:
    """Where and how a model is run."""

    precision: PrecisionChoice = "auto"
    threads: int | None = None
    """None takes every usable core."""
    device: DeviceChoice = "auto"
    cache_megabytes: int | None = None
    """For the rows of the first layer. None takes 192, or 24 for each thread if that is more."""

    def __post_init__(self) -> None:
        _check_choice("precision", self.precision, get_args(PrecisionChoice))
        _check_choice("device", self.device, get_args(DeviceChoice))
        if self.device == "cuda" and self.precision == "int8":
            raise InputError("There is no int8 on a GPU. Use --precision bf16, or --device cpu.")
        _check_range("threads", self.thread_count, 1, MAX_THREADS)

    @property
    def cache_bytes(self) -> int:
        return (self.cache_megabytes or max(192, 24 * self.thread_count)) << 20

    @property
    def thread_count(self) -> int:
        return usable_cores() if self.threads is None else self.threads


@dataclass(frozen=True)
class TrainSettings:
    """How a model is trained."""

    arch: Arch = "cbm"
    embeddings: str = "minilm"
    epochs: int = 30
    """An upper limit: training stops once the validation score no longer improves."""
    batch_size: int | None = None
    """None takes 32, or 64 from 20,000 texts on."""
    learning_rate: float = 1e-3
    seed: int = 0
    network: NetworkConfig = NetworkConfig()
    task: TaskChoice = "auto"
    """`auto` is multi-label where labels are lists, and otherwise classification."""
    recipe: RecipeName = "default"
    class_weights: ClassWeights = "none"
    init: str | None = None
    """A model file to go on from. It then decides `network` and `embeddings`."""

    def __post_init__(self) -> None:
        _check_choice("arch", self.arch, get_args(Arch))
        if not isinstance(self.embeddings, str):
            raise InputError(
                f'embeddings must be a name or a path, such as "none", not {self.embeddings!r}.'
            )
        if self.init and self.embeddings != TrainSettings.embeddings:
            raise InputError("--init brings its own embeddings. Leave out --embeddings.")
        _check_choice("task", self.task, get_args(TaskChoice))
        _check_choice("recipe", self.recipe, get_args(RecipeName))
        _check_choice("class_weights", self.class_weights, get_args(ClassWeights))
        if self.task == "regression" and self.class_weights != "none":
            raise InputError("Regression has no classes to weight. Leave out --class-weights.")
        _check_range("epochs", self.epochs, 1)
        _check_range("batch_size", self.texts_per_step(0), 1)
        _check_range("learning_rate", self.learning_rate, 1e-9, 10)
        _check_range("seed", self.seed, 0, 2**63 - 1)

    def texts_per_step(self, texts: int) -> int:
        if self.batch_size is not None:
            return self.batch_size
        return 64 if texts >= 20_000 else 32
