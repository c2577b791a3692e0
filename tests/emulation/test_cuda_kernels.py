"""Tests the CUDA kernels against the float64 reference, under the shim and on any GPU."""

import json
import shutil
from contextlib import nullcontext
from dataclasses import replace

import emulator
import probing
import pytest
import torch
from kernel_cases import op_cases

import fastcbm
from fastcbm import gpu
from fastcbm.branches.network import gpu_backend
from fastcbm.config import NetworkConfig, RunSettings
from fastcbm.jobs import Job, classify_files
from fastcbm.ops import parity, self_check
from fastcbm.ops.cuda import kernels, launch
from fastcbm.runtime import engine

CPU = torch.device("cpu")
BATCHES = {
    "short": [3, 0, 1, 2, 4, 5, 6, 0, 1, 1],
    "tile edges": [7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65],
    "a block exactly": [127, 126, 1],
    "one": [1],
    "empty": [0],
}
CASES = {
    "conv": parity.conv_case,
    "conv, narrow": lambda lengths: parity.conv_case(lengths, (1, 7), 2, 128),
    "conv, plain": lambda lengths: parity.conv_case(lengths, (3,), 0, 128),
    "lstm": parity.lstm_case,
    "lstm, narrow": lambda lengths: parity.lstm_case(lengths, 128),
    "mix_attention": parity.mix_attention_case,
    "mix_attention, narrow": lambda lengths: parity.mix_attention_case(lengths, 4, 64, 40),
}
both_dtypes = pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float16], ids=["bf16", "fp16"]
)


@pytest.mark.parametrize("lengths", BATCHES.values(), ids=BATCHES)
@pytest.mark.parametrize("name", CASES)
def test_forward_and_backward(device, name, lengths):
    # Each instance of a kernel runs in the other dtype in the self-check.
    dtype = torch.float16 if "narrow" in name else torch.bfloat16
    assert parity.excess_error(CASES[name](lengths), dtype, device) < 1


@pytest.mark.parametrize("name", ["conv, narrow", "lstm, narrow", "mix_attention, narrow"])
def test_past_a_window(device, name):
    assert parity.excess_error(CASES[name]([513, 2]), torch.bfloat16, device) < 1


@pytest.mark.parametrize("op", ["conv", "lstm", "mix_attention"])
def test_the_self_check_passes(device, op):
    assert self_check.check(op, device) == "passed"


@both_dtypes
def test_conv_on_values_that_round(device, dtype):
    case = parity.conv_case([20, 1, 140], whole=False)
    ours, exact = case.run(True, dtype, device)[0], case.run(False, torch.float64, CPU)[0]
    assert (ours - exact).abs().max() < 2 * (case.run(False, dtype, CPU)[0] - exact).abs().max()


@both_dtypes
def test_scores_far_beyond_the_range_of_exp(device, dtype):
    case = parity.mix_attention_case([5, 40], 4, 64, 16)
    case = replace(case, inputs=[*case.inputs[:3], 100 * case.inputs[3]])
    assert parity.excess_error(case, dtype, device) < 1


@pytest.mark.parametrize("name", ["conv", "lstm", "mix_attention"])
def test_a_run_repeats_bit_for_bit(device, name):
    case = CASES[name]([9, 40, 3] * (100 if device.type == "cuda" else 1))
    first = case.run(True, torch.bfloat16, device)
    for _ in range(20 if device.type == "cuda" else 1):
        assert all(map(torch.equal, case.run(True, torch.bfloat16, device), first))


