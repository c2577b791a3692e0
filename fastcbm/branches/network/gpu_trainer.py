"""A step of training on the CUDA kernels. It never waits for the GPU, so the host stays ahead."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastcbm import architecture
from fastcbm.branches.losses import Loss
from fastcbm.branches.network.gpu_backend import is_fused
from fastcbm.branches.network.gpu_optimiser import GpuOptimiser
from fastcbm.branches.network.recipes import Recipe
from fastcbm.branches.network.trainer import LossOf, Trainer, dropped_bytes, fgm_push
from fastcbm.data.batches import token_uses
from fastcbm.nn.graphs import Call, Filled, Graphs, bucket
from fastcbm.nn.layers import FusedLayers, Parameters, Tokens, uploaded, window_maxima, window_sums
from fastcbm.nn.network import Network
from fastcbm.nn.ranks import Ranks, gpu_dtype
from fastcbm.ops.cuda import launch, self_check_results
from fastcbm.ops.library import on_gpu
from fastcbm.text.batch import Batch, Indices, owners_of

# A graph has fixed shapes. Tokens are padded by up to an eighth, in an eighth more windows, so that
# no padding is longer than the longest text and holds up the LSTM.
_FINE, _COARSE = 8, 4
_DTYPE = torch.bfloat16


def passes_self_check(device: int) -> bool:
    """Tell whether a `GpuTrainer` may be used on the GPU of index `device`."""
    checker = "fastcbm.branches.network.gpu_self_check"
    return self_check_results.passes("training_step", checker, device)


def trainer_for(network: Network, embeddings: Tensor, recipe: Recipe, ranks: Ranks) -> Trainer:
    """Return a `GpuTrainer` where its kernels fit and pass their checks, or else a `Trainer`."""
    has_kernels = (
        on_gpu(embeddings)
        and Trainer.layers is FusedLayers
        and is_fused(network.config, embeddings.new_empty(0, dtype=gpu_dtype(embeddings.device)))
        and passes_self_check(embeddings.device.index)
    )
    # The two add up gradients in different ways, so all ranks must take the same.
    kind = Trainer if ranks.any(not has_kernels) else GpuTrainer
    return kind(network, embeddings, recipe, ranks)


class _Vectors(NamedTuple):
    """These hold a step's embeddings, at addresses that the graphs know."""

    kept: Tensor
    gradient: Tensor
    exact: Tensor
    rounded: Tensor


@dataclass
class _ForkedLayers(FusedLayers):
    """These layers run the convolutions beside the LSTM, which leaves most of the GPU idle."""

    graphs: Graphs = field(kw_only=True)

    def conv(self, tokens: Tokens) -> Tensor:
        with self.graphs.fork():
            return super().conv(tokens)

    def branches(self, tokens: Tokens) -> tuple[Tensor | None, Tensor | None]:
        peaks, means = architecture.branches(self, tokens)
        if peaks is not None and self.config.recurrent != "serial":
            self.graphs.join(peaks)
        return peaks, means


