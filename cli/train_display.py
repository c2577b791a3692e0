"""The summary of a trained model."""

from collections.abc import Sequence
from pathlib import Path

from fastcbm.branches.network.encoder import SHIPPED_NAME
from fastcbm.config import RunSettings
from fastcbm.config.sizes import size_text
from fastcbm.progress import ClassOverview
from fastcbm.records.labels import label_name
from fastcbm.runtime.cascade import Cascade
from fastcbm.runtime.engine import resolve_precision
from fastcbm.runtime.model import Model, TrainingRecord

from .render import print_table, say

MOST_NAMED, TEXT_WIDTH = 20, 72


def summarise(model: Model, path: Path, seconds: float) -> None:
    """Print what was trained, and how well it did."""
    record = model.training
    labels = f", {len(model.labels):,} labels" if model.labels else ""
    size = size_text(path.stat().st_size)
    rows = [
        ("Model", f"{path}: {model.arch}, {model.task}{labels}, {size}"),
        ("Texts", _texts(record)),
    ]
    if record.labellers:
        rows.append(("Learnt from", "; ".join(record.labellers)))
    if record.valid_score is None:
        rows.append(("Accuracy", "unknown, since no labelled text could measure it"))
    else:
        low, high = record.valid_interval
        score = f"{record.valid_score:.2%} (95% interval: {low:.1%} to {high:.1%})"
        rows.append((f"Validation {record.metric}", score))
        others = {
            "the teacher": record.teacher_score,
            "without guessed labels": record.first_score,
            "the model's agreement": record.agreement,
        }
        others[f"without --max-size, in {size_text(record.whole_bytes or 0)}"] = record.whole_score
        if len(record.branch_scores) > 1:
            for name, alone in record.branch_scores.items():
                others[f"{model.branches[name].title} alone"] = alone
        rows += [(f"  {name}", f"{x:.2%}") for name, x in others.items() if x is not None]
    if record.never_predicted:
        names = ", ".join(map(label_name, record.never_predicted[:MOST_NAMED]))
        more = len(record.never_predicted) - MOST_NAMED
        rows.append(("Never predicted", names + (f" and {more:,} more" if more > 0 else "")))
    if record.encoder and record.encoder != SHIPPED_NAME:
        rows.append(("Encoder", record.encoder))
    if record.method:
        rows.append(("Method", record.method))
    elif record.epochs:
        rows.append(("Best epoch", f"{record.best} of {record.epochs[-1].number}"))
    if model.is_dense:
        precision = resolve_precision(model, RunSettings())
        changed = model.changed_labels.get(precision)
        is_measured = changed is not None and record.train_texts
        fidelity = f", changing about {changed:.2%} of fp32's answers" if is_measured else ""
        rows.append(("Classifies in", precision + fidelity))
    if model.task != "regression" and not record.calibrated:
        few = "no labelled text" if record.valid_score is None else "few texts"
        rows.append(("Scores", f"roughly calibrated, as {few} could be held out"))
    if model.cascade:
        rows.append(("With --fast", _with_fast(model.cascade)))
    print_table([*rows, ("Time", f"{seconds:,.0f} s")], stderr=True)


def _with_fast(cascade: Cascade) -> str:
    share, middle = cascade.safe_share, cascade.middle
    said = f"the network takes {share:.0%} of the texts"
    if middle and middle.threshold is not None:
        return f"{said}, and its Bi-LSTM {middle.share:.0%}"
    if cascade.intervals and cascade.blend.task == "regression":
        return f"{said}, or with a filter those near its cut"
    return said + ", as validation could not show that fewer would do" * (share == 1)


def _texts(record: TrainingRecord) -> str:
    parts = [f"{record.train_texts:,} learnt" if record.train_texts else "none"]
    if record.folds > 1 and record.agreement is None:
        parts[0] += f", cross-validated in {record.folds} folds"
    elif record.valid_texts:
        parts[0] += f", {record.valid_texts:,} validated on"
    parts += [f"{record.unlabelled_texts:,} had no label"] * bool(record.unlabelled_texts)
    parts += [f"{record.augmented_texts:,} are changed copies"] * bool(record.augmented_texts)
    return "; ".join(parts)


def show_classes(classes: Sequence[ClassOverview]) -> None:
    """Print each class's share and typical texts. With many classes, print one text for each."""
    rows = []
    for one in classes:
        texts = [_start(text) for text in one.texts] or [""]
        rows.append((label_name(one.label), f"{one.share:.1%}", texts[0]))
        rows += [("", "", text) for text in texts[1:] if len(classes) <= MOST_NAMED]
    if rows:
        say("")
        print_table(rows, ("Class", "Share", "Typical texts"), stderr=True, names=3)


def _start(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= TEXT_WIDTH else text[: TEXT_WIDTH - 3] + "..."
