"""Runs every kernel once, with little else for compute-sanitizer to slow down.

python bench/gpu_sanitized.py cuda|cpu
"""

import sys
from unittest import mock

import numpy as np
import torch

from fastcbm.branches.losses import Loss
from fastcbm.branches.network.gpu_trainer import GpuTrainer
from fastcbm.branches.network.recipes import RECIPES
from fastcbm.branches.network.trainer import Trainer
from fastcbm.config import SIZES
from fastcbm.nn.graphs import Graphs
from fastcbm.nn.network import Network
from fastcbm.nn.ranks import Ranks
from fastcbm.ops import parity
from fastcbm.ops.cuda import launch
from fastcbm.text.batch import Batch

LENGTHS = [3, 0, 70, 33]


def main() -> None:
    is_cuda = sys.argv[1] == "cuda"
    device = torch.device("cuda", 0) if is_cuda else torch.device("cpu")
    for case in (parity.conv_case, parity.lstm_case, parity.mix_attention_case):
        case(LENGTHS).run(True, torch.bfloat16, device)
    narrow = parity.conv_case(LENGTHS, channels=128), parity.lstm_case(LENGTHS, 128)
    for case in (*narrow, parity.mix_attention_case(LENGTHS, 4)):
        case.run(True, torch.float16 if is_cuda else torch.bfloat16, device)
    if is_cuda:
        with mock.patch.object(launch.native(), "has_clusters", return_value=False):
            parity.lstm_case(LENGTHS).run(True, torch.bfloat16, device)

    network, table = Network(SIZES["small"], 20, 3).to(device), torch.randn(9, 20, device=device)
    trainer = (GpuTrainer if is_cuda else Trainer)(network, table, RECIPES["plain"], Ranks(device))
    texts = Batch(np.arange(7, dtype=np.int32), np.array([0, 3, 7]))
    # Without torch's cache, nothing can be allocated while a graph is captured.
    with mock.patch.object(Graphs, "_captured", lambda _, compute, keep: lambda: keep(compute())):
        trainer.step(1, 0.1, texts, lambda _: Loss(torch.sum, []), np.random.default_rng(0))
    trainer.losses()


if __name__ == "__main__":
    main()