class GpuTrainer(Trainer):
    """This replays each pass from a CUDA graph. Its parameters are those of `Trainer`."""

    optimiser: GpuOptimiser

    def _prepare(self) -> None:
        table = self._embeddings
        self.optimiser = optimiser = GpuOptimiser(self._network, table, self._recipe, self._ranks)
        self._graphs, self._one = Graphs(table.device), table.new_ones(())
        self._rounded = torch.empty_like(optimiser.flat, dtype=_DTYPE)
        last = {name: one for name, one in optimiser.weights.items() if name.startswith("output")}
        self._weights = optimiser.parts(self._rounded) | last
        self._vectors = cache(partial(_new_vectors, table))
        self._head_mask = cache(partial(_new_matrix, table, self._features))

    def _step(
        self,
        number: int,
        rate: float,
        distinct: NDArray[np.int32],
        texts: Batch,
        loss_of: LossOf,
        rng: np.random.Generator,
        reach: float,
    ) -> Tensor:
        optimiser, ranks, recipe = self.optimiser, self._ranks, self._recipe
        rows = uploaded(distinct, self._embeddings.device)
        vectors = self._vectors(bucket(len(distinct), _COARSE))
        head_mask = self._head_mask(_with_padding(len(texts)))
        launch.launch(
            "start_step",
            _DTYPE,
            *(optimiser.flat, optimiser.gradients, self._embeddings, rows),
            *(vectors.kept, vectors.gradient, self._rounded, vectors.exact, vectors.rounded),
            head_mask,
            rng.bit_generator.random_raw(),
            *map(dropped_bytes, (recipe.embedding_dropout, recipe.head_dropout)),
        )
        passes = [
            self._staged(run, places, len(texts), loss_of(places), vectors, head_mask)
            for run, places in (self._passes(texts) if ranks.rank < len(texts) else ())
        ]
        for run_pass in passes:
            run_pass()
        loss = ranks.sum_(optimiser.loss.clone())
        if reach:
            gradient = ranks.sum_(vectors.gradient.clone()) if ranks.count > 1 else vectors.gradient
            push = fgm_push(vectors.exact, gradient, vectors.kept, reach)
            torch.add(vectors.exact, push, out=vectors.rounded)
            for run_pass in passes:
                run_pass()
        ranks.sum_(optimiser.gradients)
        ranks.sum_(vectors.gradient)
        if self._fixed_columns:
            vectors.gradient[:, : self._fixed_columns] = 0
        optimiser.apply(number, rate, rows, vectors.kept, vectors.gradient)
        return loss

    def _staged(
        self,
        texts: Batch,
        places: Indices,
        batch_size: int,
        loss: Loss,
        vectors: _Vectors,
        head_mask: Tensor,
    ) -> Call:
        """Pad a pass to the shapes of a graph, and return a call that adds its gradients."""
        limit, count, windows = self._network.config.window_tokens, _with_padding(len(texts)), texts
        cuts: list[Filled] = []
        if texts.lengths.max() > limit:
            windows, owners = architecture.cut_windows(texts, limit)
            cuts = _cuts(windows, owners, count)
        real, spare = len(texts.ids), _with_padding(len(windows)) - len(windows)
        tokens, rows = bucket(real, _FINE), len(vectors.kept)
        padding = real + (tokens - real) * np.arange(1, spare + 1) // spare
        inputs = [
            Filled(texts.ids, tokens),
            Filled(np.concatenate([windows.offsets, padding]), len(windows) + spare + 1),
            Filled(token_uses(texts.ids, rows), rows + tokens),
            Filled(places, count),
            *cuts,
            *(Filled(array, count) for array in loss.of_texts),
            *(Filled(array, tokens) for array in loss.of_tokens),
        ]
        is_whole = len(texts) == batch_size

        def gradients(
            ids: Tensor, offsets: Tensor, uses: Tensor, at: Tensor, *rest: Tensor
        ) -> list[Tensor]:
            mask = head_mask if is_whole else head_mask.index_select(0, at)
            tokens = Tokens(vectors.rounded.detach().requires_grad_(), ids, offsets, uses)
            return self._gradients(
                tokens, mask, rest[: len(cuts)], loss.function, rest[len(cuts) :]
            )

        key = loss.function, rows, len(head_mask), is_whole, len(cuts)
        return self._graphs.staged(key, inputs, gradients, partial(self._add, vectors))

    def _gradients(
        self,
        tokens: Tokens,
        mask: Tensor,
        cuts: Sequence[Tensor],
        loss_function: Callable[..., Tensor],
        targets: Sequence[Tensor],
    ) -> list[Tensor]:
        """Return a pass's loss, the gradient of its vectors, and those of the weights."""
        network, vectors = self._network, tokens.vectors
        leaves = {name: weight.detach().requires_grad_() for name, weight in self._weights.items()}
        weights = Parameters(
            {name: leaves.get(name, fixed) for name, fixed in network.weights.items()}
        )
        layers = _ForkedLayers(network.config, weights, vectors, mask, graphs=self._graphs)
        with torch.autocast(vectors.device.type, _DTYPE, cache_enabled=False):
            # The view joins the two branches' gradients on this stream, before they reach the leaf.
            peaks, means = layers.branches(tokens._replace(vectors=vectors.view_as(vectors)))
            if cuts:
                texts_of_windows, shares, owners = cuts
                peaks = None if peaks is None else window_maxima(peaks, texts_of_windows, len(mask))
                means = None if means is None else window_sums(means, shares, owners)
            outputs = network.outputs(layers, architecture.join(layers, peaks, means))
        loss = loss_function(outputs, *targets)
        with torch.autograd.set_multithreading_enabled(False):
            return [
                loss.detach(),
                *torch.autograd.grad(loss, [vectors, *leaves.values()], self._one),
            ]

    def _add(self, vectors: _Vectors, results: list[Tensor]) -> None:
        optimiser = self.optimiser
        sums = optimiser.loss, vectors.gradient, *optimiser.parts(optimiser.gradients).values()
        launch.launch("accumulate", _DTYPE, *chain(*zip(results, sums, strict=True)))


def _with_padding(count: int) -> int:
    return bucket(count + -(-count // _FINE), _FINE)


def _new_matrix(like: Tensor, columns: int, rows: int) -> Tensor:
    return like.new_empty(rows, columns)


def _new_vectors(table: Tensor, rows: int) -> _Vectors:
    kept, gradient, exact = (table.new_empty(rows, table.shape[1]) for _ in range(3))
    return _Vectors(kept, gradient, exact, torch.empty_like(exact, dtype=_DTYPE))


def _cuts(windows: Batch, owners: Indices, texts: int) -> list[Filled]:
    """Say how the `windows` make up so many `texts`. Spare windows go to the first spare text."""
    count, shares = _with_padding(len(windows)), architecture.window_shares(windows, owners)
    offsets = np.append(owners, np.full(texts + 1 - len(owners), count))
    return [
        Filled(owners_of(offsets), count),
        Filled(shares.astype(np.float32), count),
        Filled(offsets, texts + 1),
    ]
