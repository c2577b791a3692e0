"""model.fcbm: one safetensors file. docs/model-format.md describes it."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import xxhash
from numpy.typing import NDArray

from fastcbm.config import NetworkConfig
from fastcbm.errors import InputError
from fastcbm.records.files import check_readable, open_output
from fastcbm.runtime.model import Epoch, Model, TrainingRecord
from fastcbm.text.tokenizer import Tokenizer, TokenRules

FORMAT_VERSION = 1
# One entry, because safetensors writes several in an order that changes from run to run.
_ENTRY = "fastcbm"


def save_model(model: Model, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    header = {
        "format_version": FORMAT_VERSION,
        "arch": model.arch,
        "config": asdict(model.config),
        "token_rules": asdict(model.tokenizer.rules),
        "labels": model.labels,
        "label_counts": model.label_counts,
        "training": asdict(model.training),
        "changed_labels": model.changed_labels,
    }
    vocabulary = np.frombuffer("\n".join(model.tokenizer.tokens).encode(), np.uint8)
    tensors = {**model.weights, "vocabulary": vocabulary}
    header["checksum"] = _checksum(header, tensors)
    with open_output(Path(path), overwrite, compress=False) as file:
        file.write(safetensors.numpy.save(tensors, {_ENTRY: json.dumps(header)}))


def load_model(path: str | os.PathLike[str]) -> Model:
    header, tensors = _read_checked(Path(path))
    config, training = header["config"], header["training"]
    tokens = tensors.pop("vocabulary").tobytes().decode().split("\n")
    epochs = tuple(Epoch(**epoch) for epoch in training["epochs"])
    return Model(
        arch=header["arch"],
        config=NetworkConfig(**config | {"conv_windows": tuple(config["conv_windows"])}),
        tokenizer=Tokenizer(tokens, TokenRules(**header["token_rules"])),
        labels=header["labels"],
        label_counts=header["label_counts"],
        weights=tensors,
        training=TrainingRecord(**training | {"epochs": epochs}),
        changed_labels=header["changed_labels"],
    )


def _read_checked(path: Path) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    if not path.exists():
        raise InputError(
            f"There is no model at {path}. Make one with `fastcbm train`, or name one with -m."
        )
    check_readable(path)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})[_ENTRY])
            version = header["format_version"]
            newer = version > FORMAT_VERSION
            tensors = {} if newer else {name: file.get_tensor(name) for name in list(file.keys())}
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
        raise InputError(
            f"{path} is cut short, damaged or not a fastcbm model. Copy or train it again."
        ) from None
    if newer:
        raise InputError(
            f"{path} has the newer format {version}, and this fastcbm reads up to {FORMAT_VERSION}. Upgrade fastcbm."
        )
    if header.pop("checksum", None) != _checksum(header, tensors):
        raise InputError(
            f"{path} was altered or damaged: its checksum is wrong. Copy or train it again."
        )
    return header, tensors


def _checksum(header: dict[str, Any], tensors: dict[str, NDArray[Any]]) -> str:
    digest = xxhash.xxh3_128(json.dumps(header, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {tensor.shape}".encode())
        digest.update(tensor.data)
    return digest.hexdigest()
