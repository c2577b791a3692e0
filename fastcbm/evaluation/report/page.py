"""Fills the report's template."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from fastcbm.evaluation.excerpts import excerpt
from fastcbm.evaluation.labels import LabelTally, check_precision, weakest_first
from fastcbm.evaluation.metrics import FIGURE_NAMES, Labelled, Metrics, evaluate
from fastcbm.evaluation.report import charts
from fastcbm.evaluation.report.evidence import Evidence
from fastcbm.progress import SILENT, Progress
from fastcbm.records.files import atomic_path, check_writable
from fastcbm.records.labels import label_name
from fastcbm.runtime.engine import Engine
from fastcbm.runtime.explanation import explained

MOST_MATRIX_LABELS = MOST_CURVES = 100
MOST_TABLE_LABELS = 2000


class Matrix(NamedTuple):
    """A confusion matrix has a row of `counts` for each true label."""

    labels: list[str]
    counts: list[list[int]]
    supports: list[int]


def evaluate_to_report(
    engine: Engine,
    batches: Iterable[Labelled],
    path: Path,
    title: str,
    target_precision: float | None = None,
    *,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> Metrics:
    """Score a model on labelled texts, write the HTML report, and return the figures.

    Parameters
    ----------
    engine, batches, progress
        As in `evaluate`. A mistake shows its file and line if it came from `read_batches`, and
        else its row, counted from 1.
    path : Path
        The page to write.
    title : str
        The page's heading.
    target_precision : float | None
        The precision for which each label's threshold is shown. None shows no thresholds.
    overwrite : bool
        Whether an existing page may be replaced.
    """
    check_writable(path, overwrite, streams=False)
    if target_precision is not None:
        check_precision(target_precision)
    model, evidence = engine.model, Evidence(engine.model)
    metrics = evaluate(engine, batches, evidence, progress)
    facts: dict[str, Any] = {
        "title": title,
        "model": model,
        "metrics": metrics,
        "figure_names": FIGURE_NAMES,
        "precision": engine.precision,
        "sampled": evidence.sampled,
        "mistakes": list(_mistakes(engine, evidence)),
        "dial": (dial := evidence.dial(engine)),
        "dial_chart": dial and charts.dial(dial),
    }
    if metrics.labels:
        facts |= _of_labels(metrics.labels, evidence, list(map(label_name, model.labels)))
        facts["target"] = target_precision
        facts["thresholds"] = target_precision and metrics.labels.thresholds(target_precision)
    else:
        facts["scatter"] = charts.scatter(*evidence.true_and_predicted())
    if epochs := model.training.epochs:
        best = model.training.best
        facts["losses"] = charts.losses(epochs, best)
        facts["scores"] = charts.validation_scores(epochs, best, model.training.metric)

    loader = jinja2.PackageLoader(__package__, ".")
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    page = templates.get_template("page.html").render(facts)
    with atomic_path(path, overwrite) as partial:
        partial.write_bytes(page.encode(errors="replace"))  # JSON allows half a character.
    return metrics


def _of_labels(tally: LabelTally, evidence: Evidence, known: list[str]) -> dict[str, Any]:
    weakest = weakest_first(tally.by_label())
    curved = [row.label for row in weakest if row.seen and row.support][:MOST_CURVES]
    curves = [evidence.precision_recall(known.index(label)) for label in curved]
    return {
        "labels": weakest[:MOST_TABLE_LABELS],
        "label_count": len(weakest),
        "confusions": tally.confusions(15),
        "matrix": _matrix(tally),
        "curves": charts.precision_recall(evidence.precision_recall(None), curves),
        "legend": list(zip(curved, charts.COLOURS, strict=False)),
        "reliability": charts.reliability(tally.calibration()),
    }


def _matrix(tally: LabelTally) -> Matrix:
    """Return the confusion matrix of all labels, or of the most confused."""
    labels, involved = tally.by_label(), Counter[str]()
    counts = {(row.label, row.label): round(row.recall * row.support) for row in labels}
    for pair in tally.confusions():
        counts[pair.label, pair.predicted] = pair.count
        involved.update({pair.label: pair.count, pair.predicted: pair.count})
    worst = set(sorted(labels, key=lambda row: -involved[row.label])[:MOST_MATRIX_LABELS])
    shown = [row for row in labels if row in worst]
    keys = [row.label for row in shown]
    rows = [[counts.get((true, given), 0) for given in keys] for true in keys]
    return Matrix(keys, rows, [row.support for row in shown])


def _mistakes(engine: Engine, evidence: Evidence) -> Iterator[dict[str, Any]]:
    scores = explained(engine, [text for text, _ in evidence.mistakes])
    labels, values = engine.model.labels, scores.values()
    given = list(scores.ranked(scores.given()))
    for row, (text, target) in enumerate(evidence.mistakes):
        yield {
            "place": evidence.places[row],
            "true": target,
            "label": [labels[number] for number in given[row] if labels],
            "scores": values[row, given[row]].tolist(),
            "pieces": excerpt(text, scores.spans[row] if scores.spans else []),
        }
