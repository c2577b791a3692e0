"""The loss of each task, in torch."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor
from torch.nn import functional

from fastcbm.config import Head
from fastcbm.data.objective import Objective
from fastcbm.nn.layers import uploaded
from fastcbm.text.batch import Indices


class Loss(NamedTuple):
    """This is the loss of some texts, with its data apart, so that a CUDA graph can replay it.

    Rows of zeros in the arrays add nothing to the loss, so they can stand for padding.
    """

    function: Callable[..., Tensor]
    """It takes a network's outputs, and then each array as a tensor."""
    of_texts: Sequence[NDArray[Any]]
    of_tokens: Sequence[NDArray[Any]] = ()

    def __call__(self, outputs: Any, device: torch.device) -> Tensor:
        arrays = *self.of_texts, *self.of_tokens
        return self.function(outputs, *(uploaded(array, device) for array in arrays))


def _squared_error(outputs: Tensor, wanted: Tensor, costs: Tensor) -> Tensor:
    return (costs * (outputs - wanted).square()).sum()


def _squared_hinge(outputs: Tensor, inside: Tensor, outside: Tensor) -> Tensor:
    return ((1 - outputs).relu().square() * inside + (1 + outputs).relu().square() * outside).sum()


def _logistic(outputs: Tensor, inside: Tensor, outside: Tensor) -> Tensor:
    return (functional.softplus(-outputs) * inside + functional.softplus(outputs) * outside).sum()


def cross_entropy(outputs: Tensor, negated_costs: Tensor) -> Tensor:
    """Return the softmax loss of `outputs`. `negated_costs` are weighted targets, negated."""
    return (outputs.log_softmax(1) * negated_costs).sum()


def task_loss(
    objective: Objective, rows: Indices, head: Head, scale: float = 1, dtype: DTypeLike = np.float32
) -> Loss:
    """Return the summed loss of these `rows`, times `scale`. An SVM's is the squared hinge."""
    wanted = objective.soft_targets(rows)
    inside, outside = (scale * costs for costs in objective.costs(rows))
    function: Callable[..., Tensor]
    if objective.task == "regression":
        function, arrays = _squared_error, [wanted, inside]
    elif head == "svm" or objective.task == "multi-label":
        function = _squared_hinge if head == "svm" else _logistic
        arrays = [wanted * inside, (1 - wanted) * outside]
    else:
        function, arrays = cross_entropy, [wanted * -inside]
    return Loss(function, [array.astype(dtype) for array in arrays])


def summed_loss(
    objective: Objective, outputs: Tensor, rows: Indices, head: Head = "softmax"
) -> Tensor:
    """Add up the losses of the `outputs` for these `rows`."""
    dtype = np.float64 if outputs.dtype == torch.float64 else np.float32
    return task_loss(objective, rows, head, dtype=dtype)(outputs, outputs.device)
