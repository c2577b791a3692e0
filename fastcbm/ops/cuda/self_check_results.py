"""Finds and remembers which CUDA kernels pass the self-check on a GPU. Only those are used."""

import json
import re
import subprocess
import sys
import threading
import warnings
from contextlib import suppress
from pathlib import Path

import torch
import xxhash

from fastcbm import _C, gpu
from fastcbm.config import cache_folder
from fastcbm.errors import InputError
from fastcbm.records.files import atomic_path

OPS = ("conv", "lstm", "mix_attention")
PASSED = "passed"
TIMEOUT_SECONDS = 300
_CRASHED = "its self-check crashed or hung"

_known: dict[tuple[int, str], dict[str, str]] = {}
_said: set[str] = set()
_lock = threading.Lock()


def may_run(op: str, device: int, fits: bool) -> bool:
    """Tell whether an `op` may use its kernels on the GPU of index `device`, and say once why not.

    `fits` is whether they are built for its shape.
    """
    if not fits and not lacking(device):
        _say_once(f"fastcbm runs {op} in plain PyTorch on the GPU: no kernel has its shape.")
        return False
    return _passed(op, results(device))


def passes(name: str, checker: str, device: int) -> bool:
    """Tell whether the check of this `name` passes, which the module `checker` runs on `device`."""
    return _passed(name, results(device, checker, (name,)))


def _passed(op: str, found: dict[str, str]) -> bool:
    for reason in set(found.values()) - {PASSED}:
        ops = ", ".join(name for name, result in found.items() if result == reason)
        _say_once(f"fastcbm runs {ops} in plain PyTorch on this GPU: {reason}.")
    return found.get(op) == PASSED


def _say_once(message: str) -> None:
    # Python's own memory of a warning is lost whenever any code changes the filters.
    with _lock:
        is_new = message not in _said
        _said.add(message)
    if is_new:
        warnings.warn(message, stacklevel=1)


def results(
    device: int, checker: str = "fastcbm.ops.self_check", ops: tuple[str, ...] = OPS
) -> dict[str, str]:
    """Return, for each of the `ops`, `PASSED` or why it runs in plain PyTorch on this `device`.

    `checker` is a module that takes the device and some ops as arguments, and prints their results.
    """
    with _lock:
        if (key := (device, checker)) not in _known:
            reason = lacking(device)
            _known[key] = dict.fromkeys(ops, reason) if reason else _find(device, checker, ops)
        return _known[key]


def lacking(device: int) -> str | None:
    """Return why no kernel can run on the GPU of index `device`, if that is so."""
    if not gpu.architectures():
        return "this build has no CUDA kernels, as nvcc was not found"
    if not gpu.has_bf16(device):
        return "the kernels need compute capability 8.0 or later, and fp16 stands in for bf16"
    return gpu.outdated_driver()


def _find(device: int, checker: str, ops: tuple[str, ...]) -> dict[str, str]:
    cache = cache_folder()
    path = cache / f"gpu-{_identity(device, checker)}.json"
    with suppress(OSError, ValueError, KeyError):
        remembered = json.loads(path.read_bytes())
        return {op: remembered[op] for op in ops}

    found = _self_check(device, checker, ops)
    # A crash may be the machine's, such as a full GPU, so only complete results are remembered.
    if not any(result.startswith(_CRASHED) for result in found.values()):
        with suppress(OSError, InputError):
            cache.mkdir(parents=True, exist_ok=True)
            with atomic_path(path, overwrite=True) as partial, partial.open("wb") as file:
                file.write(json.dumps(found).encode())
    return found


def _identity(device: int, checker: str) -> str:
    digest = xxhash.xxh3_64(f"{torch.cuda.get_device_name(device)} {torch.__version__}".encode())
    checked = Path(__file__).parents[3].joinpath(*checker.split(".")).parent
    for path in (Path(_C.__file__), *sorted(checked.rglob("*.py"))):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _self_check(device: int, checker: str, ops: tuple[str, ...]) -> dict[str, str]:
    """Check in other processes, since one bad address would end all of this one's CUDA work."""
    found: dict[str, str] = {}
    while remaining := [op for op in ops if op not in found]:
        command = [sys.executable, "-P", "-m", checker, str(device), *remaining]
        try:
            process = subprocess.run(command, capture_output=True, timeout=TIMEOUT_SECONDS)
            output, errors = process.stdout, process.stderr.decode(errors="replace")
        except subprocess.TimeoutExpired as error:
            output, errors = error.stdout or b"", ""
        lines = (line.partition(": ") for line in output.decode().splitlines())
        found |= {op: result for op, _, result in lines if op in remaining}
        for crashed in [op for op in remaining if op not in found][:1]:
            causes = re.findall(r"^[\w.]*Error: .*", errors, re.MULTILINE)
            found[crashed] = f"{_CRASHED} ({causes[-1]})" if causes else _CRASHED
    return found
