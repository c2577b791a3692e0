"""Tests runs that are killed, interrupted, repeated, or spread over several processes."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from launcher import RANK_ENVIRONMENT, torchrun

import fastcbm
from fastcbm.config import RunSettings, TrainSettings
from fastcbm.errors import Interrupted
from fastcbm.example import EXAMPLE_PATH
from fastcbm.nn.ranks import Ranks
from fastcbm.progress import Progress
from fastcbm.training import checkpoint
from fastcbm.training.reading import TrainingData
from fastcbm.training.run import train_to_file

THREADS_AFTER_THE_JOB = """
import atexit, pathlib, fastcbm.cli
from fastcbm.branches.network.trainer import Trainer
kept, start = [], Trainer.__init__
Trainer.__init__ = lambda self, *arguments: kept.append(self) or start(self, *arguments)
names = lambda: pathlib.Path("/proc/self/task").glob("*/comm")
atexit.register(lambda: print("threads:", *(name.read_text() for name in names())))
fastcbm.cli.main()
"""

# The command, with a signal sent from inside a given step and a checkpoint after every step.
SIGNALLED = """
import os, sys
from fastcbm import cli
from fastcbm.cli.display import Display
from fastcbm.training import checkpoint

number, epoch, step = map(int, os.environ["SIGNAL"].split())
when = f"Training, epoch {epoch}", step - 1
Display.stage = lambda _, *at: at[:2] == when and os.kill(os.getpid(), number)
checkpoint.CHECKPOINT_SECONDS = checkpoint.EPOCH_CHECKPOINT_SECONDS = 0
cli.main()
"""


@pytest.fixture(scope="module")
def arguments(model_path):
    """Describe a small network's run, of 8 or 9 steps an epoch."""
    return ["train", str(EXAMPLE_PATH), "--init", str(model_path), "--epochs", "3", "--seed", "5"]


@pytest.fixture(scope="module")
def unbroken(arguments, tmp_path_factory):
    path = tmp_path_factory.mktemp("unbroken") / "model.fcbm"
    subprocess.run([sys.executable, "-m", "fastcbm", *arguments, "-o", path], check=True)
    return path.read_bytes()


def signalled(arguments, folder, number, epoch, step):
    environment = os.environ | {"SIGNAL": f"{number} {epoch} {step}"}
    command = [sys.executable, "-c", SIGNALLED, *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_a_killed_run_resumes_to_the_same_bytes(run, arguments, unbroken, tmp_path):
    for when in (1, 4), (2, 1), (3, 8):
        killed = signalled([*arguments, "--resume"], tmp_path, signal.SIGKILL, *when)
        assert killed.returncode == -signal.SIGKILL
    assert "--resume" in run(*arguments, status=2).stderr
    assert (
        "other data or settings" in run(*arguments, "--resume", "--batch-size", 9, status=2).stderr
    )
    assert "Resuming after step 25" in run(*arguments, "--resume").stderr
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"model.fcbm": unbroken}


def test_ctrl_c_keeps_the_best_model_and_the_finished_one(run, arguments, unbroken, tmp_path):
    (tmp_path / "model.fcbm").write_bytes(b"finished")
    stopped = signalled([*arguments, "--overwrite"], tmp_path, signal.SIGINT, 1, 5)
    assert stopped.returncode == 130
    assert "model.fcbm.checkpoint/best.fcbm" in stopped.stderr
    assert (
        fastcbm.load(tmp_path / "model.fcbm.checkpoint/best.fcbm").predict(["refund"]) == "returns"
    )
    assert "--overwrite" in run(*arguments, "--resume", status=2).stderr
    assert (tmp_path / "model.fcbm").read_bytes() == b"finished"
    assert "Resuming after step 5" in run(*arguments, "--resume", "--overwrite").stderr
    assert (tmp_path / "model.fcbm").read_bytes() == unbroken


