"""Every setting, with its type, default, help and bounds."""

from fastcbm.config.answers import AnswerSettings, Shard
from fastcbm.config.augmentation import AugmentMethod, AugmentSettings
from fastcbm.config.network import SIZES, WIDTH_STEP, NetworkConfig, Size
from fastcbm.config.reading import Format, OutputFormat, ReadSettings, Unnamed
from fastcbm.config.running import (
    PRECISIONS,
    DeviceChoice,
    Precision,
    PrecisionChoice,
    RunSettings,
    cache_folder,
)
from fastcbm.config.training import (
    DEFAULT_ARCH,
    NO_CLEANING,
    TEACHING_PANEL,
    Arch,
    ClassWeights,
    Cleaning,
    Head,
    PretrainSettings,
    RecipeName,
    Task,
    TaskChoice,
    TrainSettings,
)

__all__ = [
    "DEFAULT_ARCH",
    "NO_CLEANING",
    "PRECISIONS",
    "SIZES",
    "TEACHING_PANEL",
    "WIDTH_STEP",
    "AnswerSettings",
    "Arch",
    "AugmentMethod",
    "AugmentSettings",
    "ClassWeights",
    "Cleaning",
    "DeviceChoice",
    "Format",
    "Head",
    "NetworkConfig",
    "OutputFormat",
    "Precision",
    "PrecisionChoice",
    "PretrainSettings",
    "ReadSettings",
    "RecipeName",
    "RunSettings",
    "Shard",
    "Size",
    "Task",
    "TaskChoice",
    "TrainSettings",
    "Unnamed",
    "cache_folder",
]
