"""Runs everything that needs a GPU, in under eight minutes and with no network.

    python bench/gpu.py [--data DATA] [--out FOLDER] [--only PART...] [--installed] [--device cpu]

It builds the package from this checkout, and then runs these parts, the most important first:

    speed      the model and each op beside PyTorch's fastest forms
    commands   `train` on ag_news, `evaluate`, and `classify` on a large file
    checks     the tests marked `gpu`, compute-sanitizer, and the recording for the emulator

Each result goes to FOLDER/results.md as it comes, and a step that fails does not stop the rest.
DATA holds ag_news/ and imdb/, each with train.jsonl.gz and test.jsonl.gz. `--device cpu` tries the
script itself at tiny sizes.

It needs nvcc, CMake and the packages in NEEDS. For a machine that lacks some, put them in
build/site first: pip install --target build/site --python-version X.Y --only-binary :all: NAME...
"""

import argparse
import gzip
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

NEEDS = [
    *("msgspec", "numpy", "rich", "safetensors", "scikit-learn", "scipy", "threadpoolctl"),
    *("tokenizers", "torch", "transformers", "typer", "xxhash"),
    *("hypothesis", "pybind11", "pysimdjson", "pytest", "pytest-xdist"),
    *(["backports.zstd"] if sys.version_info < (3, 14) else []),
]
ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build" / "gpu"
PACKAGE = BUILD / "package"
PYTHON = [sys.executable, "-P"]  # Or the checkout's fastcbm/, which is not built, would be found.
FASTCBM = [*PYTHON, "-m", "fastcbm"]
TOTAL_SECONDS = 470
WORKLOADS = ["ag_news", "imdb", "512-tokens"]
CORPUS_COPIES = 60
GPU_TESTS = ["emulation", "test_gpu_commands.py", "test_gpu.py", "test_modules.py"]
SANITIZED = "bench/gpu_sanitized.py"


class Step:
    """This is a process, whose output goes to a log."""

    def __init__(self, name: str, log: Path, command: list[object], environment: dict) -> None:
        self.name, self.log, self.start = name, log, time.monotonic()
        with log.open("w") as file:
            self.process = subprocess.Popen(
                ["env", *map(str, command)],  # A missing program is then a failure like any other.
                cwd=ROOT,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )

    @property
    def lines(self) -> list[str]:
        return self.log.read_text(errors="replace").splitlines()


class Steps:
    """This starts steps, holds them to one deadline, and keeps their results."""

    def __init__(self, out: Path, paths: list[Path]) -> None:
        self.out, self._deadline = out, time.monotonic() + TOTAL_SECONDS
        self.has_failed = False
        paths = [*paths, ROOT / "build" / "site", ROOT / "bench", os.environ.get("PYTHONPATH")]
        self._environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, filter(None, paths)))
        }
        (out / "results.md").write_text("")

    def say(self, *lines: str) -> None:
        print(*lines, sep="\n", flush=True)
        with (self.out / "results.md").open("a") as results:
            print(*lines, sep="\n", file=results)

    def start(self, name: str, *command: object, **environment: str) -> Step:
        log = self.out / "logs" / f"{name.replace(' ', '-')}.log"
        return Step(name, log, list(command), self._environment | environment)

    def finish(self, step: Step, seconds: float) -> list[str]:
        """Wait for a step, say how it went, and return what it printed."""
        try:
            step.process.communicate(b"\n", min(seconds, self._deadline - time.monotonic()))
            outcome = "FAILED" if step.process.returncode else "passed"
        except subprocess.TimeoutExpired:
            os.killpg(step.process.pid, signal.SIGKILL)  # Its children would keep the GPU busy.
            outcome = "FAILED, out of time,"
        self.has_failed |= outcome != "passed"
        self.say(f"- {step.name}: {outcome} after {time.monotonic() - step.start:.1f} s")
        return step.lines

    def run(self, name: str, seconds: float, *command: object, **environment: str) -> list[str]:
        return self.finish(self.start(name, *command, **environment), seconds)


def build(steps: Steps, cuda: bool) -> None:
    """Build the package with CMake alone, since pip would want the network."""
    shutil.rmtree(PACKAGE, ignore_errors=True)
    shutil.copytree(
        ROOT / "fastcbm", PACKAGE / "fastcbm", ignore=shutil.ignore_patterns("cli", "*.so")
    )
    shutil.copytree(ROOT / "cli", PACKAGE / "fastcbm" / "cli")
    options = {
        "CMAKE_BUILD_TYPE": "Release",
        "FASTCBM_CUDA": "ON" if cuda else "OFF",
        "Python_EXECUTABLE": sys.executable,
        "pybind11_DIR": "".join(steps.run("pybind11", 20, *PYTHON, "-m", "pybind11", "--cmakedir")),
    }
    definitions = (f"-D{name}={value}" for name, value in options.items())
    steps.run("configure", 60, "cmake", "-B", BUILD, *definitions)
    steps.run("compile", 200, "cmake", "--build", BUILD, "--parallel", os.cpu_count())
    steps.run("install", 20, "cmake", "--install", BUILD, "--prefix", PACKAGE)


