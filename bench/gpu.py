"""Everything that needs a GPU, in under ten minutes and with no network.

    python bench/gpu.py [--data DATA] [--out FOLDER] [--device cpu]

Builds the package from this checkout, records the hardware primitives for the shim, runs the parity
and repeat-run tests and compute-sanitizer, and times each op and the model beside PyTorch. A step
that fails does not stop the rest. `--device cpu` tries the script itself on a machine with no GPU.

It needs nvcc, CMake, torch, and the packages in NEEDS. For a machine that lacks some, put them in
build/site first: pip install --target build/site --python-version X.Y --only-binary :all: NEEDS
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

NEEDS = ["hypothesis", "numpy", "pybind11", "pytest", "rich", "safetensors", "typer", "xxhash"]
ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build" / "gpu"
PACKAGE = BUILD / "package"
TOTAL_SECONDS = 570
GPU_TESTS = ["tests/emulation", "tests/test_modules.py", "tests/test_gpu.py"]
# Every kernel once, forward and backward, with nothing else for the sanitizer to slow down.
SANITIZED = """
import sys, torch
from fastcbm.ops import parity
for case in (parity.conv_case, parity.lstm_case, parity.mix_attention_case):
    case([3, 0, 70, 33]).run(True, torch.bfloat16, torch.device(sys.argv[1]))
"""


class Steps:
    def __init__(self, out: Path) -> None:
        self._out, self._deadline = out, time.monotonic() + TOTAL_SECONDS
        self.results: dict[str, str] = {}
        paths = [PACKAGE, ROOT / "build" / "site", ROOT / "bench", os.environ.get("PYTHONPATH")]

        self._environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, filter(None, paths)))
        }

    def run(self, name: str, seconds: float, *command: object, **environment: str) -> str:
        """Returns what the command printed, which is also kept in a log."""
        log, start = self._out / f"{name.replace(' ', '-')}.log", time.monotonic()
        with log.open("w") as file:
            try:
                status = subprocess.run(
                    list(map(str, command)),
                    cwd=ROOT,
                    env=self._environment | environment,
                    stdout=file,
                    stderr=file,
                    timeout=min(seconds, self._deadline - start),
                ).returncode
                outcome = "passed" if status == 0 else f"FAILED: see {log}"
            except (subprocess.TimeoutExpired, FileNotFoundError) as error:
                outcome = f"FAILED: {type(error).__name__}"
        self.results[name] = f"{outcome} | {time.monotonic() - start:.0f}"
        return log.read_text()


def build(steps: Steps, python: list[str], cuda: bool) -> None:
    """With CMake alone, since pip would want the network."""
    shutil.rmtree(PACKAGE, ignore_errors=True)
    shutil.copytree(ROOT / "fastcbm", PACKAGE / "fastcbm")
    shutil.copytree(ROOT / "cli", PACKAGE / "fastcbm" / "cli")
    steps.run("imports", 60, *python, "-c", f"import torch, {', '.join(NEEDS)}")
    pybind11 = steps.run("find pybind11", 20, *python, "-m", "pybind11", "--cmakedir").strip()
    options = {
        "CMAKE_BUILD_TYPE": "Release",
        "FASTCBM_CUDA": "ON" if cuda else "AUTO",
        "Python_EXECUTABLE": sys.executable,
        "pybind11_DIR": pybind11,
    }
    steps.run(
        "configure",
        60,
        "cmake",
        "-B",
        BUILD,
        *(f"-D{name}={value}" for name, value in options.items()),
    )
    steps.run("compile", 200, "cmake", "--build", BUILD, "--parallel", os.cpu_count())
    steps.run("install", 20, "cmake", "--install", BUILD, "--prefix", PACKAGE)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", type=lambda path: Path(path).resolve(), help="see gpu_timing.py")
    parser.add_argument(
        "--out", type=Path, default=BUILD / "logs", help="for the logs and the recording"
    )
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    steps, cuda = Steps(options.out), options.device == "cuda"
    python = [
        sys.executable,
        "-P",
    ]  # Or the checkout's fastcbm/, which is not built, would be found.

    build(steps, python, cuda)
    if cuda:
        steps.run(
            "record primitives", 30, *python, "tests/emulation/probing.py", options.out.resolve()
        )
    steps.run("tests", 150, *python, "-m", "pytest", "-q", "-m", "gpu", *GPU_TESTS)
    for tool in ("memcheck", "racecheck", "synccheck"):
        sanitizer = [
            "compute-sanitizer",
            "--tool",
            tool,
            "--error-exitcode",
            1,
            "--kernel-name",
            "kns=fastcbm",
        ]
        # Without torch's cache each tensor is an allocation, whose edges memcheck knows.
        steps.run(
            tool,
            40,
            *(sanitizer if cuda else []),
            *python,
            "-c",
            SANITIZED,
            options.device,
            PYTORCH_NO_CUDA_MEMORY_CACHING="1",
        )
    data = ["--data", options.data] if options.data else []
    print(
        steps.run(
            "timing",
            TOTAL_SECONDS,
            *python,
            "bench/gpu_timing.py",
            "--device",
            options.device,
            *data,
        )
    )

    print("| Step | Result | Seconds |\n|---|---|---|")
    for name, result in steps.results.items():
        print(f"| {name} | {result} |")
    sys.exit(any("FAILED" in result for result in steps.results.values()))


if __name__ == "__main__":
    main()
