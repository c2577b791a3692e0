"""Times the training steps of fastcbm beside PyTorch's, on the same model and real texts.

    python bench/training.py DATA [--cases ag_news:64]

DATA holds ag_news/ and imdb/. fastcbm runs the steps of `train --recipe plain`. PyTorch gets bf16
autocast, fused AdamW, sparse embedding updates and equal-length batches with no mask. Each runs in
a separate process, so that its peak memory can be read, and they take turns. Memory is read after
those typical steps, and again after the epoch's longest batch, which sets a whole run's peak.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import time
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from fastcbm import cpu
from fastcbm.architecture import cut_windows
from fastcbm.benchmarks.cases import DenseNetwork
from fastcbm.branches.fitting import FitJob
from fastcbm.branches.network.branch import NetworkBranch
from fastcbm.branches.network.loop import Loop
from fastcbm.branches.network.recipes import RECIPES
from fastcbm.branches.network.start import starting_network
from fastcbm.branches.network.workspace import Workspace
from fastcbm.config import ReadSettings, RunSettings, TrainSettings
from fastcbm.data.batches import epoch_batches
from fastcbm.data.packed import TokenFile
from fastcbm.nn.network import Network
from fastcbm.progress import Progress
from fastcbm.records.reader import read_labelled
from fastcbm.text.batch import Indices
from fastcbm.training.reading import TrainingData
from fastcbm.training.run import train

CASES = ["ag_news:32", "ag_news:64", "imdb:8", "imdb:32"]
ROUNDS, ROUND_SECONDS = 3, 3.0


class Fastcbm:
    def __init__(self, job: FitJob, start: NetworkBranch, tokens: TokenFile) -> None:
        space = Workspace(job, start)
        self._tokens = tokens
        self._loop = Loop(
            space, RECIPES["plain"], space.start, job.split.train, job.settings.epochs
        )

    def step(self) -> int:
        rows = self._loop.next_rows()
        self._loop.advance()
        return int(self._tokens.lengths[rows].sum())

    def step_on(self, rows: Indices) -> None:
        self._loop.next_rows = lambda: rows
        self._loop.advance()


class PyTorch:
    def __init__(self, job: FitJob, start: NetworkBranch, tokens: TokenFile) -> None:
        network, embeddings = Network.from_weights(start.config, start.weights)
        self._tokens, self._size, self._steps = tokens, job.settings.batch_size, count()
        self._dense = DenseNetwork(network, embeddings)
        self._optimisers = (
            torch.optim.AdamW(network.parameters(), fused=True),
            torch.optim.SparseAdam([self._dense.embeddings]),
        )
        self._ids, self._length = self._flat(job.split.train)

    def _flat(self, rows: Indices) -> tuple[torch.Tensor, int]:
        """Return the ids, and the length at which a token needs as much attention as here."""
        windows, _ = cut_windows(self._tokens.take(rows), self._dense.network.config.window_tokens)
        return torch.from_numpy(windows.ids), round(
            np.average(windows.lengths, weights=windows.lengths)
        )

    def step(self) -> int:
        tokens = self._size * self._length
        self._learn(self._ids[next(self._steps) * tokens :][:tokens].view(-1, self._length))
        return tokens

    def step_on(self, rows: Indices) -> None:
        ids, length = self._flat(rows)
        self._learn(ids[: len(ids) // length * length].view(-1, length))

    def _learn(self, ids: torch.Tensor) -> None:
        with torch.autocast("cpu", enabled=cpu.training_precision() == "bf16"):
            logits = self._dense(ids.long())
        functional.cross_entropy(logits, torch.randint(logits.shape[1], (len(ids),))).backward()
        for optimiser in self._optimisers:
            optimiser.step()
            optimiser.zero_grad()


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def serve(
    kind: type[Fastcbm | PyTorch], path: Path, size: int, threads: int, pipe: Connection
) -> None:
    """Answer True with a round's tokens a second, and False with the two peaks of memory."""

    def timed_fit(job: FitJob) -> None:
        network = starting_network(job)
        tokens = job.corpus.tokenise(network.tokenizer)
        contender = kind(job, network, tokens)
        while pipe.recv():
            contender.step()
            start, done = time.perf_counter(), 0
            while (seconds := time.perf_counter() - start) < ROUND_SECONDS:
                done += contender.step()
            pipe.send(done / seconds)
        typical = peak_megabytes()
        batches = epoch_batches(job.split.train, tokens.lengths, size, np.random.default_rng(0))
        contender.step_on(max(batches, key=lambda rows: tokens.lengths[rows].sum()))
        pipe.send(f"{typical:,.0f}, {peak_megabytes():,.0f}")
        sys.exit()

    # A real run reads and splits the texts, and then hands them to the contender.
    NetworkBranch.fit = staticmethod(timed_fit)
    settings = TrainSettings(arch="cbm", recipe="plain", batch_size=size, embeddings="minilm")
    running = RunSettings(threads=threads, device="cpu")
    train(TrainingData(read_labelled([path], ReadSettings())), settings, running, Progress())


def race(path: Path, size: int, threads: int) -> str:
    context = multiprocessing.get_context("spawn")
    pipes = []
    for kind in (Fastcbm, PyTorch):
        near, far = context.Pipe()
        context.Process(target=serve, args=(kind, path, size, threads, far), daemon=True).start()
        pipes.append(near)

    def ask_each(request: bool) -> list[Any]:
        return [pipe.send(request) or pipe.recv() for pipe in pipes]

    rounds = [ask_each(True) for _ in range(1 + ROUNDS)][1:]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    return f"{ours:,.0f} | {theirs:,.0f} | {ours / theirs:.2f}x | {' | '.join(ask_each(False))}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--cases", nargs="+", default=CASES, metavar="SET:BATCH")
    options = parser.parse_args()
    print("| Set | Batch | fastcbm tokens/s | PyTorch tokens/s | Ratio | fastcbm MB | PyTorch MB |")
    print("|---" * 7 + "|")
    for name, size in (case.split(":") for case in options.cases):
        figures = race(options.data / name / "train.jsonl.gz", int(size), options.threads)
        print(f"| {name} | {size} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
