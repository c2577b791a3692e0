"""What the tests of the kernels share."""

import numpy as np
import pytest
import torch

from fastcbm.config import PRECISIONS
from fastcbm.text.batch import offsets_of

# The largest error, as a share of the largest value: a few roundings of each format.
TOLERANCE = {"fp32": 2**-17, "bf16": 2**-6, "int8": 2**-4.5}
WIDTH = 24
LENGTHS = {
    "short": [3, 0, 1, 2, 4, 5, 6, 0],
    "tile edges": [7, 11, 12, 13, 15, 16, 17, 23, 24, 25, 31, 32, 33, 47, 48, 49, 63, 64, 65, 97],
    "many": [1, 2, 3, 5] * 30,
    "past a window": [513, 2],
    "one": [45],
    "empty": [0],
}

every_precision = pytest.mark.parametrize("precision", PRECISIONS)
every_batch = pytest.mark.parametrize("lengths", LENGTHS.values(), ids=LENGTHS)


def random(*shape, scale=1.0):
    """float64 values that float32 holds exactly."""
    return (scale * torch.randn(shape)).double()


def floats(tensor):
    return tensor.detach().float().contiguous().numpy()


def poisoned(*shape):
    return np.full(shape, np.nan, np.float32)


def ragged(lengths, distinct=40):
    """Offsets, and a row for each token."""
    offsets = offsets_of(np.array(lengths))
    return offsets, torch.randint(distinct, (offsets[-1],), dtype=torch.int32).numpy()


def table_of(values, precision):
    if precision == "fp32":
        return floats(values)
    return values.to(torch.bfloat16).view(torch.uint16).numpy()


def assert_close(actual, expected, precision, slack=1):
    actual, expected = torch.as_tensor(actual).double(), expected.detach()
    assert actual.shape == expected.shape
    if expected.numel():
        error = (actual - expected).abs().max()
        assert error <= slack * TOLERANCE[precision] * expected.abs().max()  # False for NaN.


def conv_weights(windows, deep, channels):
    return (
        random(sum(windows), channels, WIDTH, scale=WIDTH**-0.5),
        random(len(windows), channels),
        random(deep, 2, channels, channels, scale=channels**-0.5),
        random(deep, channels),
    )


def lstm_weights(hidden):
    return (
        random(2, 4 * hidden, WIDTH, scale=WIDTH**-0.5),
        random(2, 4 * hidden, hidden, scale=hidden**-0.5),
        random(2, 4 * hidden, scale=0.5),
    )


def mix_attention_weights(heads, head_width, width):
    mixing = random(heads, heads, scale=heads**-0.5)
    mixing[0] = -mixing[0].abs()
    return (
        random(3, heads * head_width, width, scale=width**-0.5),
        random(3, heads * head_width, scale=0.3),
        mixing,
    )
