"""Shows `evaluate`'s result, as tables or as one JSON object."""

from typing import Any

from fastcbm.evaluation.labels import LabelTally, weakest_first
from fastcbm.evaluation.metrics import FIGURE_NAMES, Metrics
from fastcbm.runtime.engine import Engine

from .render import counted, print_table, say, sent_on

MOST_LABELS, CONFUSIONS, JSON_CONFUSIONS, SHOWN_BINS = 100, 10, 100, 5


def as_object(result: Metrics, target: float | None) -> dict[str, Any]:
    """Return the `result` for JSON, with thresholds if there is a `target` precision."""
    facts = result.figures | vars(result)
    del facts["figures"], facts["labels"]
    if not (tally := result.labels):
        return facts
    lists: dict[str, list[Any]] = {
        "labels": tally.by_label(),
        "confusions": tally.confusions(JSON_CONFUSIONS),
        "calibration": tally.calibration(),
    }
    if target:
        lists["thresholds"] = tally.thresholds(target)
    return facts | {name: list(map(vars, rows)) for name, rows in lists.items()}


def print_figures(result: Metrics, engine: Engine, target: float | None) -> None:
    """Print the `engine`'s `result` as tables, with thresholds if there is a `target` precision."""
    if result.labels:
        _print_labels(result.labels)
        _print_confusions(result.labels)
        _print_calibration(result.labels)
        if target:
            _print_thresholds(result.labels, target)
    # Last, where a long table does not push them off the screen.
    figures = [
        (FIGURE_NAMES[name][0], format(value, FIGURE_NAMES[name][1]))
        for name, value in result.figures.items()
    ]
    print_table([("Records", f"{result.records:,}"), *figures, ("Scored in", engine.precision)])
    if engine.stages:
        say(
            sent_on(result.by_network, result.by_convolutions, result.records - result.without_text)
        )
    if result.trained_on:
        say(
            f"About {result.trained_on:,} of the {counted(result.records, 'record')} are among the "
            "model's training texts, so these figures flatter it."
        )
    if result.without_label:
        say(f"Left out {counted(result.without_label, 'record')} with no label.")
    if result.without_text:
        lack = engine.model.rules.cleaning.lack_of_text
        say(f"Answered {counted(result.without_text, 'record')} with {lack} from the priors.")
    if unseen := result.unseen_labels:
        names = ", ".join(label for label, _ in unseen.most_common(10))
        say(f"The model never saw the label of {counted(unseen.total(), 'record')}: {names}.")


def _print_labels(tally: LabelTally) -> None:
    labels = tally.by_label()
    shown = labels if len(labels) <= MOST_LABELS else weakest_first(labels)[:MOST_LABELS]
    rows = (
        (
            row.label + ("" if row.seen else " (never seen)"),
            *(f"{share:.1%}" for share in (row.precision, row.recall, row.f1)),
            *("" if area is None else f"{area:.3f}" for area in (row.roc_auc, row.pr_auc)),
            f"{row.support:,}",
        )
        for row in shown
    )
    print_table(rows, ("Label", "Precision", "Recall", "F1", "ROC AUC", "PR AUC", "Records"))
    print("" if shown is labels else f"These are the weakest of {len(labels):,}. --json has all.\n")


def _print_confusions(tally: LabelTally) -> None:
    confusions = tally.confusions(CONFUSIONS)
    if rows := [(pair.label, pair.predicted, f"{pair.count:,}") for pair in confusions]:
        print_table(rows, ("Label", "Mistaken for", "Records"), names=2)
        print()


def _print_calibration(tally: LabelTally) -> None:
    rows = (
        (
            f"{bin.low:.1f} to {bin.high:.1f}",
            f"{bin.count:,}",
            f"{bin.mean_score:.1%}",
            f"{bin.accuracy:.1%}",
        )
        for bin in tally.calibration(SHOWN_BINS)
    )
    print_table(rows, ("Score", "Answers", "Mean score", "Right"))
    print()


def _print_thresholds(tally: LabelTally, target: float) -> None:
    rows = (
        (row.label, "out of reach", "", "", "")
        if row.threshold is None
        else (
            row.label,
            f"{row.threshold:.6f}",
            f"{row.precision:.1%}",
            f"{row.kept:,} ({row.kept_share:.0%})",
            f"{row.recall:.1%}",
        )
        for row in tally.thresholds(target)
    )
    print_table(rows, (f"For precision {target:g}", "--min-score", "Precision", "Keeps", "Recall"))
    print()
