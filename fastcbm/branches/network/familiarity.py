"""How near a text lies to the classes that a pretrained network was trained on.

It is the cosine between what the last layer reads of the text and the nearest class mean.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcbm.text.batch import Floats

MEANS = "class_means"
LEAST_FAMILIARITY = 1e-3  # Zero is kept for a text of which a branch knows nothing.


def class_means(features: Floats, members: NDArray[np.bool_]) -> Floats:
    """Return the direction of each class, given which texts' `features` are its `members`.

    Each is taken halfway to the mean of all, since a text may be of their kind and yet unlike the
    few examples of its own class.
    """
    means = unit(members.T.astype(np.float32) @ unit(features))
    return unit(means + unit(means.mean(axis=0, keepdims=True)))


def unit(vectors: NDArray[Any]) -> NDArray[Any]:
    """Scale each row of `vectors` to length 1. A row of zeros stays so."""
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
