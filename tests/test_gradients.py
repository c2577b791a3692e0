"""The torch ops: every gradient against the float64 reference, and torch's own checks."""

import pytest
import torch
from kernel_cases import (
    WIDTH,
    assert_close,
    conv_weights,
    every_batch,
    lstm_weights,
    mix_attention_weights,
    ragged,
    random,
)

from fastcbm.config import NetworkConfig
from fastcbm.nn.layers import FusedLayers, ReferenceLayers
from fastcbm.nn.network import Network
from fastcbm.ops import conv, linear, lstm, mix_attention, reference
from fastcbm.ops.padding import pad
from fastcbm.text.batch import Batch

training_precisions = pytest.mark.parametrize("precision", ["fp32", "bf16"])


def autocast(precision):
    return torch.autocast("cpu", enabled=precision == "bf16")


def assert_same_gradients(native, exact, inputs, precision):
    ours = [tensor.float().requires_grad_() for tensor in inputs]
    theirs = [tensor.clone().requires_grad_() for tensor in inputs]
    with autocast(precision):
        actual = native(*ours)
    expected = exact(*theirs)
    upstream = [random(*output.shape) for output in expected]
    torch.autograd.backward(actual, [gradient.float() for gradient in upstream])
    torch.autograd.backward(expected, upstream)
    for output, wanted in zip(actual, expected, strict=True):
        assert_close(output.detach(), wanted, precision)
    for mine, reference_input in zip(ours, theirs, strict=True):
        if reference_input.numel():
            assert_close(mine.grad, reference_input.grad, precision, slack=2)


def tokens(lengths):
    offsets, rows = ragged(lengths)
    return torch.tensor(rows), torch.tensor(offsets)


@training_precisions
@pytest.mark.parametrize(
    "shape", [(1, 1, 2), (7, 300, 77), (1100, 33, 17), (50, 530, 600)], ids=str
)
def test_linear(isa, precision, shape):
    rows, inputs, outputs = shape
    assert_same_gradients(
        lambda *arguments: [linear.linear(*arguments)],
        lambda *arguments: [torch.nn.functional.linear(*arguments)],
        [random(rows, inputs), random(outputs, inputs), random(outputs)],
        precision,
    )


@training_precisions
@every_batch
@pytest.mark.parametrize("shape", [((2, 3, 4, 5), 3, 144), ((1, 7), 2, 80), ((3,), 0, 16)], ids=str)
def test_conv(isa, precision, lengths, shape):
    # Rounding may pick another winner under the max, or the other side of a ReLU. Small integers
    # are exact in bf16; a text's ties go to its first position in the kernel and in torch's `max`.
    (rows, offsets), windows = tokens(lengths), shape[0]
    inputs = [random(40, WIDTH), *conv_weights(*shape)]
    inputs = [(tensor / tensor.abs().mean()).round().clamp(-1, 1) for tensor in inputs]
    assert_same_gradients(
        lambda vectors, *weights: [conv.conv(vectors, rows, offsets, windows, *weights)],
        lambda vectors, *weights: [reference.conv(*pad(vectors[rows], offsets), windows, *weights)],
        inputs,
        precision,
    )


@training_precisions
@every_batch
@pytest.mark.parametrize("hidden", [128, 48])
def test_lstm(isa, precision, lengths, hidden):
    rows, offsets = tokens(lengths)

    def exact(vectors, *weights):
        padded, mask = pad(vectors[rows], offsets)
        return [reference.lstm(padded, mask, *weights)[mask]]

    assert_same_gradients(
        lambda vectors, *weights: [lstm.lstm(vectors, rows, offsets, *weights)],
        exact,
        [random(40, WIDTH), *lstm_weights(hidden)],
        precision,
    )


@training_precisions
@every_batch
@pytest.mark.parametrize("shape", [(8, 64, 96), (3, 16, 48), (4, 80, 16)], ids=str)
def test_mix_attention(isa, precision, lengths, shape):
    _, offsets = tokens(lengths)

    def exact(x, *weights):
        padded, mask = pad(x, offsets)
        pooled, received = reference.mix_attention(padded, mask, *weights)
        return pooled, received[mask]

    assert_same_gradients(
        lambda x, *weights: mix_attention.mix_attention(x, offsets, *weights),
        exact,
        [random(sum(lengths), shape[2]), *mix_attention_weights(*shape)],
        precision,
    )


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
def test_gradients_repeat_bit_for_bit(precision):
    case = *small_network(), FusedLayers, precision
    first = network_gradients(*case)
    for _ in range(10):
        assert all(map(torch.equal, network_gradients(*case), first))


def op_cases(dtype):
    rows, offsets = tokens([3, 0, 9])

    def leaves(tensors):
        return [tensor.float().requires_grad_() for tensor in tensors]

    def table(width):
        return torch.randn(40, width, dtype=dtype, requires_grad=True)

    attention = leaves([random(12, 16), *mix_attention_weights(2, 16, 16)])
    return [
        (linear.product, (*leaves([random(5, 7), random(3, 7), random(3)]), dtype, dtype)),
        (
            conv.from_table,
            (table(80), rows, offsets, [2, 3], *leaves(conv_weights((2, 3), 1, 16)[1:])),
        ),
        (lstm.from_table, (table(128), rows, offsets, *leaves(lstm_weights(16)[1:2]))),
        (mix_attention.attend, (attention[0], offsets, *attention[1:], dtype)),
    ]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_opcheck(dtype):
    for op, arguments in op_cases(dtype):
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
