"""A hash of a run's data and settings, by which `resume` knows its own checkpoints and output."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import xxhash

from fastcbm.data.targets import Classes
from fastcbm.runtime.model_file import model_checksum
from fastcbm.training.plan import Plan
from fastcbm.training.reading import Rows


def fingerprint(plan: Plan, rows: Rows, pool: Sequence[str], teacher: str | None) -> str:
    """Hash what a path holds and not the path itself, since a run may move.

    `pool` is the unlabelled texts, and `teacher` the identity of the teacher.
    """
    inherits_table = plan.init and plan.init.is_dense
    pathless = {
        "embeddings": None if inherits_table else contents_of(plan.settings.embeddings),
        "init": model_checksum(plan.init) if plan.init else None,
        "teacher": teacher,
        "classes": asdict(plan.classes),
        "encoder": plan.encoder.fingerprint if plan.encoder else "none",
        "stop_words": plan.cleaning.stop_words,
    }
    facts = [asdict(plan.settings) | pathless, rows.targets.task, rows.targets.labels]
    digest = rows.corpus.content_hash.copy()
    digest.update(json.dumps(facts).encode())
    for text in pool:
        digest.update(json.dumps(text).encode())
    for values in rows.targets.signatures(), rows.targets.weights, rows.valid:
        digest.update(values.data)
    if isinstance(rows.targets, Classes) and rows.targets.probabilities is not None:
        digest.update(rows.targets.probabilities.tobytes())
    return digest.hexdigest()


def contents_of(source: str | None) -> str | None:
    """Hash the file or the folder that `source` names. Any other name stands for itself."""
    if not (source and Path(source).exists()):
        return source
    digest = xxhash.xxh3_128()
    for path in filter(Path.is_file, [Path(source), *sorted(Path(source).glob("*"))]):
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()
