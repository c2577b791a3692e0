"""Tests every op's gradients against the float64 reference, and with torch's checks."""

import numpy as np
import pytest
import torch
from kernel_cases import (
    assert_close,
    every_batch,
    op_cases,
    ragged,
)

from fastcbm import cpu
from fastcbm.config import NetworkConfig
from fastcbm.nn.layers import FusedLayers, ReferenceLayers
from fastcbm.nn.network import Network
from fastcbm.ops import linear, parity
from fastcbm.ops.library import int8_products
from fastcbm.ops.parity import random
from fastcbm.text.batch import Batch

training_precisions = pytest.mark.parametrize("precision", ["fp32", "bf16"])


def autocast(precision):
    return torch.autocast("cpu", enabled=precision == "bf16")


def check(case, precision):
    dtype, host = torch.float32 if precision == "fp32" else torch.bfloat16, torch.device("cpu")
    ours, exact = case.run(True, dtype, host), case.run(False, torch.float64, host)
    for index, (actual, expected) in enumerate(zip(ours, exact, strict=True)):
        is_gradient = index >= len(ours) - len(case.inputs)
        assert_close(actual, expected, precision, slack=2 if is_gradient else 1)


def tokens(lengths):
    offsets, rows = ragged(lengths)
    return torch.tensor(rows), torch.tensor(offsets)


@training_precisions
@pytest.mark.parametrize(
    "shape", [(1, 1, 2), (7, 300, 77), (1100, 33, 17), (50, 530, 600)], ids=str
)
def test_linear(isa, precision, shape):
    rows, inputs, outputs = shape
    forms = (
        lambda _, __, *given, op=op: [op(*given)]
        for op in (linear.linear, torch.nn.functional.linear)
    )
    check(
        parity.Case(
            *forms, [random(rows, inputs), random(outputs, inputs), random(outputs)], *tokens([1])
        ),
        precision,
    )


@training_precisions
@every_batch
@pytest.mark.parametrize("shape", [((2, 3, 4, 5), 3, 144), ((1, 7), 2, 80), ((3,), 0, 16)], ids=str)
def test_conv(isa, precision, lengths, shape):
    check(parity.conv_case(lengths, *shape), precision)


@training_precisions
def test_conv_behind_a_sparse_relu(isa, precision):
    case = parity.conv_case([1, 0, 2, 9, 30, 64], (2, 3), 2, 144)
    case.inputs[2] -= 8
    check(case, precision)


@training_precisions
@every_batch
@pytest.mark.parametrize("hidden", [128, 48])
def test_lstm(isa, precision, lengths, hidden):
    check(parity.lstm_case(lengths, hidden), precision)


@training_precisions
@every_batch
@pytest.mark.parametrize("shape", [(8, 64, 96), (3, 16, 48), (4, 80, 16)], ids=str)
def test_mix_attention(isa, precision, lengths, shape):
    check(parity.mix_attention_case(lengths, *shape), precision)


def small_network():
    config = NetworkConfig(channels=32, hidden=32, heads=4, head_width=16, window_tokens=20)
    offsets, rows = ragged([3, 0, 45, 1, 20] * 8)
    return Network(config, 20, 3), Batch(rows, offsets), torch.randn(60, 20)


def network_gradients(network, texts, embeddings, layers, precision="fp32"):
    embeddings = embeddings.to(network.output_bias.dtype).detach().requires_grad_()
    with autocast(precision):
        logits = network(texts, embeddings, layers=layers)
    upstream = torch.randn(logits.shape, generator=torch.manual_seed(1)).to(logits)
    return torch.autograd.grad(logits, [embeddings, *network.parameters()], upstream)


def test_the_fused_network_trains_as_the_reference_does():
    network, *inputs = small_network()
    fused = network_gradients(network, *inputs, FusedLayers)
    exact = network_gradients(network.double(), *inputs, ReferenceLayers)
    for actual, expected in zip(fused, exact, strict=True):
        assert_close(actual, expected, "fp32", slack=4)


@training_precisions
def test_gradients_in_int8_are_close_and_unbiased(isa, precision):
    case = *small_network(), FusedLayers, precision
    usual = network_gradients(*case)
    with int8_products():
        rough = network_gradients(*case)
    assert torch.equal(rough[0], usual[0]) != cpu.build().has_int8_dot
    names = ["embeddings", *dict(case[0].named_parameters())]
    for name, actual, expected in zip(names, rough, usual, strict=True):
        # Rounding picks another winner under some maxima, which moves a whole gradient.
        slack = 3 if name.startswith(("embeddings", "conv")) else 1
        assert (actual - expected).norm() <= 0.06 * slack * expected.norm()
        assert abs((actual * expected).sum() / expected.square().sum() - 1) < 0.01


def test_a_window_that_repeats_has_the_gradient_of_one():
    network, texts, embeddings = small_network()
    once, twice = (
        Batch(np.tile(texts.ids[:20], times), np.array([0, 20 * times])) for times in (1, 2)
    )
    gradients = [
        network_gradients(network, text, embeddings, FusedLayers) for text in (twice, once)
    ]
    for actual, expected in zip(*gradients, strict=True):
        assert_close(actual, expected.double(), "fp32")


@training_precisions
def test_gradients_repeat_bit_for_bit(precision):
    case = *small_network(), FusedLayers, precision
    first = network_gradients(*case)
    for _ in range(10):
        assert all(map(torch.equal, network_gradients(*case), first))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_opcheck(dtype):
    for op, arguments in op_cases(dtype, "cpu"):
        assert set(torch.library.opcheck(op, arguments).values()) == {"SUCCESS"}


@training_precisions
def test_the_ops_compile_to_one_graph(precision):
    network, texts, embeddings = small_network()
    layers = FusedLayers(network.config, network.weights, embeddings)
    embedded = layers.embed(texts)

    def features(tokens):
        return layers.fuse(layers.conv(tokens), layers.mix_attention(layers.lstm(tokens)))

    with autocast(precision):
        compiled = torch.compile(features, fullgraph=True, backend="aot_eager")
        results = [run(embedded) for run in (compiled, features)]
    assert torch.equal(*results)
    gradients = [
        torch.autograd.grad(result.square().sum(), network.lstm_bias)[0] for result in results
    ]
    assert torch.equal(*gradients)
