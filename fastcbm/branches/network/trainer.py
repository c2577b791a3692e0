"""One step of training, shared among the ranks."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastcbm.branches.network.optimiser import Optimiser
from fastcbm.branches.network.recipes import Recipe
from fastcbm.errors import FastcbmError
from fastcbm.nn.layers import FusedLayers, TorchLayers
from fastcbm.nn.network import Network
from fastcbm.nn.ranks import Ranks, training_autocast
from fastcbm.ops.library import int8_gradients
from fastcbm.text.batch import Batch

# A pass holds some 25 KB for each token. A larger batch takes several, and adds their gradients.
PASS_TOKENS = 6144
GPU_PASS_TOKENS = 65536

# This maps the outputs and the places of their texts in the batch to their share of the loss.
Loss = Callable[[Any, NDArray[np.int64]], Tensor]


def diverged() -> FastcbmError:
    """Return the error for a loss or a weight that is no longer finite."""
    return FastcbmError(
        "Training diverged: the loss is NaN or infinite, so nothing was saved. "
        "Try a lower `learning_rate`."
    )


def dropout_mask(
    shape: tuple[int, int], share: float, rng: np.random.Generator, like: Tensor
) -> Tensor:
    """Draw a scaled mask from one byte for each value, far fewer random bits than torch takes."""
    size, dropped = shape[0] * shape[1], round(256 * share)
    draws = rng.bit_generator.random_raw(-(-size // 8)).view(np.uint8)[:size].reshape(shape)
    kept = torch.from_numpy((draws >= dropped).view(np.uint8))
    return kept.to(like.device).to(like).mul_(256 / (256 - dropped))


class Trainer:
    """Takes steps on a `network` and its `embeddings`, as a `recipe` says, shared among `ranks`.

    Every rank is given the whole batch and the same random numbers, and works on its share. So all
    know which embedding rows a step touches, and their gradient is summed as one dense block.
    """

    layers: type[TorchLayers] = FusedLayers

    def __init__(self, network: Network, embeddings: Tensor, recipe: Recipe, ranks: Ranks) -> None:
        self.optimiser = Optimiser(network, embeddings, recipe)
        self._embeddings = embeddings
        self._recipe = recipe
        self._ranks = ranks
        self._autocast = training_autocast(embeddings.device)
        self._features = network.weights["output_weight"].shape[1]
        self._fixed_columns = embeddings.shape[1] // 2 * network.config.fixed_channel
        self._network = network
        self._parallel = ranks.parallel(network)

    def step(
        self,
        number: int,
        rate: float,
        texts: Batch,
        loss_of: Loss,
        rng: np.random.Generator,
        with_fgm: bool = False,
    ) -> float:
        """Update the weights, and return the batch's mean loss."""
        distinct, places = np.unique(texts.ids, return_inverse=True)
        rows = torch.from_numpy(distinct).to(self._embeddings.device, torch.int64)
        texts = Batch(places.astype(np.int32), texts.offsets)
        vectors = self._embeddings.index_select(0, rows)
        recipe = self._recipe
        kept = dropout_mask((len(rows), vectors.shape[1]), recipe.embedding_dropout, rng, vectors)
        dropout = dropout_mask((len(texts), self._features), recipe.head_dropout, rng, vectors)
        vectors *= kept

        reach = recipe.fgm_size * with_fgm
        loss, gradient = self._backpropagate(texts, vectors, dropout, loss_of, last=not reach)
        if reach:
            push = gradient * kept
            push *= reach * vectors.norm() / push.norm().clamp(min=1e-20)
            gradient += self._backpropagate(texts, vectors + push, dropout, loss_of, last=True)[1]
        if not math.isfinite(loss):
            raise diverged()
        gradient[:, : self._fixed_columns] = 0
        self.optimiser.step(number, rate, rows, gradient.mul_(kept))
        return loss

    def _backpropagate(
        self, texts: Batch, vectors: Tensor, dropout: Tensor, loss_of: Loss, last: bool
    ) -> tuple[float, Tensor]:
        """Add to the network's gradients. Return the loss, and the gradient of `vectors`."""
        ranks, parallel = self._ranks, self._parallel
        vectors = vectors.detach().requires_grad_()
        # A rank with no text of its own runs the first at no weight: the others wait for it.
        weight = 1.0 if ranks.rank < len(texts) else 0.0
        places = np.arange(ranks.rank if weight else 0, len(texts), ranks.count)
        total = vectors.new_zeros(())
        share = texts.take(places)
        passes = max(1, -(-len(share.ids) // (GPU_PASS_TOKENS if vectors.is_cuda else PASS_TOKENS)))
        for run in share.runs(len(share.ids) // passes + int(share.lengths.max()), len(share)):
            chosen, places = places[: len(run)], places[len(run) :]
            with parallel.no_sync() if parallel and (len(places) or not last) else nullcontext():
                with self._autocast:
                    logits = (parallel or self._network)(run, vectors, dropout[chosen], self.layers)
                loss = weight * loss_of(logits, chosen)
                # DistributedDataParallel averages over the ranks what has to be summed.
                with int8_gradients():
                    (loss * ranks.count).backward()
            total += loss.detach()
        assert vectors.grad is not None
        gradient = vectors.grad if ranks.count == 1 else ranks.sum_(vectors.grad / ranks.count)
        return ranks.sum_(total).item(), gradient
