"""Installs the wheels, and uses them. `make test-wheel` builds them and runs this file."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import files
import pytest

from fastcbm import __version__
from fastcbm.example import EXAMPLE_PATH

ROOT = Path(__file__).parents[1]
WHEELS, BUILDER = ROOT / "build" / "wheels", ROOT / "build" / "wheel-tools" / "bin" / "python"
MODELS = sorted((ROOT / "tests" / "fixtures").glob("format-*.fcbm"))
OPENMP_FILES = """
import {first}, {second}
print(*{{line.split()[-1] for line in open("/proc/self/maps") if "libgomp" in line}})
"""


def call(*command, status=0):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def environment(folder, wheels, *options):
    """Install the one wheel in the folder `wheels` with the Python that built it."""
    call(BUILDER, "-m", "venv", folder)
    call(folder / "bin" / "pip", "install", *options, *wheels.glob("*.whl"))
    return folder


def openmp_files(folder, first, second):
    code = OPENMP_FILES.format(first=first, second=second)
    return list(map(Path, call(folder / "bin" / "python", "-c", code).stdout.split()))


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def light(tmp_path_factory):
    return environment(tmp_path_factory.mktemp("light"), WHEELS / "light")


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """Install the full wheel, which borrows its dependencies from the tests' environment."""
    if not any(WHEELS.glob(f"*-cp{sys.version_info.major}{sys.version_info.minor}-*")):
        pytest.skip("the wheel is for another Python than the one that has torch")
    import torch

    folder = environment(tmp_path_factory.mktemp("full"), WHEELS, "--no-deps")
    borrowed = Path(torch.__file__).parents[1]
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    (packages / "borrowed.pth").write_text(str(borrowed))
    (packages / "torch").symlink_to(borrowed / "torch")
    return folder


@pytest.mark.parametrize("folder", [WHEELS, WHEELS / "light"], ids=["full", "light"])
def test_a_wheel_passes_auditwheel(folder):
    (wheel,) = folder.glob("*.whl")
    report = " ".join(call(BUILDER, "-m", "auditwheel", "show", wheel).stdout.split())
    tag = wheel.stem.rpartition("-")[2].split(".")[0]
    assert tag.startswith("manylinux")
    assert f'is consistent with the following platform tag: "{tag}"' in report


def test_the_light_install_is_whole_and_small(light):
    call(light / "bin" / "pip", "check")
    assert int(call("du", "-sk", light).stdout.split()[0]) * 1024 < 250e6


def test_the_light_install_brings_its_openmp(light):
    (library,) = openmp_files(light, "numpy", "fastcbm._C")
    assert library.parent.name == "fastcbm.libs"


@pytest.mark.parametrize("model", MODELS, ids=lambda path: path.stem)
def test_the_light_install_gives_the_same_answers(light, command, model):
    line = f"classify {EXAMPLE_PATH} -m {model} --explain"
    assert call(light / "bin" / "fastcbm", *line.split()).stdout == command(line).out


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.jsonl.gz", "a.jsonl.zst"])
def test_the_light_install_writes_and_reads(light, name):
    fastcbm = light / "bin" / "fastcbm"
    call(fastcbm, "classify", EXAMPLE_PATH, "-m", MODELS[-1], "-o", name)
    assert "accuracy" in call(fastcbm, "evaluate", name, "-m", MODELS[-1], "--json").stdout


def test_the_light_install_classifies_in_python(light):
    code = f"import fastcbm; print(len(fastcbm.load('{MODELS[-1]}').predict(['a', 'b'])))"
    assert call(light / "bin" / "python", "-c", code).stdout == "2\n"


@pytest.mark.parametrize(
    ("line", "extra"),
    [
        ("train a.jsonl", "full"),
        ("review a.jsonl -o review.csv", "full"),
        ("pretrain a.jsonl", "full"),
        ("bench", "full"),
        ("export -m MODEL", "onnx"),
        ("evaluate a.jsonl -m MODEL --report a.html", "report"),
        ("classify a.jsonl -m MODEL -o b.parquet", "parquet"),
        ("classify a.parquet -m MODEL -o b.jsonl", "parquet"),
        ("classify a.jsonl -m MODEL -o b.jsonl --ray", "ray"),
    ],
)
def test_the_light_install_says_what_to_add(light, line, extra):
    inputs = {files.save(name, files.load(EXAMPLE_PATH)) for name in ("a.jsonl", "a.parquet")}
    words = [MODELS[-1] if word == "MODEL" else word for word in line.split()]
    said = call(light / "bin" / "fastcbm", *words, status=1).stderr
    assert said.endswith(f'pip install "fastcbm[{extra}]=={__version__}+light"\n')
    assert "Traceback" not in said
    assert set(Path().iterdir()) == set(map(Path, inputs))


@pytest.mark.parametrize("order", [("fastcbm._C", "torch"), ("torch", "fastcbm._C")])
def test_the_wheel_shares_the_openmp_of_torch(full, order):
    assert [path.parent.parent.name for path in openmp_files(full, *order)] == ["torch"]


def test_the_wheel_trains_a_model_for_the_light_install(full, light):
    rows = files.load(EXAMPLE_PATH)
    data = files.save("train.jsonl", rows[::4]), "--valid", files.save("valid.jsonl", rows[1::4])
    call(full / "bin" / "fastcbm", "train", *data, "--epochs", "1", "--threads", "2")
    Path("a.txt").write_text("You charged my card twice.\n")
    assert '"billing"' in call(light / "bin" / "fastcbm", "classify", "a.txt").stdout
