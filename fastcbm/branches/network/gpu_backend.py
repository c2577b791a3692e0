"""Scores on a GPU, through torch. Only a run that has chosen a GPU imports this."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from queue import LifoQueue
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fastcbm.architecture import Weights
from fastcbm.branches.base import Outputs
from fastcbm.branches.network.familiarity import MEANS
from fastcbm.branches.network.quantised import dequantised
from fastcbm.config import NetworkConfig, Precision
from fastcbm.nn.layers import FusedLayers, Parameters, States, Tokens
from fastcbm.nn.network import Network
from fastcbm.nn.ranks import gpu_dtype
from fastcbm.ops import conv, conv_attention, lstm, mix_attention
from fastcbm.ops.library import operands
from fastcbm.text.batch import Batch

TABLE_SHARE_OF_MEMORY = 0.25
STREAMS = 3  # So many overlap copies and kernels. Each holds the memory of a run.

_precision_flags = threading.Lock()


def current_gpu() -> torch.device:
    """Return the GPU that torch uses in this thread."""
    return torch.device("cuda", torch.cuda.current_device())


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Keep cuDNN from rounding fp32. Its switches are the whole process's, hence the lock."""
    # The older switch, `allow_tf32`, raises an error once a program has set these.
    cudnn: Any = torch.backends.cudnn
    ops = cudnn.conv, cudnn.rnn
    with _precision_flags:
        before = [op.fp32_precision for op in ops]
        try:
            for op in ops:
                op.fp32_precision = "ieee"
            yield
        finally:
            for op, precision in zip(ops, before, strict=True):
                op.fp32_precision = precision


@dataclass
class TableLayers(FusedLayers):
    """These layers project the whole vocabulary once, so that a token's id is its row."""

    conv_table: Tensor = field(init=False)
    lstm_table: Tensor = field(init=False)

    def __post_init__(self) -> None:
        # The kernels read 16 bits, so all but the last layer are rounded once and for all.
        self.weights = weights = Parameters(
            (name, weight if name.startswith("output") else operands(weight, weight)[0])
            for name, weight in self.weights.items()
        )
        if self.config.conv_windows:
            self.conv_table = conv.table(self.embeddings, weights["conv_first_weight"])
        if self.config.recurrent != "none":
            input_weight, _, bias = weights.of("lstm")
            self.lstm_table = lstm.table(self.embeddings, input_weight, bias)

    def embed(self, windows: Batch) -> Tokens:
        return Tokens(self.embeddings, self._tensor(windows.ids), self._tensor(windows.offsets))

    def conv(self, tokens: Tokens) -> Tensor:
        _, first_bias, second_weight, second_bias = self.weights.of("conv")
        given = self.conv_table, tokens.rows, tokens.offsets, self.config.conv_windows
        return conv.from_table(*given, first_bias, second_weight, second_bias, None)[0]

    def lstm(self, tokens: Tokens) -> States:
        weight = self.weights["lstm_recurrent_weight"]
        x = lstm.from_table(self.lstm_table, tokens.rows, tokens.offsets, weight, None, False)[0]
        return States(x, tokens.offsets)


def is_fused(config: NetworkConfig, x: Tensor) -> bool:
    """Tell whether every op of the network has a kernel."""
    heads = config.heads, config.head_width
    if config.conv_pooling == "attention":
        return conv_attention.covers(x, config.channels)
    return (
        (not config.conv_windows or conv.covers(x, config.conv_windows, config.channels))
        and (config.recurrent == "none" or lstm.covers(x, config.hidden))
        and (not config.attends or mix_attention.covers(x, config.hidden, *heads))
    )


class GpuBackend:
    """This runs a network on a GPU.

    Any number of threads may call it. They take turns on a few streams.

    Parameters
    ----------
    config : NetworkConfig
        The shape of the network.
    stored : dict of ndarray
        Its weights, as a model's file has them.
    precision : {"fp32", "bf16"}
        The arithmetic.
    """

    run_texts = 8192
    batch_bytes = 1 << 20

    def __init__(self, config: NetworkConfig, stored: Weights, precision: Precision) -> None:
        device = current_gpu()
        self._device, self._low = device, precision != "fp32"
        self._dtype = gpu_dtype(device)
        self._streams: LifoQueue[torch.cuda.Stream] = LifoQueue()
        for _ in range(STREAMS):
            self._streams.put(torch.cuda.Stream(device))
        stored = dequantised(stored)
        means = stored.pop(MEANS, None)
        self._means = None if means is None else torch.tensor(means, device=device)
        network, embeddings = Network.from_weights(config, stored)
        weights = network.to(device).requires_grad_(False).weights
        embeddings = embeddings.to(device)
        room = TABLE_SHARE_OF_MEMORY * torch.cuda.mem_get_info(device)[0]
        row_bytes = 2 * (sum(config.conv_windows) * config.channels + 8 * config.hidden)
        with self._precision():
            fused = is_fused(config, embeddings)
            tabled = fused and len(embeddings) * row_bytes <= room and config.recurrent != "serial"
            self._layers = (TableLayers if tabled else FusedLayers)(config, weights, embeddings)
        # The reference pads every text to the longest, and keeps whole tables of scores.
        self.run_tokens = self._layers.run_tokens = 1 << 17 if fused else 1 << 12
        if not fused:
            self.run_texts = 64
        torch.cuda.synchronize(device)

    def _precision(self) -> AbstractContextManager[object]:
        return torch.autocast(self._device.type, self._dtype) if self._low else _without_tf32()

    def on_one_thread(self) -> Self:
        return self

    def outputs(self, texts: Batch) -> Outputs:
        stream = self._streams.get()
        try:
            with torch.cuda.stream(stream), torch.inference_mode():
                return self._outputs(texts)
        finally:
            self._streams.put(stream)

    def _outputs(self, texts: Batch) -> Outputs:
        with self._precision():
            features = self._layers.features(texts).float()
        logits = self._layers.output(features)
        if self._means is None:
            return Outputs(logits.cpu().numpy(), np.ones(len(texts), np.float32))
        cosines = (functional.normalize(features) @ self._means.T).amax(1)
        return Outputs(logits.cpu().numpy(), cosines.cpu().numpy())
