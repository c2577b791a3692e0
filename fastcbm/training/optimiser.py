"""AdamW for the network, Adam for the embedding rows that a step touched, and a running average."""

import torch
from torch import Tensor

from fastcbm.nn.network import Network
from fastcbm.training.recipes import Recipe

BETAS, EPSILON = (0.9, 0.999), 1e-8


class Optimiser:
    """All its state is the tensors in `state`, which a checkpoint saves and loads in place."""

    def __init__(self, network: Network, embeddings: Tensor, recipe: Recipe) -> None:
        self._recipe = recipe
        self._parameters = dict(network.named_parameters())
        weights = {name: weight.detach() for name, weight in self._parameters.items()}
        self.weights = weights | {"embeddings": embeddings}
        self.average = {name: weight.clone() for name, weight in self.weights.items()}
        self._first = {name: torch.zeros_like(weight) for name, weight in self.weights.items()}
        self._second = {name: torch.zeros_like(weight) for name, weight in self.weights.items()}

    @property
    def state(self) -> dict[str, Tensor]:
        groups = {
            "weights": self.weights,
            "average": self.average,
            "first": self._first,
            "second": self._second,
        }
        return {
            f"{group}.{name}": tensor
            for group, tensors in groups.items()
            for name, tensor in tensors.items()
        }

    def step(self, number: int, rate: float, rows: Tensor, row_gradients: Tensor) -> None:
        """Apply and clear the network's gradients, and those of the embeddings' `rows`."""
        recipe = self._recipe
        for name, parameter in self._parameters.items():
            assert parameter.grad is not None
            moments = self._first[name], self._second[name]
            scaled = rate * recipe.rates.get(name, 1)
            _adam(number, scaled, recipe.weight_decay, parameter.grad, self.weights[name], *moments)
            parameter.grad = None

        tables = [group["embeddings"] for group in (self.weights, self._first, self._second)]
        touched = [table.index_select(0, rows) for table in tables]
        _adam(number, rate * recipe.rates["embeddings"], 0, row_gradients, *touched)
        for table, values in zip(tables, touched, strict=True):
            table.index_copy_(0, rows, values)

    def update_average(self, steps_since: int, number: int) -> None:
        share = min(1, steps_since / (self._recipe.average_span * number))
        for name, weight in self.weights.items():
            self.average[name].lerp_(weight, share)


def _adam(
    number: int,
    rate: float,
    decay: float,
    gradient: Tensor,
    weight: Tensor,
    first: Tensor,
    second: Tensor,
) -> None:
    # The kernel behind `AdamW(fused=True)`. That class cannot update some rows of a table, and
    # imports dynamo.
    step = torch.full((), float(number), device=weight.device)
    torch._fused_adamw_(
        [weight],
        [gradient],
        [first],
        [second],
        [],
        [step],
        lr=rate,
        beta1=BETAS[0],
        beta2=BETAS[1],
        weight_decay=decay,
        eps=EPSILON,
        amsgrad=False,
        maximize=False,
    )
