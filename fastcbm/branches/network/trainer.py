"""One step of training, shared among the ranks."""

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastcbm.branches.losses import Loss
from fastcbm.branches.network.optimiser import Optimiser
from fastcbm.branches.network.recipes import Recipe
from fastcbm.errors import FastcbmError
from fastcbm.nn.layers import FusedLayers, TorchLayers
from fastcbm.nn.network import Network
from fastcbm.nn.ranks import Ranks, gpu_dtype, training_autocast
from fastcbm.ops.library import int8_products, on_gpu
from fastcbm.text.batch import Batch, Indices

# A pass holds some 25 KB for each token. A larger batch takes several, and adds their gradients.
PASS_TOKENS = 6144
GPU_PASS_TOKENS = 32768
# In fp16 small gradients vanish, unless the loss is scaled up. One that overflows tries the next.
FP16_LOSS_SCALES = 4096, 64, 1
STEPS_BETWEEN_READS = 256

LossOf = Callable[[Indices], Loss]
"""It gives the part of a batch's loss that falls on the texts at some places in the batch."""


def diverged() -> FastcbmError:
    """Return the error for a loss or a weight that is no longer finite."""
    return FastcbmError(
        "Training diverged: the loss is NaN or infinite, so nothing was saved. "
        "Try a lower `learning_rate`."
    )


def dropped_bytes(share: float) -> int:
    """Return how many of a random byte's values drop a feature, for dropout of this `share`."""
    return round(256 * share)


