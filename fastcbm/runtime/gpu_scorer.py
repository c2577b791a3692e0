"""Scores on a GPU, through torch. Only a run that has chosen a GPU imports this."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor

from fastcbm import architecture
from fastcbm.config import Precision
from fastcbm.nn.layers import FusedLayers, States, Tokens
from fastcbm.nn.network import Network
from fastcbm.ops import conv, lstm, mix_attention
from fastcbm.runtime.layers import Floats
from fastcbm.runtime.model import Model
from fastcbm.text.batch import Batch

TABLE_SHARE_OF_MEMORY = 0.25

_cudnn_flags = threading.Lock()


def current_gpu() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device())


@dataclass
class TableLayers(FusedLayers):
    """Projects the whole vocabulary once, so that a token's id is its row."""

    conv_table: Tensor = field(init=False)
    lstm_table: Tensor = field(init=False)

    def __post_init__(self) -> None:
        weights = self.weights
        self.conv_table = conv.table(self.embeddings, weights.conv_first_weight)
        self.lstm_table = lstm.table(self.embeddings, weights.lstm_input_weight, weights.lstm_bias)

    def embed(self, windows: Batch) -> Tokens:
        return Tokens(self.embeddings, self._tensor(windows.ids), self._tensor(windows.offsets))

    def conv(self, tokens: Tokens) -> Tensor:
        _, *weights = self.weights.of("conv")
        return conv.from_table(
            self.conv_table, tokens.rows, tokens.offsets, self.config.conv_windows, *weights
        )[0]

    def lstm(self, tokens: Tokens) -> States:
        weight = self.weights.lstm_recurrent_weight
        return States(
            lstm.from_table(self.lstm_table, tokens.rows, tokens.offsets, weight, False)[0],
            tokens.offsets,
        )


class GpuScorer:
    """Each calling thread has a stream, so one batch's copies overlap another's kernels."""

    run_texts = 8192
    batch_bytes = 1 << 20

    def __init__(self, model: Model, precision: Precision) -> None:
        device = current_gpu()
        self._device, self._low = device, precision != "fp32"
        self._local = threading.local()
        network, embeddings = Network.from_weights(model.config, model.weights)
        weights, embeddings = (
            network.to(device).requires_grad_(False).weights,
            embeddings.to(device),
        )
        row_bytes = 2 * (weights.conv_first_weight.shape[:2].numel() + weights.lstm_bias.numel())
        fits = (
            len(embeddings) * row_bytes
            <= TABLE_SHARE_OF_MEMORY * torch.cuda.mem_get_info(device)[0]
        )
        with self._precision():
            fused = conv.covers(
                embeddings, model.config.conv_windows, model.config.channels
            ) and lstm.covers(embeddings, model.config.hidden)
            self._layers = (TableLayers if fits and fused else FusedLayers)(
                model.config, weights, embeddings
            )
            attends = mix_attention.covers(
                embeddings, model.config.hidden, model.config.heads, model.config.head_width
            )
        # The reference pads every text to the longest, and keeps whole tables of scores.
        self.run_tokens = self._layers.run_tokens = 1 << 17 if fused and attends else 1 << 12
        if not (fused and attends):
            self.run_texts = 64
        torch.cuda.synchronize(device)

    @contextmanager
    def _precision(self) -> Iterator[None]:
        if self._low:
            with torch.autocast(self._device.type, torch.bfloat16):
                yield
        else:
            # cuDNN would round to TF32. Its switch is the whole process's, hence the lock.
            with _cudnn_flags, torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                yield

    def on_one_thread(self) -> Self:
        return self

    def logits(self, texts: Batch) -> Floats:
        if not hasattr(self._local, "stream"):
            self._local.stream = torch.cuda.Stream(self._device)
        with torch.cuda.stream(self._local.stream), torch.inference_mode(), self._precision():
            return architecture.logits(self._layers, texts).cpu().numpy()
