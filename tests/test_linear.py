import numpy as np
import pytest
import torch
from kernel_cases import assert_close, every_precision, floats, poisoned

from fastcbm import _C, cpu
from fastcbm.ops.parity import random


@every_precision
@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"), [(1, 1, 2), (7, 300, 77), (97, 50, 65), (200, 384, 128)]
)
@pytest.mark.parametrize("order", "CF")
def test_linear(isa, precision, rows, inputs, outputs, order):
    x, weight, bias = random(rows, inputs), random(outputs, inputs), random(outputs)
    out = poisoned(rows, outputs)
    left, right = (np.asarray(floats(matrix), order=order) for matrix in (x, weight))
    _C.Linear(cpu.kernels(precision), right, floats(bias), 2).apply(left, out, 2)
    assert_close(out, x @ weight.T + bias, precision)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("order", "CF")
def test_int8_does_not_saturate_at_its_extremes(isa, sign, order):
    ones, out = np.ones((16, 64), np.float32, order), poisoned(16, 16)
    _C.Linear(cpu.kernels("int8"), sign * ones, np.zeros(16, np.float32), 1).apply(ones, out, 1)
    assert_close(out, torch.full((16, 16), sign * 64.0), "int8")
