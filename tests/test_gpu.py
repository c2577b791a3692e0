"""Tests choosing a GPU, checking its kernels, and running on it. Those marked `gpu` need one."""

import json
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from kernel_cases import op_cases

import fastcbm
from fastcbm import gpu
from fastcbm.branches.network import gpu_backend
from fastcbm.example import EXAMPLE_PATH
from fastcbm.ops.cuda import self_check_results


def test_without_a_gpu_auto_is_the_cpu_and_cuda_is_an_error(run, model_path):
    facts = json.loads(run("info", "--json", "-m", model_path).stdout)
    assert (facts["device"], facts["cuda_architectures"]) == ("cpu", gpu.architectures())
    assert facts["cpu_isa"] in facts["supported_isas"]
    for command in (["train"], ["classify", "-", "-m", model_path]):
        assert "--device cpu" in run(*command, "--device", "cuda", status=2).stderr


@pytest.fixture
def driver(monkeypatch):
    """Fake a build for CUDA 13, and a driver that has some `version` and `cards`."""
    driver = SimpleNamespace(cards=1, version=13020)
    cuda = SimpleNamespace(driver=lambda: (driver.cards, driver.version, 13000))
    monkeypatch.setattr(gpu, "_C", SimpleNamespace(CUDA_ARCHITECTURES="80-real,90", cuda=cuda))
    gpu._has_usable_gpu.cache_clear()
    yield driver
    gpu._has_usable_gpu.cache_clear()


@pytest.mark.parametrize(
    ("cards", "version", "usable", "chosen", "said"),
    [
        (1, 13020, True, True, None),
        (0, 0, True, False, None),
        (1, 13020, False, False, "not the GPU: this torch"),
        (0, 12040, True, False, "the driver has CUDA 12, and the kernels were built for 13"),
    ],
)
def test_auto_takes_a_gpu_that_works_and_says_once_why_not(
    driver, monkeypatch, recwarn, cards, version, usable, chosen, said
):
    driver.cards, driver.version = cards, version
    monkeypatch.setattr(torch.cuda, "is_available", lambda: usable)
    assert gpu.architectures() == ["sm_80", "sm_90"]
    assert [gpu.is_chosen(device) for device in ("auto", "auto", "cpu")] == [chosen, chosen, False]
    assert [said in str(warning.message) for warning in recwarn] == [True] * bool(said)


def test_a_command_s_warning_is_one_plain_line(driver, command, model_path):
    driver.cards, driver.version = 0, 12040
    said = command(f"classify {EXAMPLE_PATH} -m {model_path}").err
    assert said.startswith("Warning: fastcbm runs on the CPU, not the GPU: the driver has CUDA 12")


@pytest.fixture
def card(driver, monkeypatch, tmp_path):
    """Fake a card whose self-check prints each op's entry in `outcomes`, and crashes at a None."""
    card = SimpleNamespace(
        name="A",
        capability=(8, 0),
        outcomes=dict.fromkeys(self_check_results.OPS, "passed"),
        checks=0,
    )

    def self_check(command, **_):
        card.checks += 1
        output = ""
        for op in command[command.index("0") + 1 :]:
            if card.outcomes[op] is None:
                break
            output += f"{op}: {card.outcomes[op]}\n"
        return SimpleNamespace(
            stdout=output.encode(), stderr=b"Traceback\nRuntimeError: no memory\n"
        )

    def usable():
        monkeypatch.setattr(self_check_results, "_known", {})  # As in a new process.
        monkeypatch.setattr(self_check_results, "_said", set())
        return [op for op in self_check_results.OPS if self_check_results.may_run(op, 0, True)]

    card.usable = usable
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(subprocess, "run", self_check)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: card.capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: card.name)
    return card


