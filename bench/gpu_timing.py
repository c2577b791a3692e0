"""Times the whole model and each op beside PyTorch's forms. bench/gpu.py runs it.

    python bench/gpu_timing.py WORKLOAD inference|training [--data DATA] [--device cpu] [--wait]

fastcbm gets real texts, and the peers as many tokens in texts of equal length. Every form is timed
eagerly and from a CUDA graph, and counts at its best. In training, fastcbm's figure is the step
that `train` takes, with all its work on the host. Texts are synthetic without --data.
"""

import argparse
import math
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import gpu_peers
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fastcbm.architecture import branches, cut_windows, head
from fastcbm.benchmarks.cases import CLASSES, VOCABULARY, random_network
from fastcbm.branches.losses import task_loss
from fastcbm.branches.network.encoder import shipped_encoder
from fastcbm.branches.network.gpu_backend import GpuBackend, TableLayers
from fastcbm.branches.network.gpu_trainer import trainer_for
from fastcbm.branches.network.recipes import RECIPES
from fastcbm.config import ReadSettings
from fastcbm.data.batches import epoch_batches, token_uses
from fastcbm.data.objective import Objective
from fastcbm.data.targets import Classes
from fastcbm.nn.layers import FusedLayers, Parameters, ReferenceLayers, States
from fastcbm.nn.ranks import Ranks
from fastcbm.records.reader import read_labelled
from fastcbm.text.batch import Batch, offsets_of

WORKLOADS = {"ag_news": 51, "imdb": 280, "512-tokens": 512}  # The mean length of a synthetic text.
TEXTS, RUN_TOKENS, BATCH_SIZE = 4096, 1 << 17, 64  # The last two are those of the commands.
ROUNDS, ROUND_SECONDS = 5, 0.01

Call = Callable[[], object]


def corpus(name: str, data: Path | None) -> Batch:
    if data and (data / name).is_dir():
        records = read_labelled([data / name / "test.jsonl.gz"], ReadSettings())
        return shipped_encoder().tokenizer.encode([text for text, _ in islice(records, TEXTS)])
    rng, lengths = np.random.default_rng(0), np.full(TEXTS, WORKLOADS[name])
    if name != "512-tokens":
        lengths = 1 + rng.gamma(4, lengths / 4).astype(np.int64)
    return Batch((VOCABULARY ** rng.random(lengths.sum())).astype(np.int32), offsets_of(lengths))


