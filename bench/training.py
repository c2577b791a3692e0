"""Training steps of fastcbm beside PyTorch's, on the same model and real texts.

    python bench/training.py DATA

DATA holds ag_news/ and imdb/. fastcbm runs the steps of `train --recipe plain`. PyTorch gets bf16
autocast, fused AdamW, sparse embedding updates and equal-length batches with no mask. Each runs in
a process of its own, so that peak memory is its own, and they take turns.
"""

import argparse
import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from fastcbm import cpu
from fastcbm.architecture import cut_windows
from fastcbm.benchmarks.cases import DenseNetwork
from fastcbm.config import ReadSettings, TrainSettings
from fastcbm.records.reader import read_labelled
from fastcbm.training.loop import Loop
from fastcbm.training.observer import Observer
from fastcbm.training.preparation import Prepared, prepare
from fastcbm.training.ranks import Ranks
from fastcbm.training.start import starting_network

CASES = [("ag_news", 32), ("ag_news", 64), ("imdb", 8), ("imdb", 32)]
ROUNDS, ROUND_SECONDS = 3, 3.0

Steps = Iterator[int]  # Takes a step, and gives its tokens.


def fastcbm_steps(data: Prepared, threads: int) -> Steps:
    loop = Loop(data, threads, Ranks(), Observer())
    while True:
        rows = loop.next_rows()
        loop.advance()
        yield int(data.tokens.lengths[rows].sum())


def pytorch_steps(data: Prepared, threads: int) -> Steps:
    network = starting_network(data)
    dense = DenseNetwork(network, torch.tensor(data.blank.weights["embeddings"]).float())
    optimisers = (
        torch.optim.AdamW(network.parameters(), fused=True),
        torch.optim.SparseAdam([dense.embeddings]),
    )
    size, texts = data.settings.batch_size, data.tokens.take(data.train)
    # At this length it does as much attention for each token as the real texts ask of fastcbm.
    lengths = cut_windows(texts, network.config.window_tokens)[0].lengths
    length = round(np.average(lengths, weights=lengths))
    for step in count():
        ids = torch.tensor(texts.ids[step * size * length :][: size * length]).view(size, length)
        with torch.autocast("cpu", enabled=cpu.training_precision() == "bf16"):
            logits = dense(ids.long())
        functional.cross_entropy(logits, torch.randint(logits.shape[1], (size,))).backward()
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()
        yield ids.numel()


def serve(
    make: Callable[[Prepared, int], Steps], path: Path, size: int, threads: int, pipe: Connection
) -> None:
    """Answers each request with a round's tokens a second, and the peak megabytes so far."""
    torch.set_num_threads(threads)
    settings = TrainSettings(recipe="plain", batch_size=size)
    with ExitStack() as files:
        examples = read_labelled([path], ReadSettings())
        steps = make(prepare(examples, None, settings, threads, files, None, Observer()), threads)
        while pipe.recv():
            next(steps)
            start, tokens = time.perf_counter(), 0
            while (seconds := time.perf_counter() - start) < ROUND_SECONDS:
                tokens += next(steps)
            pipe.send((tokens / seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024))


def race(path: Path, size: int, threads: int) -> list[tuple[float, float]]:
    context = multiprocessing.get_context("spawn")
    pipes = []
    for make in (fastcbm_steps, pytorch_steps):
        ours, theirs = context.Pipe()
        context.Process(target=serve, args=(make, path, size, threads, theirs), daemon=True).start()
        pipes.append(ours)

    def run_round(pipe: Connection) -> tuple[float, float]:
        pipe.send(True)
        return pipe.recv()

    rounds = [list(map(run_round, pipes)) for _ in range(1 + ROUNDS)][1:]
    for pipe in pipes:
        pipe.send(False)
    return [
        (statistics.median(rate for rate, _ in own), own[-1][1])
        for own in zip(*rounds, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    print("| Set | Batch | fastcbm tokens/s | PyTorch tokens/s | Ratio | fastcbm MB | PyTorch MB |")
    print("|---" * 7 + "|")
    for name, size in CASES:
        (ours, our_peak), (theirs, their_peak) = race(
            options.data / name / "train.jsonl.gz", size, options.threads
        )
        rates = f"{ours:,.0f} | {theirs:,.0f} | {ours / theirs:.2f}x"
        print(f"| {name} | {size} | {rates} | {our_peak:,.0f} | {their_peak:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
