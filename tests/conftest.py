import gc
import json
import os
import shlex
import signal
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import hypothesis
import pytest
import torch

import fastcbm
from fastcbm import cli, cpu
from fastcbm.config import AnswerSettings, NetworkConfig, ReadSettings, RunSettings
from fastcbm.errors import FastcbmError
from fastcbm.example import EXAMPLE_PATH
from fastcbm.jobs import Job, classify_files
from fastcbm.progress import SILENT
from fastcbm.runtime.engine import Engine
from fastcbm.runtime.model_file import load_model

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("quick")

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(params=cpu.supported_isas())
def isa(request, monkeypatch):
    monkeypatch.setenv("FASTCBM_ISA", request.param)
    return request.param


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def minilm():
    from fastcbm.text.embeddings import ALIASES
    from fastcbm.text.hub_table import read_hub_table

    try:
        return read_hub_table(ALIASES["minilm"])
    except FastcbmError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def example():
    rows = [json.loads(line) for line in EXAMPLE_PATH.read_text().splitlines()]
    return [row["text"] for row in rows], [row["label"] for row in rows]


@pytest.fixture(scope="session")
def tiny():
    """Give settings that train in a second."""
    network = NetworkConfig(channels=32, hidden=32, heads=2, head_width=16)
    return {"embeddings": "none", "network": network, "epochs": 6, "learning_rate": 5e-3}


@pytest.fixture(scope="session")
def model_path(tmp_path_factory, example, tiny):
    path = tmp_path_factory.mktemp("model") / "model.fcbm"
    fastcbm.Classifier(**tiny).fit(*example).save(path)
    return path


@pytest.fixture
def label(model_path, tmp_path, monkeypatch):
    """Runs a job in a scratch folder, with each keyword given to the settings that have it."""
    monkeypatch.chdir(tmp_path)

    def label(
        inputs, output, progress=SILENT, model=model_path, resume=False, overwrite=True, **given
    ):
        def settings(kind):
            return kind(**{f.name: given.pop(f.name) for f in fields(kind) if f.name in given})

        engine = Engine(load_model(model), settings(RunSettings))
        engine.batch_bytes = given.pop("batch_bytes", engine.batch_bytes)
        reading, answers = settings(ReadSettings), settings(AnswerSettings)
        job = Job(list(map(Path, inputs.split())), Path(output), reading, answers, **given)
        return classify_files(engine, job, progress, resume=resume, overwrite=overwrite)

    return label


@pytest.fixture
def run(tmp_path):
    """Runs the command in a scratch folder, and checks its exit status."""

    def run(*arguments, status=0, stdin=b"", env=None):
        result = subprocess.run(
            [sys.executable, "-m", "fastcbm", *map(str, arguments)],
            cwd=tmp_path,
            input=stdin,
            capture_output=True,
            env=os.environ | (env or {}),
            timeout=300,
        )
        result.stderr = result.stderr.decode()
        assert result.returncode == status, result.stderr
        assert "Traceback" not in result.stderr
        return result

    return run


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Run one line of shell words as `run` does, but in this process, which is far quicker."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda number, handler: signal.getsignal(number))
    monkeypatch.setattr(gc, "freeze", lambda: None)

    def command(line, status=0):
        monkeypatch.setattr(sys, "argv", ["fastcbm", *shlex.split(line)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as ended:
            cli.main()
        printed = capfd.readouterr()
        assert ended.value.code == status, printed.err
        return printed

    return command


@pytest.fixture(autouse=True)
def no_multilingual_model(request, monkeypatch):
    """Keep made-up texts, which are no English, from downloading half a gigabyte."""

    def unreachable(*_):
        raise FastcbmError("Cannot reach the Hugging Face hub.")

    if "multilingual" not in request.fixturenames:
        monkeypatch.setattr("fastcbm.training.languages.Translations", unreachable)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU, and `pytest -m gpu`")
