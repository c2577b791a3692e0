"""Compares `GpuTrainer` with `Trainer` on the CPU. As a program, it takes a GPU's index."""

import copy
import sys
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from fastcbm.branches.losses import Loss, cross_entropy
from fastcbm.branches.network.gpu_trainer import GpuTrainer
from fastcbm.branches.network.recipes import RECIPES, Recipe
from fastcbm.branches.network.trainer import LossOf, Trainer
from fastcbm.config import NetworkConfig
from fastcbm.nn.network import Network
from fastcbm.nn.ranks import Ranks
from fastcbm.ops.cuda.self_check_results import PASSED
from fastcbm.text.batch import Batch, Indices, offsets_of

WORDS, WIDTH, CLASSES = 30, 24, 3
# SGD moves a weight by its gradient, where Adam would blow up the rounding of a tiny one.
SGD = replace(RECIPES["paper"], in_int8=False, rates={}, head_dropout=0)
# Rounding picks another winner under a few maxima, which moves a whole gradient.
ALLOWED_ERROR = 0.2


def random_batch(lengths: Sequence[int], seed: int = 0) -> Batch:
    """Draw texts of these `lengths` from a `seed`."""
    ids = np.random.default_rng(seed).integers(WORDS, size=sum(lengths), dtype=np.int32)
    return Batch(ids, offsets_of(np.array(lengths)))


def classes_in_turn(places: Indices) -> Loss:
    """Return the loss of the texts at `places`, whose classes take turns."""
    return Loss(cross_entropy, [np.eye(CLASSES, dtype=np.float32)[places % CLASSES] / -8])


def excess_error(
    network: Network,
    batches: Sequence[Batch],
    device: torch.device,
    recipe: Recipe = SGD,
    loss_of: LossOf = classes_in_turn,
) -> float:
    """Train on both, and return the worst error in a weight's move, as a share of what is allowed.

    Parameters
    ----------
    network : Network
        The start, on the CPU.
    batches : sequence of Batch
        The texts of each step.
    device : torch.device
        Where the `GpuTrainer` runs.
    recipe : Recipe, optional
        It must have no dropout, which the two draw in different ways.
    loss_of : callable, optional
        The loss of every step.
    """
    table = torch.randn(WORDS, WIDTH)
    on_device = copy.deepcopy(network).to(device), table.to(device, copy=True)
    plain = Trainer(network, table, recipe, Ranks())
    start = {name: weight.clone() for name, weight in plain.optimiser.weights.items()}
    moves = []
    for trainer in GpuTrainer(*on_device, recipe, Ranks(device)), plain:
        for number, texts in enumerate(batches, 1):
            trainer.step(number, 0.01, texts, loss_of, np.random.default_rng(0), with_fgm=True)
        weights = trainer.optimiser.weights
        moves.append([weights[name].cpu() - before for name, before in start.items()])
        moves[-1].append(torch.tensor(trainer.losses()))
    shares = [
        (ours - exact).norm() / (ALLOWED_ERROR * exact.norm() + 1e-7)
        for ours, exact in zip(*moves, strict=True)
    ]
    return torch.stack(shares).max().item()


def check(device: torch.device) -> str:
    """Train on a `device` with several graphs, one of them twice. Return `PASSED`, or the fault."""
    torch.manual_seed(0)
    network = Network(NetworkConfig(window_tokens=40), WIDTH, CLASSES)
    shapes = [9, 30, 0, 25] * 4, [70, 3, 41], [9, 30, 0, 25] * 4
    batches = [random_batch(lengths, seed) for seed, lengths in enumerate(shapes)]
    if (excess := excess_error(network, batches, device, replace(SGD, fgm_size=0.1))) < 1:
        return PASSED
    return f"its self-check failed, with {excess:.3g} times the allowed error"


if __name__ == "__main__":
    print(f"{sys.argv[2]}: {check(torch.device('cuda', int(sys.argv[1])))}")
