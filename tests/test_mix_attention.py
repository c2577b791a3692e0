import pytest
import torch
from kernel_cases import (
    assert_close,
    every_batch,
    every_precision,
    floats,
    mix_attention_weights,
    poisoned,
    ragged,
)

from fastcbm import _C, cpu
from fastcbm.ops import reference
from fastcbm.ops.padding import pad
from fastcbm.ops.parity import random


def check(precision, lengths, parameters):
    offsets, _ = ragged(lengths)
    x = random(offsets[-1], parameters[0].shape[2])
    padded, mask = pad(x, torch.tensor(offsets))
    expected, expected_received = reference.mix_attention(padded, mask, *parameters)

    pooled, received = poisoned(*expected.shape), poisoned(len(x), len(parameters[2]))
    attention = _C.MixAttention(cpu.kernels(precision), *map(floats, parameters), 2)
    attention.apply(floats(x), offsets, pooled, received, 2)
    return (pooled, expected), (received, expected_received[mask])


@every_precision
@every_batch
@pytest.mark.parametrize("shape", [(8, 64, 256), (3, 16, 48), (5, 80, 16)], ids=str)
def test_mix_attention(isa, precision, lengths, shape):
    for actual, expected in check(precision, lengths, mix_attention_weights(*shape)):
        assert_close(actual, expected, precision)


def test_scores_far_beyond_the_range_of_exp(isa):
    weight, bias, mixing = mix_attention_weights(4, 16, 32)
    for actual, expected in check("fp32", [5, 70], (weight, bias, 300 * mixing)):
        assert_close(actual, expected, "fp32", slack=30)


def test_the_reference_is_attention_over_mixed_queries():
    weight, bias, mixing = mix_attention_weights(4, 16, 32)
    x = random(9, 32)
    q, k, v = (x @ weight.mT + bias[:, None]).unbind()
    mixed = q * mixing.repeat_interleave(16, 1)[:, None]
    heads = (mixed @ k.T / 4).softmax(2) @ v.view(9, 4, 16).transpose(0, 1)
    for arguments in (x[None], None), pad(torch.cat([x, x, x]), torch.tensor([0, 9, 27])):
        pooled, received = reference.mix_attention(*arguments, weight, bias, mixing)
        torch.testing.assert_close(pooled[0], heads.mean(1).flatten())
        torch.testing.assert_close(received[0].sum(0), torch.ones(4).double())
