from itertools import pairwise

import numpy as np
import pytest
import torch
from kernel_cases import (
    assert_close,
    conv_weights,
    every_batch,
    every_precision,
    floats,
    poisoned,
    ragged,
    table_of,
)

from fastcbm import _C, cpu
from fastcbm.ops import reference
from fastcbm.ops.padding import pad
from fastcbm.ops.parity import WIDTH, random


@every_precision
@every_batch
@pytest.mark.parametrize(
    ("windows", "deep", "channels"), [((2, 3, 4, 5), 3, 256), ((1, 7), 2, 80), ((3,), 0, 16)]
)
def test_conv(isa, precision, lengths, windows, deep, channels):
    first, *rest = conv_weights(windows, deep, channels)
    vectors, (offsets, rows) = random(40, WIDTH), ragged(lengths)
    expected = reference.conv(*pad(vectors[rows], torch.tensor(offsets)), windows, first, *rest)

    table = table_of(vectors @ first.flatten(0, 1).T, precision)
    pooled = poisoned(*expected.shape)
    _C.Conv(cpu.kernels(precision), windows, *map(floats, rest), 2).apply(
        table, rows, offsets, pooled, 2
    )
    assert_close(pooled, expected, precision)


@every_precision
@pytest.mark.parametrize("channels", [256, 80])
def test_texts_that_the_relu_leaves_sparse_wholly_or_at_first(isa, precision, channels):
    windows, (offsets, rows) = (2, 3), ragged([1, 0, 2, 9, 30, 31, 64] * 3, distinct=20)
    first, first_bias, *second = conv_weights(windows, 2, channels)
    first_bias = first_bias / 4 - 3.5  # This leaves about 2% of a quiet token's values.
    vectors = torch.cat([random(20, WIDTH), 5 * random(20, WIDTH)])
    rows[np.arange(len(rows)) % 90 > 70] += 20
    weights = first_bias, *second
    expected = reference.conv(*pad(vectors[rows], torch.tensor(offsets)), windows, first, *weights)

    table = table_of(vectors @ first.flatten(0, 1).T, precision)
    conv = _C.Conv(cpu.kernels(precision), windows, *map(floats, weights), 1)
    pooled, alone = poisoned(*expected.shape), poisoned(1, expected.shape[1])
    conv.apply(table, rows, offsets, pooled, 1)
    for text, (start, end) in enumerate(pairwise(offsets)):
        assert_close(pooled[text], expected[text], precision)
        conv.apply(table, rows[start:end], np.int64([0, end - start]), alone, 3)
        assert np.array_equal(alone[0], pooled[text])


def test_the_reference_is_the_formula():
    first, first_bias, second, second_bias = conv_weights((2, 3), 1, 16)
    x = random(2, WIDTH)
    extended = torch.cat([x, torch.zeros(3, WIDTH)])

    def layer(taps, bias, inputs, t):
        return (sum(tap @ inputs[t + k] for k, tap in enumerate(taps)) + bias).relu()

    plain = [layer(first[:2], first_bias[0], extended, t) for t in range(2)]
    inner = [layer(first[2:], first_bias[1], extended, t) for t in range(3)]
    deep = [layer(second[0], second_bias[0], inner, t) for t in range(2)]
    expected = torch.cat([torch.maximum(*plain), torch.maximum(*deep)])
    actual = reference.conv(x[None], None, (2, 3), first, first_bias, second, second_bias)
    torch.testing.assert_close(actual[0], expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rows": np.int32([0, 4])}, "inside the table"),
        ({"rows": np.int32([-1, 0])}, "inside the table"),
        ({"rows": np.int64([0, 1])}, "dtype"),
        ({"offsets": np.int64([0, 3])}, "must rise"),
        ({"offsets": np.int64([0, 5, 2])}, "must rise"),
        ({"table": np.zeros((4, 32), np.uint16)}, "dtype"),
        ({"table": np.zeros((4, 64), np.float32)[:, ::2]}, "contiguous"),
        ({"pooled": poisoned(2, 16)}, r"shape \(1, 16\)"),
    ],
)
def test_the_binding_refuses_what_would_read_or_write_astray(change, message):
    conv = _C.Conv(cpu.kernels("fp32"), [2], *map(floats, conv_weights([2], 1, 16)[1:]), 1)
    good = {
        "table": np.zeros((4, 32), np.float32),
        "rows": np.int32([0, 3]),
        "offsets": np.int64([0, 2]),
        "pooled": poisoned(1, 16),
    }
    conv.apply(*good.values(), 1)
    with pytest.raises(ValueError, match=message):
        conv.apply(*(good | change).values(), 1)
