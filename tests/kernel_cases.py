"""Holds what the tests of the kernels share."""

import numpy as np
import pytest
import torch

from fastcbm.config import PRECISIONS
from fastcbm.ops import conv, linear, lstm, mix_attention, parity
from fastcbm.text.batch import offsets_of

# The largest error, as a share of the largest value: a few roundings of each format.
TOLERANCE = {"fp32": 2**-17, "bf16": 2**-6, "int8": 2**-4.5}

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


def floats(tensor):
    return tensor.detach().float().contiguous().numpy()


def poisoned(*shape):
    return np.full(shape, np.nan, np.float32)


def ragged(lengths, distinct=parity.DISTINCT):
    """Return the offsets of texts of these lengths, and a row for each token."""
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
    return parity.conv_case([], windows, deep, channels, whole=False).inputs[1:]


def lstm_weights(hidden):
    return parity.lstm_case([], hidden).inputs[1:]


def mix_attention_weights(heads, head_width, width):
    return parity.mix_attention_case([], heads, head_width, width).inputs[1:]


def op_cases(dtype, device, for_gpu=False):
    """Return each torch op with arguments, in shapes that the CPU and a GPU both cover."""
    offsets, rows = (torch.tensor(array, device=device) for array in ragged([3, 0, 9]))

    def leaves(*tensors, dtype=dtype if for_gpu else torch.float32):
        return [tensor.to(device, dtype).requires_grad_() for tensor in tensors]

    def tokens(width):
        return *leaves(parity.random(parity.DISTINCT, width), dtype=dtype), rows, offsets

    x, *weights = leaves(parity.random(12, 16), *mix_attention_weights(4, 64, 16))
    product = linear.product, (x, *leaves(parity.random(3, 16), parity.random(3)), dtype, dtype)
    second = leaves(*conv_weights((2, 3), 1, 128)[1:])
    return [
        (conv.from_table, (*tokens(640), [2, 3], *second, None)),
        (lstm.from_table, (*tokens(1024), *leaves(lstm_weights(128)[1]), None, True)),
        (mix_attention.attend, (x, offsets, *weights, dtype)),
        *([] if for_gpu else [product]),
    ]
