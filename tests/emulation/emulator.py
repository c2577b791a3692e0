"""Builds the CUDA sources against the shim, and runs the ops' CUDA path on CPU tensors."""

import ctypes
import importlib.util
import mmap
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pybind11
import torch

from fastcbm.ops import library
from fastcbm.ops.cuda import launch, self_check_results

HERE = Path(__file__).parent
CSRC = HERE.parents[1] / "csrc"
SOURCES = [CSRC / "bindings/cuda.cpp", HERE / "shim.cpp", *sorted(CSRC.glob("cuda/*.cu"))]
FLAGS = [
    *(
        "-std=c++20",
        "-fPIC",
        "-fvisibility=hidden",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-DFASTCBM_EMULATED",
    ),
    # The kernels read pairs through casts; fibers jump between stacks, which fortify forbids.
    *("-fno-strict-aliasing", "-U_FORTIFY_SOURCE", "-fcf-protection=none"),
    *("-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"),
    *("-isystem", pybind11.get_include(), "-isystem", sysconfig.get_path("include")),
]
OPS = [op + way for op in self_check_results.OPS for way in ("", "_backward")]
# A block's shared memory, the multiprocessors, and whether there are clusters. The older cards have
# so few multiprocessors here that a team of the LSTM's blocks takes several turns.
CARDS = {"H100": (227 << 10, 132, True), "A100": (163 << 10, 16, False), "L4": (99 << 10, 8, False)}


def compile_object(source, folder, root=CSRC):
    target = folder / f"{source.stem}.o"
    level = "-O0" if source.stem == "cuda" else "-O2"
    subprocess.run(
        ["c++", *FLAGS, level, "-I", root, "-I", HERE, "-xc++", "-c", source, "-o", target],
        check=True,
    )
    return target


def compile_all(folder):
    with ThreadPoolExecutor(2) as pool:
        return dict(
            zip(
                SOURCES,
                pool.map(lambda source: compile_object(source, folder), SOURCES),
                strict=True,
            )
        )


def link(objects, folder):
    path = folder / "emulated.so"
    subprocess.run(["c++", "-shared", *objects, "-o", path], check=True)
    spec = importlib.util.spec_from_file_location(f"{folder.name}.emulated", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def guarded(tensor):
    """Copy a tensor so that NaN precedes it, and a forbidden page follows within 16 bytes."""
    size = -(-tensor.nbytes // 16) * 16
    usable = (size // mmap.PAGESIZE + 2) * mmap.PAGESIZE
    memory = torch.frombuffer(mmap.mmap(-1, usable + mmap.PAGESIZE), dtype=torch.uint8)
    memory[:usable] = 0xFF
    assert (
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.data_ptr() + usable), mmap.PAGESIZE, 0)
        == 0
    )
    copy = memory[usable - size :][: tensor.nbytes].view(tensor.dtype).view(tensor.shape)
    return copy.copy_(tensor), memory[: usable - size]


@contextmanager
def emulating(module, card="H100"):
    """Inside, the ops run their CUDA kernels on CPU tensors, and `empty` tensors hold NaN."""

    def run(name, dtype, *arguments):
        copies = {
            id(value): guarded(value) for value in arguments if isinstance(value, torch.Tensor)
        }
        views = [launch.describe(copies.get(id(value), [value])[0]) for value in arguments]
        getattr(module, name)((0, 0, dtype == torch.bfloat16), *views)
        for value in arguments:
            if isinstance(value, torch.Tensor):
                copy, before = copies[id(value)]
                assert (before == 0xFF).all(), "a write before the start of a tensor"
                if value.is_contiguous():  # As on a GPU, a write to any other is lost.
                    value.data.copy_(copy)

    module.set_card(*CARDS[card])
    overrides = torch.library.Library("fastcbm", "IMPL")
    for name in OPS:
        overrides.impl(name, library.cuda_kernel(name), "CPU", allow_override=True)
    torch.use_deterministic_algorithms(True)
    try:
        with (
            mock.patch.multiple(launch, launch=run, native=lambda: module),
            mock.patch.object(library, "GPU_TYPE", "cpu"),
            mock.patch.multiple(
                self_check_results, may_run=lambda op, device, fits: fits, passes=lambda *_: True
            ),
        ):
            yield
    finally:
        torch.use_deterministic_algorithms(False)
        overrides._destroy()