@pytest.mark.parametrize(
    ("encoder", "stage"), [("auto", "Fold 3 of 5"), ("none", "Learning the held-out rows")]
)
def test_a_run_stopped_in_a_later_stage_resumes_to_the_same_bytes(tiny, tmp_path, encoder, stage):
    class Stopper(Progress):
        def stage(self, description, done=0, total=None):
            if description.startswith(stage):
                os.kill(os.getpid(), signal.SIGINT)

    # The encoder does not know that these words go together, so fine-tuning helps.
    words = [
        "red",
        "green",
        "blue",
        "pink",
        "cat",
        "dog",
        "car",
        "bus",
        "tea",
        "milk",
        "rain",
        "snow",
        "oak",
        "pine",
        "gold",
        "iron",
    ] * 8
    rows = [(f"{word} thing {n}", 1 - n % 2) for n, word in enumerate(words)]
    given = {"size": "small", "epochs": 4} if encoder == "auto" else tiny
    settings = TrainSettings(**given), RunSettings(threads=1)

    def trained(name, progress):
        train_to_file(TrainingData(rows), tmp_path / name, *settings, progress, resume=True)
        return (tmp_path / name).read_bytes()

    with pytest.raises(Interrupted):
        trained("stopped", Stopper())
    assert fastcbm.load(tmp_path / "stopped.checkpoint" / "best.fcbm").predict(["red thing"]) == 1
    assert trained("stopped", Progress()) == trained("unbroken", Progress())


def test_overwrite_drops_all_of_an_earlier_run(arguments, tmp_path):
    folder = tmp_path / "model.fcbm.checkpoint"
    folder.mkdir()
    for name in ("best.fcbm", "state-1.safetensors", "state-2.safetensors"):
        (folder / name).write_bytes(b"earlier")
    signalled([*arguments, "--overwrite"], tmp_path, signal.SIGKILL, 1, 2)
    assert [path.name for path in folder.iterdir()] == ["state-1.safetensors"]


@pytest.mark.parametrize(("seconds", "saved"), [(0, True), (1000, False)])
def test_an_epoch_is_saved_unless_it_is_quicker_to_repeat(tmp_path, monkeypatch, seconds, saved):
    class ThreeEpochs:
        steps = 0
        finished = property(lambda self: self.steps == 6)

        def advance(self):
            self.steps += 1
            return self.steps % 2 == 0

        def snapshot(self):
            snapshots.append(self.steps)
            return {"steps": self.steps}, {}

    monkeypatch.setattr(checkpoint, "EPOCH_CHECKPOINT_SECONDS", seconds)
    snapshots, checkpoints = [], checkpoint.Checkpoints(tmp_path / "model.fcbm", False, False)
    checkpoints.begin("run", str, Ranks(), Progress())
    checkpoints.run(ThreeEpochs())
    assert snapshots == [2, 4, 6] * saved
    assert (checkpoints.folder / "state-1.safetensors").exists() == saved


def test_resuming_a_finished_run_does_nothing(run, arguments, unbroken, tmp_path):
    path = tmp_path / "model.fcbm"
    path.write_bytes(unbroken)
    written = path.stat().st_mtime_ns
    assert "already the finished result" in run(*arguments, "--resume").stderr
    assert path.stat().st_mtime_ns == written


def test_gloo_s_threads_end_with_the_job_though_its_trainer_lives_on(arguments, tmp_path):
    (tmp_path / "threads.py").write_text(THREADS_AFTER_THE_JOB)
    threads = torchrun(tmp_path, "threads.py", *arguments).stdout
    assert threads.count("threads:") == 2
    assert "gloo" not in threads


def test_two_gloo_processes_train_the_model_that_one_does(
    run, arguments, unbroken, model_path, example, tmp_path
):
    (tmp_path / "unbroken.fcbm").write_bytes(unbroken)
    texts = fastcbm.load(tmp_path / "unbroken.fcbm").model.training.train_texts
    # The last batch has one text for two ranks.
    arguments = [*arguments, "--batch-size", str(texts - 1)]
    run(*arguments, "-o", "one.fcbm", env=RANK_ENVIRONMENT)
    result = torchrun(tmp_path, "-m", "fastcbm", *arguments, "-o", "two.fcbm")
    assert result.stderr.count("Epoch  1") == 1

    paths = model_path, tmp_path / "one.fcbm", tmp_path / "two.fcbm"
    start, one, two = (fastcbm.load(path, precision="fp32") for path in paths)
    assert one.model.training.train_texts == texts
    start, one, two = (model.predict_proba(example[0]) for model in (start, one, two))
    assert np.abs(one - start).max() > 0.05
    np.testing.assert_allclose(two, one, atol=2e-3)