def typical_batch(texts: Batch, training: bool) -> Batch:
    """Return the first run that `classify` would make, or the median batch of `train`."""
    if not training:
        return next(texts.runs(RUN_TOKENS, GpuBackend.run_texts))
    rng = np.random.default_rng(0)
    batches = epoch_batches(np.arange(len(texts)), texts.lengths, BATCH_SIZE, rng)
    batches.sort(key=lambda rows: texts.lengths[rows].sum())
    return texts.take(batches[len(batches) // 2])


def microseconds(call: Call, device: torch.device) -> float:
    """Return the median time of a call, over rounds long enough to fill the GPU's queue."""

    def timed(repeats: int) -> float:
        synchronize = torch.get_device_module(device).synchronize
        synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        synchronize()
        return (time.perf_counter() - start) / repeats

    if device.type != "cuda":
        return 1e6 * timed(1)
    repeats = max(5, math.ceil(ROUND_SECONDS / timed(3)))
    return 1e6 * statistics.median(timed(repeats) for _ in range(ROUNDS))


def best_microseconds(call: Call, device: torch.device) -> float:
    """Time a call eagerly and from a CUDA graph, and return the less."""
    eager = microseconds(call, device)
    if device.type != "cuda":
        return eager
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        call()
    return min(eager, microseconds(graph.replay, device))


class Race:
    """This has both sides' forms of one batch. Making it compiles them, and `rows` times them."""

    def __init__(self, texts: Batch, training: bool, device: torch.device) -> None:
        self.texts, self.training, self.device = texts, training, device
        self.dense = random_network().to(device)
        self.config, self.weights = self.dense.network.config, self.dense.network.weights
        self.windows = windows = cut_windows(texts, self.config.window_tokens)[0]
        tokens = len(windows.ids)
        count = round(tokens / np.average(windows.lengths, weights=windows.lengths))
        ids = torch.tensor(windows.ids[: tokens // count * count], device=device).view(count, -1)
        used, self.ids = ids.long().unique(return_inverse=True)
        (self.table,) = gpu_peers.leaves([self.dense.embeddings[used]], torch.bfloat16)
        self.ours = self._our_calls()

    def call(self, forward: Callable[[], Tensor], weights: list[Tensor]) -> Call:
        """Return a warm call of `forward`, and in training of its backward pass too."""
        with torch.set_grad_enabled(self.training):
            upstream = torch.randn_like(forward())

        def call() -> object:
            with torch.set_grad_enabled(self.training):
                result = forward()
            return torch.autograd.grad(result, weights, upstream) if self.training else result

        call()
        return call

    def _our_calls(self) -> dict[str, Call]:
        autocast = torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)
        weights = self.weights
        if self.training:
            rounded = gpu_peers.leaves([*weights.values()], torch.bfloat16)
            weights = Parameters(zip(weights, rounded, strict=True))
        with autocast, torch.no_grad():
            kind = FusedLayers if self.training else TableLayers
            layers = kind(self.config, weights, self.dense.embeddings)
            tokens = layers.embed(self.windows)
            vectors, x = gpu_peers.leaves([tokens.vectors, layers.lstm(tokens).x], torch.bfloat16)
        uses = torch.tensor(token_uses(tokens.rows.cpu().numpy(), len(vectors)), device=self.device)
        tokens, states = tokens._replace(vectors=vectors, uses=uses), States(x, tokens.offsets)
        forms = {
            "model": (lambda: head(layers, *branches(layers, tokens)), []),
            "conv": (lambda: layers.conv(tokens), [vectors, *weights.of("conv")]),
            "lstm": (lambda: layers.lstm(tokens).x, [vectors, *weights.of("lstm")]),
            "mix_attention": (lambda: layers.mix_attention(states), [x, *weights.of("attention")]),
        }
        return {
            op: self.step("plain")
            if self.training and op == "model"
            else self.call(autocast(form), leaves)
            for op, (form, leaves) in forms.items()
        }

    def step(self, recipe: str) -> Call:
        """Return a warm step of `train`."""
        dense, rows = random_network().to(self.device), np.arange(len(self.texts))
        network, table = dense.network.requires_grad_(), dense.embeddings.detach()
        trainer = trainer_for(network, table, RECIPES[recipe], Ranks(self.device))
        labels = Batch((rows % CLASSES).astype(np.int32), np.arange(len(rows) + 1))
        targets = Classes("classification", [*range(CLASSES)], np.ones(len(rows)), labels)
        objective = Objective.of(targets, rows, balanced=False)
        loss_of = partial(task_loss, objective, head="softmax", scale=1 / len(rows))

        def step() -> None:
            trainer.step(1, 1e-5, self.texts, loss_of, np.random.default_rng(0), with_fgm=True)

        step()
        return step

    def prepare_peers(self) -> None:
        compiling = self.device.type == "cuda"
        self.forms = {
            "conv": gpu_peers.conv_forms(self.weights, self.config.conv_windows, compiling),
            "lstm": gpu_peers.lstm_forms(self.weights),
            "mix_attention": gpu_peers.mix_attention_forms(self.weights, compiling),
        }
        self.peers: dict[str, dict[str, Call]] = {op: {} for op in self.forms}
        for op, forms in self.forms.items():
            x = self.table[self.ids][..., : self.config.hidden if op == "mix_attention" else None]
            x = x.detach().contiguous().requires_grad_(self.training)
            for name, (form, weights) in forms.items():
                try:
                    self.peers[op][name] = self.call(partial(form, x), [x, *weights])
                except Exception as error:  # A form that this machine lacks must not end the run.
                    print(f"{op} as {name} failed: {error}", flush=True)

    def peer_model(self, chosen: dict[str, gpu_peers.Form], forked: bool) -> Call:
        """Join the chosen forms. Their step has 16-bit weights, no dropout and no host's work."""
        names = [name for name in self.weights if name.startswith(("fuse", "output"))]
        last = gpu_peers.leaves([self.weights[name] for name in names], torch.bfloat16)
        layers = ReferenceLayers(self.config, Parameters(zip(names, last, strict=True)), self.table)
        (conv, _), (lstm, _), (attention, _) = chosen.values()
        stream = gpu_peers.new_stream(self.device) if forked else None
        labels = torch.arange(len(self.ids), device=self.device) % CLASSES

        def model() -> Tensor:
            x = functional.embedding(self.ids, self.table)
            both = gpu_peers.side_by_side(stream, lambda: conv(x), lambda: attention(lstm(x)))
            return head(layers, *both)

        if not self.training:
            return self.call(model, [])
        weights = [self.table, *last, *(one for _, leaves in chosen.values() for one in leaves)]
        is_cuda = self.device.type == "cuda"
        optimiser = torch.optim.AdamW(weights, 0, eps=1e-4, fused=True, capturable=is_cuda)

        def step() -> None:
            optimiser.zero_grad()
            functional.cross_entropy(model(), labels).backward()
            optimiser.step()

        step()
        return step

    def rows(self) -> Iterator[tuple[str, str, float, float]]:
        """Yield each op's name, a form, its time, and our time. The fastest model comes last."""

        def timed(call: Call) -> float:
            return best_microseconds(call, self.device) * len(self.windows.ids) / self.ids.numel()

        chosen = {}
        for op, calls in self.peers.items():
            ours = best_microseconds(self.ours[op], self.device)
            times = {name: timed(call) for name, call in calls.items()}
            yield from ((op, name, taken, ours) for name, taken in times.items())
            chosen[op] = self.forms[op][min(times, key=times.__getitem__)]
        ours = (microseconds if self.training else best_microseconds)(
            self.ours["model"], self.device
        )
        theirs = min(timed(self.peer_model(chosen, forked)) for forked in (False, True))
        yield "model", "the fastest of each op", theirs, ours


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("work", choices=["inference", "training"])
    parser.add_argument("--data", type=Path, help="holds ag_news/ and imdb/")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--wait", action="store_true", help="time only after a line of input")
    options = parser.parse_args()
    device, training = torch.device(options.device, 0), options.work == "training"
    texts = typical_batch(corpus(options.workload, options.data), training)
    torch.set_num_threads(1)
    if device.type == "cuda":
        torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.
        torch.backends.cudnn.benchmark = True
    else:
        device, texts = torch.device("cpu"), Batch(texts.ids[:6], np.array([0, 2, 6]))
    race = Race(texts, training, device)
    race.prepare_peers()
    if options.wait:
        print("ready", flush=True)
        input()
    case = f"{options.workload}: {len(texts):,} texts, {len(texts.ids):,} tokens | {options.work}"
    for op, form, theirs, ours in race.rows():
        print(
            f"| {case} | {op} | {form} | {theirs:,.0f} | {ours:,.0f} | {theirs / ours:.2f}x |",
            flush=True,
        )
    if training:
        print(f"| {case} | with FGM | | | {microseconds(race.step('default'), device):,.0f} | |")


if __name__ == "__main__":
    main()