def dropout_mask(
    shape: tuple[int, int], share: float, rng: np.random.Generator, like: Tensor
) -> Tensor:
    """Draw a scaled mask from one byte for each value, far fewer random bits than torch takes."""
    size, dropped = shape[0] * shape[1], dropped_bytes(share)
    draws = rng.bit_generator.random_raw(-(-size // 8)).view(np.uint8)[:size].reshape(shape)
    kept = torch.from_numpy((draws >= dropped).view(np.uint8))
    return kept.to(like.device).to(like).mul_(256 / (256 - dropped))


def fgm_push(vectors: Tensor, gradient: Tensor, kept: Tensor, reach: float) -> Tensor:
    """Return a move of the `kept` `vectors` up their `gradient`, `reach` times their size."""
    push = gradient * kept
    return push.mul_(reach * vectors.norm() / push.norm().clamp(min=1e-20))


class Trainer:
    """Takes steps on a `network` and its `embeddings`, as a `recipe` says, shared among `ranks`.

    Every rank is given the whole batch and the same random numbers, and works on its share. So all
    know which embedding rows a step touches, and their gradient is summed as one dense block.
    """

    layers: type[TorchLayers] = FusedLayers

    def __init__(self, network: Network, embeddings: Tensor, recipe: Recipe, ranks: Ranks) -> None:
        self._network, self._embeddings = network, embeddings
        self._recipe, self._ranks = recipe, ranks
        self._features = network.weights["output_weight"].shape[1]
        self._fixed_columns = embeddings.shape[1] // 2 * network.config.fixed_channel
        self._losses: list[Tensor] = []
        self._prepare()

    def _prepare(self) -> None:
        self.optimiser = Optimiser(self._network, self._embeddings, self._recipe)
        self._parallel = self._ranks.parallel(self._network)
        is_fp16 = gpu_dtype(device := self._embeddings.device) == torch.float16
        self._autocast = torch.autocast("cuda") if is_fp16 else training_autocast(device)
        self._loss_scales = FP16_LOSS_SCALES if is_fp16 else (1,)

    @property
    def is_read_due(self) -> bool:
        """Whether to call `losses` now. That waits for a GPU, so it is seldom due there."""
        return len(self._losses) >= (STEPS_BETWEEN_READS if self._embeddings.is_cuda else 1)

    def losses(self) -> list[float]:
        """Return the mean loss of each step since the last call, or raise if one is not finite."""
        losses, self._losses = torch.stack(self._losses).tolist() if self._losses else [], []
        if not all(map(math.isfinite, losses)):
            raise diverged()
        return losses

    def step(
        self,
        number: int,
        rate: float,
        texts: Batch,
        loss_of: LossOf,
        rng: np.random.Generator,
        with_fgm: bool = False,
    ) -> None:
        """Update the weights on a batch of `texts`, at the learning `rate` of step `number`."""
        distinct, places = np.unique(texts.ids, return_inverse=True)
        texts, reach = (
            Batch(places.astype(np.int32), texts.offsets),
            self._recipe.fgm_size * with_fgm,
        )
        self._losses.append(self._step(number, rate, distinct, texts, loss_of, rng, reach))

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
        rows = torch.from_numpy(distinct).to(self._embeddings.device, torch.int64)
        vectors, recipe = self._embeddings.index_select(0, rows), self._recipe
        kept = dropout_mask((len(rows), vectors.shape[1]), recipe.embedding_dropout, rng, vectors)
        dropout = dropout_mask((len(texts), self._features), recipe.head_dropout, rng, vectors)
        vectors *= kept

        for scale in self._loss_scales:
            backpropagate = partial(self._backpropagate, texts, dropout, loss_of, scale)
            loss, gradient = backpropagate(vectors, last=not reach)
            if reach:
                pushed = vectors + fgm_push(vectors, gradient, kept, reach)
                gradient += backpropagate(pushed, last=True)[1]
            if scale == 1 or self._unscaled(gradient, scale):
                break
        gradient[:, : self._fixed_columns] = 0
        self.optimiser.step(number, rate, rows, gradient.mul_(kept))
        return loss

    def _unscaled(self, gradient: Tensor, scale: float) -> bool:
        """Divide every gradient by `scale`. If one overflowed, clear them and return False."""
        weights = self._network.parameters()
        gradients = [gradient, *(weight.grad for weight in weights if weight.grad is not None)]
        torch._foreach_div_(gradients, scale)
        if not (is_finite := bool(torch.nn.utils.get_total_norm(gradients).isfinite())):
            self._network.zero_grad()
        return is_finite

    def _passes(self, texts: Batch) -> Iterator[tuple[Batch, Indices]]:
        """Yield this rank's share of the `texts` in passes, each with its places in the batch."""
        ranks = self._ranks
        # A rank with no text of its own gets the first, at no weight: the others wait for it.
        places = np.arange(ranks.rank if ranks.rank < len(texts) else 0, len(texts), ranks.count)
        share = texts.take(places) if ranks.count > 1 else texts
        most_tokens = GPU_PASS_TOKENS if on_gpu(self._embeddings) else PASS_TOKENS
        passes = max(1, -(-len(share.ids) // most_tokens))
        for run in share.runs(len(share.ids) // passes + int(share.lengths.max()), len(share)):
            yield run, places[: len(run)]
            places = places[len(run) :]

    def _backpropagate(
        self,
        texts: Batch,
        dropout: Tensor,
        loss_of: LossOf,
        scale: float,
        vectors: Tensor,
        last: bool,
    ) -> tuple[Tensor, Tensor]:
        """Add to the network's gradients. Return the loss, and the gradient of `vectors`."""
        ranks, parallel = self._ranks, self._parallel
        vectors = vectors.detach().requires_grad_()
        total, passes = vectors.new_zeros(()), list(self._passes(texts))
        for count, (run, places) in enumerate(passes, 1):
            is_last = last and count == len(passes)
            syncing = parallel.no_sync() if parallel and not is_last else nullcontext()
            with syncing, int8_products(self._recipe.in_int8):
                with self._autocast:
                    outputs = (parallel or self._network)(
                        run, vectors, dropout[places], self.layers
                    )
                loss = (ranks.rank < len(texts)) * loss_of(places)(outputs, vectors.device)
                # DistributedDataParallel averages over the ranks what has to be summed.
                (loss * (ranks.count * scale)).backward()
            total += loss.detach()
        assert vectors.grad is not None
        gradient = vectors.grad if ranks.count == 1 else ranks.sum_(vectors.grad / ranks.count)
        return ranks.sum_(total), gradient