def speed(steps: Steps, data: Path | None, device: str) -> None:
    """Let each case compile in a process of its own, all at once, and then time them in turn."""
    script = *PYTHON, "bench/gpu_timing.py", "--wait", "--device", device
    cases = [
        steps.start(
            f"{work} on {workload}",
            *(*script, workload, work, *(["--data", data] if data else [])),
            TORCHINDUCTOR_COMPILE_THREADS="1",
        )
        for workload in WORKLOADS[: None if device == "cuda" else 1]
        for work in ("inference", "training")
    ]
    for case in cases:
        while "ready" not in case.lines and time.monotonic() - case.start < 150:
            with suppress(subprocess.TimeoutExpired):
                case.process.wait(0.2)
                break
    for case in cases:
        rows = [line for line in steps.finish(case, 30) if line.startswith("| ")]
        heading = "| Batch | Work | Op | PyTorch's form | Its µs | fastcbm's µs | Ratio |"
        steps.say("", heading, "|---" * 7 + "|", *rows, "")


def commands(steps: Steps, data: Path | None, device: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        model, corpus = Path(folder, "model.fcbm"), Path(folder, "corpus.jsonl")
        train = test = ROOT / "fastcbm" / "example" / "support.jsonl"
        if data:
            train, test = (data / "ag_news" / f"{split}.jsonl.gz" for split in ("train", "test"))
        small = ["--size", "small", "--epochs", 1] if device == "cpu" else []
        said = steps.run(
            "train", 150, *FASTCBM, "train", train, "-o", model, "--device", device, *small
        )
        steps.say(*(f"  {line}" for line in said if line.startswith("Epoch")))
        given = "-m", model, "--device", device
        for line in steps.run("evaluate", 30, *FASTCBM, "evaluate", test, *given, "--json"):
            if line.startswith("{"):
                steps.say(f"  Accuracy {json.loads(line)['accuracy']:.2%}")
        lines = gzip.decompress(train.read_bytes()) if data else train.read_bytes()
        with corpus.open("wb") as file:
            file.writelines([lines] * (CORPUS_COPIES if device == "cuda" else 1))
        for flags in [], ["--fast"]:
            name, out = (
                " ".join(["classify", *flags]),
                ("-o", Path(folder, "out.jsonl"), "--overwrite"),
            )
            said = steps.run(name, 60, *FASTCBM, "classify", corpus, *given, *out, *flags)
            steps.say(*(f"  {line}" for line in said if line.startswith("Classified")))


def checks(steps: Steps, data: Path | None, device: str) -> None:
    """Run these side by side, since none of them is timed."""
    tests = "-v", "--tb=short", "-m", "gpu", *(f"tests/{path}" for path in GPU_TESTS)
    jobs = {"sanitized": [*PYTHON, SANITIZED, device], "tests": [*PYTHON, "-m", "pytest", *tests]}
    if device == "cuda":
        jobs["tests"] += ["-n", "auto", "--maxprocesses", 12, "--dist", "worksteal"]
        jobs["recording"] = [*PYTHON, "tests/emulation/probing.py", steps.out]
        sanitizer = "compute-sanitizer", "--error-exitcode", 1, "--kernel-name", "kns=fastcbm"
        # Without torch's cache each tensor is an allocation, whose edges memcheck knows.
        sanitized = jobs.pop("sanitized")
        for tool in ("memcheck", "racecheck", "synccheck"):
            jobs[tool] = [
                "PYTORCH_NO_CUDA_MEMORY_CACHING=1",
                *sanitizer,
                "--tool",
                tool,
                *sanitized,
            ]
    with ThreadPoolExecutor(len(jobs)) as pool:
        said = pool.map(lambda name: steps.run(name, 180, *jobs[name], OMP_NUM_THREADS="2"), jobs)
        steps.say(
            *(f"  {name}: {''.join(lines[-1:])}" for name, lines in zip(jobs, said, strict=True))
        )


def main() -> None:
    parts = {part.__name__: part for part in (speed, commands, checks)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", type=lambda path: Path(path).resolve())
    parser.add_argument("--out", type=lambda path: Path(path).resolve(), default=BUILD / "out")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--installed", action="store_true", help="build nothing")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    options = parser.parse_args()
    (options.out / "logs").mkdir(parents=True, exist_ok=True)
    steps = Steps(options.out, [] if options.installed else [PACKAGE])
    needs = f"import importlib.metadata as m, torch; [print(x, m.version(x)) for x in {NEEDS}]"
    found = steps.start("packages", *PYTHON, "-c", needs)  # It also reads torch in from the disk.
    if not options.installed:
        build(steps, options.device == "cuda")
    steps.finish(found, 60)
    steps.say(*(f"  {line}" for line in steps.run("self-check", 90, *FASTCBM, "info", "--json")))
    if options.device == "cuda":  # Otherwise every process would run it for itself.
        check = (
            "from fastcbm.branches.network.gpu_trainer import passes_self_check as p; assert p(0)"
        )
        steps.run("self-check of training", 60, *PYTHON, "-c", check)
    for name in options.only:
        parts[name](steps, options.data, options.device)
    sys.exit(steps.has_failed)


if __name__ == "__main__":
    main()
