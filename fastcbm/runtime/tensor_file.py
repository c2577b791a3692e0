"""A safetensors file with a versioned header and a checksum: a model, or a checkpoint."""

import json
from pathlib import Path
from typing import Any

import safetensors.numpy
import xxhash

from fastcbm.architecture import Weights
from fastcbm.errors import InputError
from fastcbm.records.files import atomic_path, check_readable, check_writable

# One entry, because safetensors writes several in an order that changes from run to run.
_ENTRY = "fastcbm"

Header = dict[str, Any]


def write_tensors(
    path: Path, version: int, header: Header, tensors: Weights, overwrite: bool
) -> None:
    check_writable(path, overwrite, streams=False)
    header = {"format_version": version, **header}
    header["checksum"] = checksum(header, tensors)
    with atomic_path(path, overwrite) as partial:
        try:
            safetensors.numpy.save_file(tensors, partial, {_ENTRY: json.dumps(header)})
        except safetensors.SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from None


def read_tensors(path: Path, latest: int, kind: str, remedy: str) -> tuple[Header, Weights]:
    check_readable(path)
    if not path.is_file():
        raise InputError(f"A {kind} must be a file, and {path} is a pipe or a device.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})[_ENTRY])
            version = header["format_version"]
            newer = version > latest
            tensors = {} if newer else {name: file.get_tensor(name) for name in list(file.keys())}
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
        raise InputError(
            f"{path} is cut short, damaged or not a fastcbm {kind}. {remedy}"
        ) from None
    if newer:
        raise InputError(
            f"{path} has the newer format {version}, and this fastcbm reads up to {latest}. "
            "Upgrade fastcbm."
        )
    if header.pop("checksum", None) != checksum(header, tensors):
        raise InputError(f"{path} was altered or damaged: its checksum is wrong. {remedy}")
    if header.get("kind") != kind:
        raise InputError(f"{path} is a {header.get('kind')}, not a {kind}.")
    return header, tensors


def checksum(header: Header, tensors: Weights) -> str:
    digest = xxhash.xxh3_128(json.dumps(header, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {tensor.shape}".encode())
        digest.update(tensor.data)
    return digest.hexdigest()
