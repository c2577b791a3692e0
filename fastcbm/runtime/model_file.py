"""model.fcbm: one safetensors file. docs/model-format.md describes it."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import get_args

import numpy as np

from fastcbm.architecture import Weights
from fastcbm.branches import branches_of
from fastcbm.branches.epoch import Epoch
from fastcbm.config import Arch, Cleaning
from fastcbm.errors import InputError
from fastcbm.presets import default_head
from fastcbm.runtime.blend import Blend, Trust
from fastcbm.runtime.cascade import Cascade, Intervals, Middle
from fastcbm.runtime.model import Model, TrainingRecord
from fastcbm.runtime.model_checks import check_model
from fastcbm.tensor_file import (
    Header,
    check_tensor,
    checksum,
    compressed_bytes,
    read_tensors,
    refusing_malformed,
    require,
    write_tensors,
)
from fastcbm.text.sketch import TextSketch
from fastcbm.text.tokenizer import TokenRules

FORMAT_VERSION = 3
_REMEDY = "Copy or train it again."
_MIDDLE_TENSORS = "weight", "bias"


def save_model(model: Model, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Write the `model` to `path`. Only `overwrite` lets it replace a file."""
    write_tensors(Path(path), FORMAT_VERSION, *_contents(model), overwrite, compress=True)


def model_bytes(model: Model) -> int:
    """Return the size of the `model`'s file."""
    return compressed_bytes(*_contents(model))


def model_checksum(model: Model) -> str:
    """Hash all that the file of this `model` would hold."""
    return checksum(*_contents(model))


def _contents(model: Model) -> tuple[Header, Weights]:
    header = {
        "kind": "model",
        "arch": model.arch,
        "head": model.head,
        "token_rules": asdict(model.rules),
        "labels": model.labels,
        "task": model.task,
        "priors": model.priors,
        "offset": model.offset,
        "sketch_bits": [len(bits) for bits in model.trained_on.filters],
        "thresholds": model.thresholds,
        "training": asdict(model.training),
        "changed_labels": model.changed_labels,
        "blend": asdict(model.blend),
        "cascade": (cascade := model.cascade and asdict(model.cascade)),
    }
    bits = np.concatenate([np.zeros(0, bool), *model.trained_on.filters])
    tensors = {"sketch": np.packbits(bits)}
    if cascade and cascade["middle"]:
        tensors |= {f"middle_{name}": cascade["middle"].pop(name) for name in _MIDDLE_TENSORS}
    for branch in model.branches.values():
        entries, arrays = branch.stored()
        header |= entries
        tensors |= arrays
    return header, tensors


def load_model(path: str | os.PathLike[str]) -> Model:
    """Read the model at `path`, and raise InputError if the file is not a sound one."""
    if not Path(path).exists():
        raise InputError(
            f"There is no model at {path}. `fastcbm train` makes one, and `model` names one."
        )
    header, tensors = read_tensors(Path(path), FORMAT_VERSION, "model", _REMEDY)
    with refusing_malformed(Path(path), "model", _REMEDY):
        check_model(model := _model(header, tensors))
    return model


def _sketch(header: Header, tensors: Weights) -> TextSketch:
    if header["format_version"] < 3:  # These have the upper half of each text's digest.
        return TextSketch().with_texts(tensors.pop("trained_on").astype(np.uint64) << np.uint64(32))
    sizes, packed = header["sketch_bits"], tensors.pop("sketch")
    require(min(sizes, default=1) >= 1, "bad sketch_bits")
    check_tensor("sketch", packed, "uint8", (-(-sum(sizes) // 8),))
    return TextSketch(np.split(np.unpackbits(packed).view(bool), np.cumsum(sizes, dtype=int))[:-1])


def _blend(entry: Header) -> Blend:
    trust = entry.pop("trust", None)
    return Blend(**entry, trust=Trust(**trust) if trust else None)


def _cascade(entry: Header, tensors: Weights) -> Cascade:
    if middle := entry.get("middle"):
        layer = {name: tensors.pop(f"middle_{name}") for name in _MIDDLE_TENSORS}
        parts = {"blend": _blend(middle["blend"]), "intervals": Intervals(**middle["intervals"])}
        entry["middle"] = Middle(**middle | layer | parts)
    if intervals := entry.get("intervals"):
        entry["intervals"] = Intervals(**intervals)
    entry["blend"] = _blend(entry["blend"])
    return Cascade(**entry)


def _model(header: Header, tensors: Weights) -> Model:
    arch, training, cascade = header["arch"], header["training"], header["cascade"]
    require(arch in get_args(Arch), "unknown arch")
    cleaning = header["token_rules"].pop("cleaning", {})  # Format 1 has neither this nor a head.
    cleaning = Cleaning(**cleaning | {"stop_words": tuple(cleaning.get("stop_words", ()))})
    rules, outputs = TokenRules(**header["token_rules"], cleaning=cleaning), len(header["priors"])
    epochs = tuple(Epoch(**epoch) for epoch in training["epochs"])
    kinds = branches_of(arch)
    model = Model(
        arch=arch,
        head=header.get("head", default_head(arch)),
        task=header["task"],
        labels=header["labels"],
        priors=header["priors"],
        rules=rules.for_words,
        branches={kind.name: kind.restored(header, tensors, rules, outputs) for kind in kinds},
        blend=_blend(header["blend"]),
        training=TrainingRecord(**training | {"epochs": epochs}),
        trained_on=_sketch(header, tensors),
        cascade=cascade and _cascade(cascade, tensors),
        thresholds=header["thresholds"],
        changed_labels=header["changed_labels"],
        offset=header.get("offset", 0),
    )
    if header["format_version"] < 3:  # These have a vocabulary even where no branch reads it.
        tensors.pop("vocabulary", None)
    require(not tensors, f"{min(tensors, default='')} does not belong in it")
    return model
