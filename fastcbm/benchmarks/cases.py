"""Each op and the whole model, on the native kernels and on the PyTorch reference."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import cycle

import numpy as np
import torch

from fastcbm import architecture, cpu
from fastcbm.benchmarks.timing import race
from fastcbm.config import NetworkConfig, Precision
from fastcbm.nn.reference import Padded, ReferenceNetwork
from fastcbm.runtime.layers import NativeLayers
from fastcbm.text.batch import Batch

OPS = ("conv", "lstm", "mix_attention", "model")
SHAPES = ((64, 45), (8, 512), (1, 45))
# The size of the default table. Like real words, the ids follow Zipf's law.
VOCABULARY, WIDTH, CLASSES = 30522, 384, 4
BATCHES = 16

Call = Callable[[], object]


class DenseNetwork(torch.nn.Module):
    """The reference on [texts, length] token ids, where no mask is needed: what peers run."""

    def __init__(self, network: ReferenceNetwork) -> None:
        super().__init__()
        self.network = network

    def embed(self, ids: torch.Tensor) -> Padded:
        vectors = torch.nn.functional.embedding(ids, self.network.embeddings, sparse=self.training)
        return Padded(vectors, None)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return architecture.head(
            self.network, *architecture.branches(self.network, self.embed(ids))
        )


def random_network(dtype: torch.dtype = torch.float32) -> ReferenceNetwork:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return (
            ReferenceNetwork(NetworkConfig(), torch.randn(VOCABULARY, WIDTH), CLASSES)
            .to(dtype)
            .eval()
        )


def _batches(texts: int, length: int) -> list[Batch]:
    draws = np.random.default_rng(0).random((BATCHES, texts * length))
    return [
        Batch(ids, np.arange(texts + 1) * length) for ids in (VOCABULARY**draws).astype(np.int32)
    ]


def native_call(op: str, shape: tuple[int, int], precision: Precision, threads: int) -> Call:
    network = random_network()
    weights = {name: weight.detach().numpy() for name, weight in network.named_parameters()}
    layers = NativeLayers(network.config, weights, precision, threads)
    batches = _batches(*shape)
    tokens = [layers.embed(batch) for batch in batches]
    states, next_batch, next_tokens = layers.lstm(tokens[-1]), cycle(batches), cycle(tokens)
    calls: dict[str, Call] = {
        "conv": lambda: layers.conv(next(next_tokens)),
        "lstm": lambda: layers.lstm(next(next_tokens)),
        "mix_attention": lambda: layers.mix_attention(states),
        "model": lambda: layers.logits(next(next_batch)),
    }
    return calls[op]


def reference_call(op: str, shape: tuple[int, int], precision: Precision, threads: int) -> Call:
    """PyTorch has no int8 form of this model, so int8 meets the fastest form that it has."""
    torch.set_num_threads(threads)
    low = precision != "fp32" and cpu.build().has_bf16_dot
    network = random_network(torch.bfloat16 if low else torch.float32).requires_grad_(False)
    dense = DenseNetwork(network).eval()
    ids = torch.tensor(_batches(*shape)[0].ids).view(shape)
    tokens = dense.embed(ids)
    states = network.lstm(tokens)
    calls: dict[str, Call] = {
        "conv": lambda: network.conv(tokens),
        "lstm": lambda: network.lstm(tokens),
        "mix_attention": lambda: network.mix_attention(states),
        "model": lambda: dense(ids),
    }
    return torch.inference_mode()(calls[op])


@dataclass(frozen=True)
class Comparison:
    op: str
    texts: int
    length: int
    precision: Precision
    tokens_per_second: float
    reference_tokens_per_second: float


def compare(precision: Precision, threads: int, seconds: float) -> Iterator[Comparison]:
    for shape in SHAPES:
        for op in OPS:
            calls = {
                make: make(op, shape, precision, threads) for make in (native_call, reference_call)
            }
            rates = (shape[0] * shape[1] / taken for taken in race(calls, seconds).values())
            yield Comparison(op, *shape, precision, *rates)