@pytest.mark.parametrize("in_clusters", [True, False])
@pytest.mark.parametrize("hidden", [128, 256])
def test_more_texts_than_the_lstm_runs_at_once(device, monkeypatch, hidden, in_clusters):
    native, texts = launch.native(), 3001
    if device.type == "cpu":
        native.set_card(99 << 10, hidden // 32, in_clusters)
        monkeypatch.setattr(kernels, "UNSORTED_TEXTS", 8)
        texts = 19
    elif not in_clusters:
        monkeypatch.setattr(native, "has_clusters", lambda _: False)
    case = parity.lstm_case([text * 7 % 6 for text in range(texts)], hidden)
    assert parity.excess_error(case, torch.bfloat16, device) < 1


def test_opcheck(device):
    for op, arguments in op_cases(torch.bfloat16, device, for_gpu=True):
        assert set(torch.library.opcheck(op, arguments).values()) == {"SUCCESS"}


@pytest.mark.emulated
@pytest.mark.parametrize("name", ["conv", "lstm", "mix_attention"])
def test_every_card_gives_the_same_bits(module, name):
    case, results = CASES[name]([70, 3]), []
    for card in emulator.CARDS:
        with emulator.emulating(module, card):
            results.append(case.run(True, torch.bfloat16, CPU))
    assert all(all(map(torch.equal, result, results[0])) for result in results)


FAULTS = {
    "no barrier before the gates are read": (
        "lstm",
        "lstm.cu",
        "          sync_block();\n          float sums",
        "          float sums",
    ),
    "no wait for the weights": (
        "conv",
        "conv.cu",
        "wait_older_copies();",
        "if (step) wait_older_copies();",
    ),
    "a tap off by one": (
        "conv",
        "conv.cu",
        "table_rows[tokens[i] + k]",
        "table_rows[tokens[i] + k / 2]",
    ),
    "a key off by one": (
        "mix_attention",
        "mix_attention.cu",
        ">= sweep.length) mixed",
        "> sweep.length) mixed",
    ),
    "no barrier before dS is read": (
        "mix_attention",
        "mix_attention_backward.cu",
        "sync_block();\n    uint32_t a",
        "uint32_t a",
    ),
}


@pytest.mark.emulated
@pytest.mark.parametrize(("op", "file", "right", "wrong"), FAULTS.values(), ids=FAULTS)
def test_a_planted_fault_is_caught(objects, tmp_path, op, file, right, wrong):
    source = emulator.CSRC / "cuda" / file
    planted = shutil.copyfile(source, tmp_path / file)
    assert source.read_text().count(right) == 1
    planted.write_text(source.read_text().replace(right, wrong))
    faulty = emulator.link(
        (objects | {source: emulator.compile_object(planted, tmp_path)}).values(), tmp_path
    )
    with emulator.emulating(faulty):
        assert "self-check failed" in self_check.check(op, CPU)


def test_mma_is_a_matrix_product_in_the_manual_s_layout(device):
    a, b = probing.given().view(2, 8, 4, 8).float()
    left = a.view(8, 4, 2, 2, 2).permute(3, 0, 2, 1, 4).reshape(16, 16)
    right = b[..., :4].view(8, 4, 2, 2).permute(2, 1, 3, 0).reshape(16, 8)
    expected = (left @ right).view(2, 8, 4, 2).permute(1, 2, 0, 3).reshape(32, 4) + torch.arange(
        1, 5
    )
    for results in probing.probe(device).values():
        assert torch.equal(
            torch.tensor(results, dtype=torch.int32)[:, 8:12].view(torch.float32), expected
        )


@pytest.mark.emulated
@pytest.mark.skipif(
    not probing.RECORDING.exists(),
    reason="no GPU has recorded its primitives yet: bench/gpu.py does",
)
def test_the_shim_gives_what_a_gpu_gave(module):
    with emulator.emulating(module):
        assert probing.probe(CPU) == json.loads(probing.RECORDING.read_text())["results"]


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("arch", "free_bytes"),
    [
        ("cbm", 0),
        *(
            (arch, 1 << 40)
            for arch in ("cbm", "cnn", "bilstm-attention", "mcnn-bilstm", "serial", "cnn-svm")
        ),
    ],
)
def test_the_gpu_path_of_classify(module, example, monkeypatch, tmp_path, arch, free_bytes):
    network = NetworkConfig(channels=128, hidden=128, heads=4, window_tokens=16)
    classifier = fastcbm.Classifier(
        arch=arch, embeddings="none", network=network, epochs=2, precision="fp32", device="cpu"
    )
    texts = [*example[0][:11], "", " ".join(example[0][:4])]
    expected = classifier.fit(*example).predict_proba(texts).max(1)

    stand_ins = {
        "Stream": id,
        "stream": nullcontext,
        "synchronize": id,
        "mem_get_info": lambda _: (free_bytes, 0),
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(gpu, "is_chosen", lambda _: True)
    monkeypatch.setattr(gpu_backend, "current_gpu", lambda: CPU)
    monkeypatch.setattr(gpu_backend.GpuBackend, "batch_bytes", 300)
    monkeypatch.setattr(gpu_backend, "STREAMS", 1)  # The shim runs one launch at a time.
    (tmp_path / "in").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    with emulator.emulating(module):
        on_gpu = engine.Engine(classifier.model, RunSettings("bf16"))
        classify_files(on_gpu, Job([tmp_path / "in"], tmp_path / "out"))
    scores = [
        json.loads(line)["predicted_score"] for line in (tmp_path / "out").read_text().splitlines()
    ]
    assert scores.pop(11) is None
    assert scores == pytest.approx([*expected[:11], expected[12]], abs=0.02)
