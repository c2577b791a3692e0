"""The optimiser on a GPU, where all the weights lie end to end, so that one launch updates them."""

from itertools import accumulate

import torch
from torch import Tensor

from fastcbm.branches.network.optimiser import BETAS, EPSILON, Optimiser
from fastcbm.branches.network.recipes import Recipe
from fastcbm.nn.network import Network
from fastcbm.nn.ranks import Ranks
from fastcbm.ops.cuda import launch


class GpuOptimiser(Optimiser):
    """This moves the weights of a `network` into one tensor, and has another for their gradients.

    Attributes
    ----------
    flat : Tensor
        The weights.
    gradients : Tensor
        Their gradients, in the same layout, and behind them the `loss`.
    """

    def __init__(self, network: Network, embeddings: Tensor, recipe: Recipe, ranks: Ranks) -> None:
        step, weights = launch.native().WEIGHT_STEP, dict(network.named_parameters())
        self._shapes = {name: weight.shape for name, weight in weights.items()}
        sizes = (-(-weight.numel() // step) * step for weight in weights.values())
        self._starts = [0, *accumulate(sizes)]
        self.flat = embeddings.new_zeros(self._starts[-1])
        self.gradients = embeddings.new_zeros(len(self.flat) + step)
        self.loss = self.gradients[len(self.flat)]
        for name, part in self.parts(self.flat).items():
            weights[name].data = part.copy_(weights[name].detach())
        ranks.sum_(self.flat.mul_(ranks.leads))  # All start from the first rank's weights.
        super().__init__(network, embeddings, recipe)

    def parts(self, flat: Tensor) -> dict[str, Tensor]:
        """Return each weight's view of a tensor that is laid out as `flat` is."""
        places = zip(self._shapes.items(), self._starts, strict=False)
        return {name: flat[at : at + shape.numel()].view(shape) for (name, shape), at in places}

    def _zeros(self, count: int) -> list[dict[str, Tensor]]:
        self._flat_moments = self.flat.new_zeros(count, len(self.flat))
        self._table_moments = self.flat.new_zeros(count, *self.weights["embeddings"].shape)
        moments = zip(self._flat_moments, self._table_moments, strict=True)
        return [self.parts(flat) | {"embeddings": table} for flat, table in moments]

    def apply(self, number: int, rate: float, rows: Tensor, kept: Tensor, d_rows: Tensor) -> None:
        """Apply `gradients`, and for the embeddings' `rows` the first of `d_rows` times `kept`."""
        rates = self._rates(rate)
        if self._recipe.optimiser == "sgd":
            self._sgd_step(rates, self.parts(self.gradients), rows, (d_rows * kept)[: len(rows)])
            return
        *network_rates, table_rate = rates.values()
        tensors = self.flat, self.gradients, self.weights["embeddings"], rows, kept, d_rows
        moments = self._flat_moments, self._table_moments
        constants = table_rate, self._recipe.weight_decay, BETAS, EPSILON, number
        launch.launch(
            "adam", torch.float32, *tensors, *moments, self._starts, network_rates, *constants
        )
