import json
from pathlib import Path
from typing import Annotated, Any

import typer

from fastcbm import __version__, cpu, gpu
from fastcbm.config import RunSettings
from fastcbm.cores import usable_cores
from fastcbm.runtime.engine import resolve_precision
from fastcbm.runtime.model import Model
from fastcbm.runtime.model_file import load_model

from . import options
from .render import print_table


def info(
    model: Annotated[
        Path | None, typer.Option("--model", "-m", metavar="FILE", help="Describe this model too.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Show what this machine runs, and what a model holds.

    Example: fastcbm info -m model.fcbm
    """

    facts: dict[str, Any] = {
        "version": __version__,
        "cpu_isa": cpu.build().isa,
        "supported_isas": cpu.supported_isas(),
        "fast_precisions": cpu.fast_precisions(),
        "threads": usable_cores(),
        "cuda_architectures": gpu.architectures(),
    } | _live_path()
    if model:
        facts |= _describe(load_model(model))
    if as_json:
        print(json.dumps(facts))
    else:
        print_table((name, _plain(value)) for name, value in facts.items() if value is not None)


def _live_path() -> dict[str, Any]:
    if not gpu.is_chosen("auto"):
        return {"device": "cpu"}
    import torch

    from fastcbm.ops.cuda.self_check_results import PASSED, results

    found = results(torch.cuda.current_device()).items()
    paths = {
        op: "CUDA kernel" if result == PASSED else f"plain PyTorch ({result})"
        for op, result in found
    }
    return {"device": "cuda", "gpu": torch.cuda.get_device_name(), "gpu_paths": paths}


def _describe(model: Model) -> dict[str, Any]:
    record, of_branches = model.training, [branch.facts() for branch in model.branches.values()]
    cleaning = {name: value for name, value in vars(model.rules.cleaning).items() if value}
    alone = {f"{branch} alone": score for branch, score in record.branch_scores.items()}
    return {
        "arch": model.arch,
        "head": None if model.task == "regression" else model.head,
        "preprocessing": cleaning or None,
        "network": None,
        "ngram_features": None,
        "teacher": record.teacher,
        "encoder": record.encoder,
        "embeddings": record.embeddings,
        **{name: fact for facts in of_branches for name, fact in facts.items()},
        "task": model.task,
        "labels": model.labels,
        "text_fields": record.text_fields or None,
        "label_fields": record.label_fields or None,
        "validation": None
        if record.valid_score is None
        else {record.metric: record.valid_score} | alone,
        "fast_network_share": model.cascade and model.cascade.safe_share,
        "changed_labels": model.changed_labels,
        "auto_precision": resolve_precision(model, RunSettings()),
    }


def _plain(value: object) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{name} {_plain(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value)) or "none"
    return f"{value:.2%}" if isinstance(value, float) else str(value)
