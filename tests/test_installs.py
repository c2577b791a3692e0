"""Tests installs that lack a library, and systems that lack Linux's calls. See also wheels.py."""

import mmap
import os
import sys
from importlib import import_module
from pathlib import Path

import pytest
from files import load

from fastcbm import cores, review
from fastcbm.errors import FastcbmError, missing_library
from fastcbm.example import EXAMPLE_PATH

LIGHT = """Name: fastcbm
Version: 1.2+light
Requires-Dist: Jinja2>=3; extra == "report"
Requires-Dist: Jinja2>=3; extra == "full"
Requires-Dist: scikit-learn>=1; extra == "full"
"""
LINUX_ONLY = {
    os: "sched_getaffinity sched_setaffinity getxattr setxattr listxattr removexattr fdatasync "
    "posix_fadvise posix_fallocate copy_file_range splice memfd_create eventfd pipe2 "
    "O_DIRECT O_NOATIME",
    mmap: "MAP_POPULATE MADV_HUGEPAGE",
}


def advice(module, *extra):
    return str(missing_library(ModuleNotFoundError(name=module), "It", *extra))


def test_a_light_install_names_the_smallest_extra(tmp_path, monkeypatch):
    (tmp_path / "fastcbm-1.2+light.dist-info").mkdir()
    (tmp_path / "fastcbm-1.2+light.dist-info" / "METADATA").write_text(LIGHT)
    monkeypatch.syspath_prepend(tmp_path)
    assert advice("jinja2").endswith('pip install "fastcbm[report]==1.2+light"')
    assert advice("sklearn").endswith('pip install "fastcbm[full]==1.2+light"')
    assert advice("onnx", "onnx").endswith('pip install "fastcbm[onnx]==1.2+light"')


def test_a_command_says_which_library_is_missing(command, monkeypatch):
    monkeypatch.delitem(sys.modules, "fastcbm.benchmarks.cases", raising=False)
    monkeypatch.setitem(sys.modules, "torch", None)
    said = command("bench", status=1).err
    assert said.endswith("needs torch. In fastcbm's folder, run: pip install .\n")


@pytest.mark.parametrize("module", ["fastcbm.nope", "_lzma", None])
def test_what_pip_cannot_mend_keeps_its_error(module):
    error = ModuleNotFoundError(name=module)
    assert missing_library(error, "It") is error


def test_a_model_is_trained_and_used_without_linux_s_calls(command, monkeypatch, tmp_path):
    for module, names in LINUX_ONLY.items():
        for name in names.split():
            monkeypatch.delattr(module, name, raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(cores, "cpu_quota", lambda quota=cores.cpu_quota: quota(tmp_path))
    command("train --arch ngram")
    command(f"classify {EXAMPLE_PATH} -o out.jsonl --resume")
    written = Path("out.jsonl").stat().st_mtime_ns
    command(f"classify {EXAMPLE_PATH} -o out.jsonl --resume")
    assert (len(load("out.jsonl")), Path("out.jsonl").stat().st_mtime_ns) == (270, written)


@pytest.mark.parametrize(
    ("library", "package"),
    [("pyarrow", "fastcbm.records.formats.parquet"), ("matplotlib", "fastcbm.evaluation.report")],
)
def test_python_callers_are_told_which_library_is_missing(monkeypatch, library, package):
    monkeypatch.delitem(sys.modules, package, raising=False)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(FastcbmError, match=f"needs {library}"):
        import_module(package)


def test_review_says_that_it_needs_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(FastcbmError, match="review needs torch"):
        review(["a"])
