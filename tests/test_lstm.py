import pytest
import torch
from kernel_cases import (
    assert_close,
    every_batch,
    every_precision,
    floats,
    lstm_weights,
    poisoned,
    ragged,
    table_of,
)

from fastcbm import _C, cpu
from fastcbm.ops import reference
from fastcbm.ops.padding import pad
from fastcbm.ops.parity import WIDTH, random


def check(precision, lengths, hidden, vectors):
    inputs, recurrent, bias = lstm_weights(hidden)
    offsets, rows = ragged(lengths)
    padded, mask = pad(vectors[rows], torch.tensor(offsets))
    expected = reference.lstm(padded, mask, inputs, recurrent, bias)[mask]

    table = table_of(vectors @ inputs.flatten(0, 1).T + bias.flatten(), precision)
    x = poisoned(*expected.shape)
    _C.Lstm(cpu.kernels(precision), floats(recurrent), 2).apply(table, rows, offsets, x, 2)
    assert_close(x, expected, precision)


@every_precision
@every_batch
@pytest.mark.parametrize("hidden", [256, 48])
def test_lstm(isa, precision, lengths, hidden):
    check(precision, lengths, hidden, random(40, WIDTH))


@every_precision
def test_saturated_gates(isa, precision):
    check(precision, [200], 16, random(40, WIDTH, scale=1e4))


def test_the_reference_is_torch_s_lstm_on_each_text_alone():
    inputs, recurrent, bias = lstm_weights(16)
    module = torch.nn.LSTM(WIDTH, 16, bidirectional=True).double().requires_grad_(False)
    for direction, stock in enumerate(module.all_weights):
        for target, source in zip(stock, (inputs, recurrent, bias, 0 * bias), strict=True):
            target.copy_(source[direction])
    texts = [random(5, WIDTH), random(2, WIDTH)]
    expected = [sum(module(text)[0].chunk(2, 1)) for text in texts]
    padded, mask = pad(torch.cat(texts), torch.tensor([0, 5, 7]))
    torch.testing.assert_close(
        reference.lstm(padded, mask, inputs, recurrent, bias)[mask], torch.cat(expected)
    )
    torch.testing.assert_close(
        reference.lstm(padded[:1], None, inputs, recurrent, bias)[0], expected[0]
    )
