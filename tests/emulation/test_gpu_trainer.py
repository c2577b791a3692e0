"""Tests a training step on the CUDA kernels, under the shim and on any GPU."""

import copy
from collections import Counter
from dataclasses import replace
from functools import partial

import emulator
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from fastcbm import presets
from fastcbm.branches.network import gpu_self_check, trainer
from fastcbm.branches.network.gpu_self_check import (
    CLASSES,
    SGD,
    WIDTH,
    WORDS,
    classes_in_turn,
    excess_error,
    random_batch,
)
from fastcbm.branches.network.gpu_trainer import GpuTrainer, trainer_for
from fastcbm.branches.network.recipes import RECIPES
from fastcbm.config import SIZES
from fastcbm.data.batches import token_uses
from fastcbm.nn.graphs import bucket
from fastcbm.nn.network import Network
from fastcbm.nn.ranks import Ranks
from fastcbm.ops import library
from fastcbm.ops.cuda import launch
from fastcbm.text.batch import Batch
from fastcbm.training.pretraining.student import Student, imitation_loss
from fastcbm.training.pretraining.targets import Targets

SMALL = SIZES["small"]


def on_kernels(network, table, recipe, device):
    made = trainer_for(
        copy.deepcopy(network).to(device), table.to(device, copy=True), recipe, Ranks(device)
    )
    assert isinstance(made, GpuTrainer)
    return made


def step(stepper, number, texts, rate=1e-2):
    stepper.step(number, rate, texts, classes_in_turn, np.random.default_rng(number), with_fgm=True)


def weights_of(stepper):
    return {name: weight.to("cpu", copy=True) for name, weight in stepper.optimiser.weights.items()}


@pytest.mark.parametrize(
    "arch", ["cbm", "cnn", "bilstm-attention", "mcnn-bilstm", "mcnn-bilstm-attention", "serial"]
)
def test_a_step_moves_the_weights_as_plain_pytorch_does(device, arch):
    config = presets.network_of(arch, replace(SMALL, window_tokens=4))
    network = Network(config, WIDTH, CLASSES)
    assert excess_error(network, [random_batch([5, 0, 11, 1, 2])], device) < 1


def test_fgm_and_several_passes_on_batches_that_share_a_graph(device, monkeypatch):
    monkeypatch.setattr(trainer, "GPU_PASS_TOKENS", 10)
    batches = [random_batch([6, 5, 6, 5], seed) for seed in range(2)]
    network, recipe = Network(SMALL, WIDTH, CLASSES), replace(SGD, fgm_size=0.3)
    assert excess_error(network, batches, device, recipe) < 1


def test_a_step_of_pretraining(device):
    texts, rng = random_batch([5, 11, 1, 2]), np.random.default_rng(0)
    vectors = (rng.normal(size=(len(texts), 16)) / 4).astype(np.float16)
    targets = Targets(texts, vectors, rng.integers(-127, 127, (len(texts.ids), 8), np.int8))
    student = Student(SMALL, WIDTH, 16, 8)
    assert excess_error(student, [texts], device, SGD, partial(imitation_loss, targets)) < 1


def test_the_self_check_passes(device):
    assert gpu_self_check.check(device) == "passed"


def test_a_step_that_loses_a_gradient_is_caught(device, monkeypatch):
    add = GpuTrainer._add

    def without_the_last(self, vectors, results):
        add(self, vectors, [*results[:-1], 0 * results[-1]])

    monkeypatch.setattr(GpuTrainer, "_add", without_the_last)
    network = Network(presets.network_of("cnn", SMALL), WIDTH, CLASSES)
    assert excess_error(network, [random_batch([5, 2])], device) > 1


def test_a_batch_of_empty_texts_moves_no_embedding(device):
    table = torch.randn(WORDS, WIDTH)
    stepper = on_kernels(Network(SMALL, WIDTH, CLASSES), table, RECIPES["default"], device)
    step(stepper, 1, random_batch([0, 0]))
    assert stepper.losses()[0] > 0
    assert torch.equal(weights_of(stepper)["embeddings"], table)


def test_the_adam_kernel_is_torch_s_adamw(device):
    network, table = Network(SMALL, WIDTH, CLASSES), torch.randn(WORDS, WIDTH)
    recipe = replace(RECIPES["plain"], weight_decay=0.5)
    ours = on_kernels(network, table, recipe, device).optimiser
    plain = trainer.Optimiser(network, table, recipe)
    for number, rows in enumerate(torch.tensor([[1, 4, 7], [0, 4, 29], [4, 5, 7]]), 1):
        for name, weight in network.named_parameters():
            weight.grad = torch.randn_like(weight) * 10.0**-number
            ours.parts(ours.gradients)[name].copy_(weight.grad)
        kept, d_rows = torch.randint(2, (4, WIDTH)) * 2.0, torch.randn(4, WIDTH)
        ours.apply(number, 0.1, *(tensor.to(device) for tensor in (rows.int(), kept, d_rows)))
        plain.step(number, 0.1, rows, (kept * d_rows)[:3])
    expected = plain.snapshot()
    for name, actual in ours.snapshot().items():
        np.testing.assert_allclose(actual, expected[name], rtol=1e-4, atol=1e-6, err_msg=name)


