"""Runs the same model on PyTorch, ONNX Runtime and OpenVINO, in every form worth timing."""

import copy
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from pathlib import Path

# Set before the imports, which would otherwise report their use.
os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", NNCF_CI="1", ORT_DISABLE_TELEMETRY="1")

import nncf
import numpy as np
import onnxruntime
import openvino
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic

from fastcbm import cpu
from fastcbm.benchmarks.cases import DenseNetwork

# Takes batches of token ids, and returns the logits of the last.
Runner = Callable[[list[np.ndarray]], np.ndarray]

logging.disable(logging.WARNING)
warnings.simplefilter("ignore")


def runners(
    dense: DenseNetwork,
    batches: list[np.ndarray],
    threads: int,
    folder: Path,
    held_to_avx2: bool,
    only_fastest: bool,
) -> Iterator[tuple[str, Runner]]:
    """Yield each peer, compiled for the batches' shape. A peer may come in several forms."""
    torch.set_num_threads(threads)
    example, exported = torch.from_numpy(batches[0]), folder / "fp32.onnx"
    _export(dense, example, exported)
    model = openvino.Core().read_model(exported)
    with redirect_stdout(None):  # Its progress bars.
        int8 = nncf.quantize(model, nncf.Dataset(batches), subset_size=4)
    has_bf16 = cpu.build().has_bf16_dot
    forms = [("int8", int8, "f32")] + has_bf16 * [("int8", int8, "bf16")]
    if not only_fastest:
        yield from _torch_forms(dense, example, has_bf16)
        if not held_to_avx2:  # It has no switch for the instruction set.
            yield from _onnx_runtime_forms(exported, threads)
        forms.insert(0, ("bf16", model, "bf16") if has_bf16 else ("fp32", model, "f32"))
    for name, form, floats in forms:
        # Several streams score several batches at once, which one text at a time rules out.
        for streams in {1, threads if len(example) > 1 else 1}:
            yield f"OpenVINO {name}", _openvino(form, floats, threads, streams)


def _torch_forms(
    dense: DenseNetwork, example: torch.Tensor, has_bf16: bool
) -> Iterator[tuple[str, Runner]]:
    for name, dtype in [("fp32", torch.float32)] + has_bf16 * [("bf16", torch.bfloat16)]:
        module = copy.deepcopy(dense).to(dtype)
        yield f"torch {name}", _torch(module)
        with torch.no_grad():
            frozen = torch.jit.freeze(torch.jit.trace(module, example, check_trace=False))
        yield f"torch {name}", _torch(frozen)


def _onnx_runtime_forms(exported: Path, threads: int) -> Iterator[tuple[str, Runner]]:
    yield "ONNX Runtime fp32", _onnx_runtime(exported, threads)
    quantised = exported.with_name("int8.onnx")
    for weight_type in (QuantType.QInt8, QuantType.QUInt8):
        quantize_dynamic(
            exported, quantised, ["MatMul", "Gemm", "LSTM", "Conv"], weight_type=weight_type
        )
        yield "ONNX Runtime int8", _onnx_runtime(quantised, threads)


def _export(dense: DenseNetwork, example: torch.Tensor, path: Path) -> None:
    traced = path.with_suffix(".traced")
    with torch.no_grad():
        torch.onnx.export(dense, (example,), traced, input_names=["ids"], dynamo=False)
    # Folds the slices of weights into constants, without which the quantisers would pass them by.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(traced, options, ["CPUExecutionProvider"])


def _torch(module: Callable[[torch.Tensor], torch.Tensor]) -> Runner:
    @torch.no_grad()
    def run(batches: list[np.ndarray]) -> np.ndarray:
        return [module(torch.from_numpy(ids)) for ids in batches][-1].float().numpy()

    return run


def _onnx_runtime(path: Path, threads: int) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda batches: [session.run(None, {"ids": ids})[0] for ids in batches][-1]


def _openvino(model: openvino.Model, floats: str, threads: int, streams: int) -> Runner:
    config = {
        "INFERENCE_PRECISION_HINT": floats,
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": streams,
    }
    compiled = openvino.Core().compile_model(model, "CPU", config)
    if streams == 1:
        request = compiled.create_infer_request()
        return lambda batches: [request.infer([ids], share_inputs=True)[0] for ids in batches][-1]

    queue = openvino.AsyncInferQueue(compiled, 2 * streams)

    def run(batches: list[np.ndarray]) -> np.ndarray:
        for ids in batches:
            last = queue.get_idle_request_id()
            queue.start_async([ids])
        queue.wait_all()
        return queue[last].get_output_tensor().data.copy()

    return run
