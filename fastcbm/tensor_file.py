"""A safetensors file with a versioned header and a checksum: a model, or a checkpoint."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import xxhash
from numpy.typing import NDArray

from fastcbm.architecture import Weights
from fastcbm.errors import InputError
from fastcbm.records.files import atomic_path, check_readable, check_writable
from fastcbm.records.streams import zstd

# One entry, because safetensors writes several in an order that changes from run to run.
_ENTRY = "fastcbm"

# The bits of infinity in each kind of float. The n-gram weights are bf16, kept as uint16.
_INFINITY = {"float32": 0x7F800000, "float16": 0x7C00, "uint16": 0x7F80}
_MALFORMED = TypeError, ValueError, AttributeError, LookupError
_USES = {
    "encoder": "It has no labels yet: train a model with it as `encoder`.",
    "model": "To go on from a model, give it as `init`.",
}

# A tensor is compressed if it is large enough, and if that saves more time than it costs to undo.
_LEAST_COMPRESSED_BYTES, _MOST_COMPRESSED_SHARE, _LEVEL = 4096, 0.8, 3
_MOST_PLANES, _MOST_TENSOR_BYTES = 16, 1 << 33

Header = dict[str, Any]


def write_tensors(
    path: Path,
    version: int,
    header: Header,
    tensors: Weights,
    overwrite: bool,
    compress: bool = False,
) -> None:
    """Write a `header` and `tensors` to `path`, with a checksum and the format's `version`."""
    check_writable(path, overwrite, streams=False)
    with atomic_path(path, overwrite) as partial:
        try:
            stored, metadata = _as_stored(version, header, tensors, compress)
            safetensors.numpy.save_file(stored, partial, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from None


def compressed_bytes(header: Header, tensors: Weights) -> int:
    """Return the size of the file that `write_tensors` makes of these with `compress`."""
    return len(safetensors.numpy.save(*_as_stored(0, header, tensors, True)))


def _as_stored(
    version: int, header: Header, tensors: Weights, compress: bool
) -> tuple[Weights, dict[str, str]]:
    header = {"format_version": version, **header}
    header["checksum"], stored = checksum(header, tensors), dict(tensors)
    for name, tensor in tensors.items():
        if compress and tensor.nbytes >= _LEAST_COMPRESSED_BYTES:
            planes = tensor.reshape(-1).view(np.uint8).reshape(-1, _planes(tensor)).T
            frames = b"".join(zstd().compress(plane.tobytes(), _LEVEL) for plane in planes)
            if len(frames) <= _MOST_COMPRESSED_SHARE * tensor.nbytes:
                header.setdefault("compressed", {})[name] = [tensor.dtype.name, tensor.shape]
                stored[name] = np.frombuffer(frames, np.uint8)
    return stored, {_ENTRY: json.dumps(header)}


def _planes(tensor: NDArray[Any]) -> int:
    """Count the bytes of a number, or of a short row. Those in the same place are much alike."""
    row = tensor.itemsize * math.prod(tensor.shape[1:])
    return row if 0 < row <= _MOST_PLANES else tensor.itemsize


def _decompressed(frames: NDArray[Any], dtype: str, shape: list[int]) -> NDArray[Any]:
    require(np.dtype(dtype).kind in "iuf" and math.prod(shape) < _MOST_TENSOR_BYTES, "bad tensor")
    tensor, rest = np.empty(shape, dtype), frames.data
    for plane in tensor.reshape(-1).view(np.uint8).reshape(-1, _planes(tensor)).T:
        reader = zstd().ZstdDecompressor()
        plane[:] = np.frombuffer(reader.decompress(rest, len(plane) + 1), np.uint8)
        rest = reader.unused_data
    return tensor


def read_tensors(path: Path, latest: int, kind: str, remedy: str) -> tuple[Header, Weights]:
    """Return the header and the tensors at `path`, which is a file of this `kind`.

    A format after the `latest` is refused. `remedy` tells the user what to do about damage.
    """
    check_readable(path)
    if not path.is_file():
        raise InputError(f"The {kind} must be a file, and {path} is a pipe or a device.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})[_ENTRY])
            version = header["format_version"]
            newer = header.get("kind") == kind and version > latest
            tensors = {} if newer else {name: file.get_tensor(name) for name in list(file.keys())}
        for name, layout in {} if newer else header.pop("compressed", {}).items():
            tensors[name] = _decompressed(tensors[name], *layout)
    except (safetensors.SafetensorError, zstd().ZstdError, *_MALFORMED):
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
    if (found := header.get("kind")) != kind:
        use = _USES.get(str(found), "")
        raise InputError(f"{path} is a fastcbm {found}, and no {kind}. {use}".strip())
    return header, tensors


def checksum(header: Header, tensors: Weights) -> str:
    """Hash a `header` and its `tensors`, whatever their order."""
    digest = xxhash.xxh3_128(json.dumps(header, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {tensor.shape}".encode())
        digest.update(tensor.data)
    return digest.hexdigest()


def check_tensor(name: str, tensor: NDArray[Any], dtype: str, shape: tuple[int, ...]) -> None:
    """Raise a ValueError unless the tensor has this type and shape, and is finite."""
    require(
        (tensor.dtype.name, tensor.shape) == (dtype, shape),
        f"{name} is {tensor.dtype} {list(tensor.shape)}, and should be {dtype} {list(shape)}",
    )
    if infinity := _INFINITY.get(dtype):
        # The largest bit pattern of each sign is found much faster than np.isfinite reads float16.
        positive = int(tensor.view(f"i{tensor.itemsize}").max(initial=0))
        negative = int(tensor.view(f"u{tensor.itemsize}").max(initial=0))
        largest = max(positive, negative - (1 << 8 * tensor.itemsize - 1))
        require(largest < infinity, f"{name} has numbers that are not finite")


def require(holds: bool, flaw: str) -> None:
    """Raise a ValueError that names the `flaw` of a stored file, unless the condition `holds`."""
    if not holds:
        raise ValueError(flaw)


@contextmanager
def refusing_malformed(path: Path, kind: str, remedy: str) -> Iterator[None]:
    """Turn what goes wrong in taking a file's contents apart into an InputError that names it."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"{path} lacks a part of the {kind} ({error}). {remedy}") from None
    except _MALFORMED as error:
        flaw = str(error).partition("\n")[0].rstrip(".:")
        raise InputError(f"{path} is a malformed {kind}: {flaw}. {remedy}") from None