def test_dropout_drops_its_share_anew_at_each_step(device):
    config = presets.network_of("cnn", SMALL)
    stepper = on_kernels(
        Network(config, 400, CLASSES), torch.ones(WORDS, 400), RECIPES["plain"], device
    )
    drawn = []
    for number in (1, 2):
        step(stepper, number, Batch(np.arange(16, dtype=np.int32), np.arange(17)), rate=0)
        drawn.append(
            [stepper._vectors(16).rounded.float().cpu(), stepper._head_mask(18).cpu().clone()]
        )
    for first, second, share in zip(*drawn, (0.2, 0.5), strict=True):
        assert first.mean() == pytest.approx(1, abs=0.07)
        assert (first == 0).float().mean() == pytest.approx(share, abs=0.04)
        assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(share**2, abs=0.03)


@pytest.mark.gpu
@pytest.mark.parametrize("longest", [60, 1500])
def test_training_repeats_bit_for_bit(longest):
    network, table = Network(SIZES["paper"], WIDTH, CLASSES), torch.randn(WORDS, WIDTH)
    runs = []
    for _ in range(3):
        stepper = on_kernels(network, table, RECIPES["default"], torch.device("cuda", 0))
        for number in range(1, 30):
            lengths = np.random.default_rng(number).integers(longest, size=64)
            step(stepper, number, random_batch(lengths, number), rate=1e-3)
        runs.append([*weights_of(stepper).values(), torch.tensor(stepper.losses())])
    assert all(all(map(torch.equal, run, runs[0])) for run in runs)


class Work(TorchDispatchMode):
    """This counts torch's ops that would be a launch, or a wait, on a GPU."""

    def __init__(self):
        super().__init__()
        self.ops = Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        if function.namespace == "fastcbm":
            with self:
                return library.cuda_kernel(name)(*args, **kwargs or {})
        if not (function.is_view or "empty" in name or name == "_unsafe_view"):
            self.ops[name] += 1
        return function(*args, **kwargs or {})


def warm_step(device, recipe):
    network, texts = Network(SMALL, WIDTH, CLASSES), random_batch([3, 2, 3])
    stepper = on_kernels(network, torch.randn(WORDS, WIDTH), RECIPES[recipe], device)
    step(stepper, 1, texts)
    return lambda: step(stepper, 2, texts)


@pytest.mark.emulated
@pytest.mark.parametrize(("recipe", "most"), [("plain", 60), ("default", 120)])
def test_a_step_has_few_launches_and_reads_nothing_back(module, monkeypatch, recipe, most):
    with emulator.emulating(module):
        take_step, work = warm_step(torch.device("cpu"), recipe), Work()
        before = module.launches()
        with monkeypatch.context() as patch, work:
            run = launch.launch

            def unseen(*arguments):
                with _disable_current_modes():
                    run(*arguments)

            patch.setattr(launch, "launch", unseen)
            take_step()
    assert not work.ops.keys() & {"_local_scalar_dense", "nonzero", "index", "equal"}
    assert 40 < work.ops.total() + module.launches() - before <= most, work.ops


@pytest.mark.gpu
@pytest.mark.parametrize("recipe", ["plain", "default", "paper"])
def test_a_step_never_waits_for_the_gpu(recipe):
    take_step = warm_step(torch.device("cuda", 0), recipe)
    torch.cuda.set_sync_debug_mode("error")
    try:
        take_step()
    finally:
        torch.cuda.set_sync_debug_mode("default")


@given(st.lists(st.integers(0, 9)), st.integers(10, 12))
def test_token_uses_group_the_tokens_by_row(rows, count):
    ends, order = np.split(token_uses(np.int32(rows), count), [count])
    groups = [group.tolist() for group in np.split(order, ends[:-1])]
    assert groups == [[at for at, its in enumerate(rows) if its == row] for row in range(count)]


@given(st.integers(1, 1 << 20), st.sampled_from([4, 8]))
def test_a_bucket_adds_little(size, per_doubling):
    assert size <= bucket(size, per_doubling) <= size * (1 + 1 / per_doubling)
    assert bucket(bucket(size, per_doubling), per_doubling) == bucket(size, per_doubling)
