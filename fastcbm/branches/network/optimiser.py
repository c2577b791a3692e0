"""AdamW or SGD, for the network and the embedding rows that a step touched; and an average."""

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from fastcbm.architecture import Weights
from fastcbm.branches.network.recipes import Recipe
from fastcbm.nn.network import Network

BETAS, EPSILON = (0.9, 0.999), 1e-8
MOMENTUM, LONGEST_GRADIENT = 0.9, 5.0  # Of SGD.


class Optimiser:
    """Updates a `network` and its `embeddings` in place, as a `recipe` says."""

    def __init__(self, network: Network, embeddings: Tensor, recipe: Recipe) -> None:
        self._recipe = recipe
        every = dict(network.named_parameters())
        self._parameters = {name: value for name, value in every.items() if value.requires_grad}
        weights = {name: weight.detach() for name, weight in every.items()}
        self.weights = weights | {"embeddings": embeddings}
        self.average = {name: weight.clone() for name, weight in self.weights.items()}
        moments = ["first"] if recipe.optimiser == "sgd" else ["first", "second"]
        self._moments = dict(zip(moments, self._zeros(len(moments)), strict=True))

    def _zeros(self, count: int) -> list[dict[str, Tensor]]:
        weights = self.weights.items()
        return [{name: torch.zeros_like(weight) for name, weight in weights} for _ in range(count)]

    @property
    def _state(self) -> dict[str, Tensor]:
        groups = {"weights": self.weights, "average": self.average, **self._moments}
        return {
            f"{group}.{name}": tensor
            for group, tensors in groups.items()
            for name, tensor in tensors.items()
        }

    def snapshot(self) -> Weights:
        return {name: tensor.cpu().numpy() for name, tensor in self._state.items()}

    def restore(self, tensors: Weights) -> None:
        """Take its own tensors out of a checkpoint's."""
        for name, tensor in self._state.items():
            tensor.copy_(torch.from_numpy(tensors.pop(name)))

    def step(self, number: int, rate: float, rows: Tensor, row_gradients: Tensor) -> None:
        """Apply and clear the network's gradients, and those of the embeddings' `rows`."""
        gradients = {}
        for name, parameter in self._parameters.items():
            assert parameter.grad is not None
            gradients[name], parameter.grad = parameter.grad, None
        rates = self._rates(rate)
        if self._recipe.optimiser == "sgd":
            self._sgd_step(rates, gradients, rows, row_gradients)
        else:
            self._adam_step(number, rates, gradients, rows, row_gradients)

    def _rates(self, rate: float) -> dict[str, float]:
        return {name: rate * self._recipe.rates.get(name, 1) for name in self.weights}

    def _adam_step(
        self,
        number: int,
        rates: dict[str, float],
        gradients: dict[str, Tensor],
        rows: Tensor,
        row_gradients: Tensor,
    ) -> None:
        groups = self.weights, *self._moments.values()
        for name, gradient in gradients.items():
            tensors = (group[name] for group in groups)
            _adam(number, rates[name], self._recipe.weight_decay, gradient, *tensors)
        touched = [group["embeddings"].index_select(0, rows) for group in groups]
        _adam(number, rates["embeddings"], 0, row_gradients, *touched)
        for group, values in zip(groups, touched, strict=True):
            group["embeddings"].index_copy_(0, rows, values)

    def _sgd_step(
        self,
        rates: dict[str, float],
        gradients: dict[str, Tensor],
        rows: Tensor,
        row_gradients: Tensor,
    ) -> None:
        length = torch.nn.utils.get_total_norm([*gradients.values(), row_gradients])
        clip = LONGEST_GRADIENT / length.clamp(min=LONGEST_GRADIENT)
        for name, gradient in gradients.items():
            velocity = self._moments["first"][name].mul_(MOMENTUM).addcmul_(gradient, clip)
            self.weights[name].sub_(velocity, alpha=rates[name])
        table = self.weights["embeddings"]
        table.index_add_(0, rows, row_gradients.mul_(clip), alpha=-rates["embeddings"])

    def update_average(self, steps_since: int, number: int) -> None:
        share = steps_since / max(steps_since, self._recipe.average_span * number)
        torch._foreach_lerp_([*self.average.values()], [*self.weights.values()], share)


def _adam(
    number: int,
    rate: float,
    decay: float,
    gradient: Tensor,
    weight: Tensor,
    first: Tensor,
    second: Tensor,
) -> None:
    # The class `AdamW` cannot update some rows of a table, and it imports dynamo.
    steps = torch.full((), number - 1.0, device=weight.device)
    adamw(
        [weight],
        [gradient],
        [first],
        [second],
        [],
        [steps],
        fused=True,
        amsgrad=False,
        beta1=BETAS[0],
        beta2=BETAS[1],
        lr=rate,
        weight_decay=decay,
        eps=EPSILON,
        maximize=False,
    )