def test_a_failed_kernel_is_not_used_and_the_result_is_remembered(card):
    card.outcomes["lstm"] = "its self-check failed"
    for _ in range(2):
        with pytest.warns(
            UserWarning, match="lstm in plain PyTorch on this GPU: its self-check failed"
        ):
            assert card.usable() == ["conv", "mix_attention"]
    assert card.checks == 1
    card.name, card.outcomes["lstm"] = "B", "passed"
    assert card.usable() == list(self_check_results.OPS)


def test_a_crash_costs_one_kernel_and_is_tried_again(card):
    card.outcomes["conv"] = None
    with pytest.warns(UserWarning, match=r"crashed or hung \(RuntimeError: no memory"):
        assert card.usable() == ["lstm", "mix_attention"]
    card.outcomes["conv"] = "passed"
    assert card.usable() == list(self_check_results.OPS)


@pytest.mark.parametrize(
    ("capability", "version", "reason"), [((7, 5), 13000, "fp16"), ((8, 0), 12080, "the driver")]
)
def test_an_old_card_or_driver_gets_one_warning(card, driver, recwarn, capability, version, reason):
    card.capability, driver.version = capability, version
    assert card.usable() == []
    assert not self_check_results.may_run("conv", 0, False)
    (warning,) = recwarn
    assert "conv, lstm, mix_attention in plain PyTorch" in str(warning.message)
    assert reason in str(warning.message)
    assert card.checks == 0


def test_a_shape_with_no_kernel_gets_one_warning(card, recwarn):
    card.usable()
    assert not any(self_check_results.may_run("lstm", 0, False) for _ in range(2))
    (warning,) = recwarn
    assert "lstm in plain PyTorch on the GPU: no kernel has its shape" in str(warning.message)


@pytest.fixture
def cudnn():
    """Set one of torch's newer precision switches, as a user's program may."""
    cudnn = torch.backends.cudnn
    before, cudnn.rnn.fp32_precision = cudnn.rnn.fp32_precision, "ieee"
    yield cudnn
    cudnn.rnn.fp32_precision = before


def test_tf32_is_switched_off_and_back_whatever_the_program_has_set(cudnn):
    before = cudnn.conv.fp32_precision
    with gpu_backend._without_tf32():
        assert (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == ("ieee", "ieee")
    assert cudnn.conv.fp32_precision == before != "ieee"


@pytest.mark.gpu
def test_every_kernel_is_live():
    assert set(self_check_results.results(0).values()) == {"passed"}


@pytest.mark.gpu
@pytest.mark.parametrize("index", range(3))
def test_a_side_stream_and_a_cuda_graph_give_the_same_bits(index):
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        op, arguments = op_cases(torch.bfloat16, "cuda", for_gpu=True)[index]
        leaves = [value for value in arguments if getattr(value, "requires_grad", False)]

        def step():
            result = op(*arguments)
            result = result if isinstance(result, torch.Tensor) else result[0]
            return [result.detach(), *torch.autograd.grad(result.float().square().sum(), leaves)]

        step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        captured = step()
    leaves[0].detach().neg_()
    graph.replay()
    torch.cuda.synchronize()
    assert all(map(torch.equal, captured, step()))


@pytest.mark.gpu
@pytest.mark.parametrize("trained_on", ["cpu", "cuda"])
def test_a_model_runs_on_the_other_device(example, tmp_path, cudnn, trained_on):
    texts, labels = example
    fastcbm.Classifier(embeddings="none", epochs=8, device=trained_on).fit(texts, labels).save(
        tmp_path / "m"
    )
    texts = [*texts, "", " ".join(texts)]
    on_cpu = fastcbm.load(tmp_path / "m", device="cpu", precision="fp32")
    assert (on_cpu.predict(example[0]) == labels).mean() > 0.8
    for precision in ("bf16", "fp32"):
        on_gpu = fastcbm.load(tmp_path / "m", device="cuda", precision=precision)
        np.testing.assert_allclose(
            on_gpu.predict_proba(texts), on_cpu.predict_proba(texts), atol=0.03
        )
