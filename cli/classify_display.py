"""Says what became of the records, at the end of `classify`."""

from collections.abc import Iterator, Mapping

from fastcbm.config import RunSettings
from fastcbm.jobs.job import Job
from fastcbm.jobs.tally import ModelTally, Tally
from fastcbm.runtime.model import Model

from .render import say, sent_on

MOST_LABELS = 10
_SHOWN = {"min": "least", "p10": "10%", "p50": "median", "p90": "90%", "max": "most"}


def say_tally(tally: Tally, job: Job, models: Mapping[str, Model], running: RunSettings) -> None:
    """Account for every record of a `job`, and then for what each of its `models` made of them."""
    where = f", which are in {job.rejects}" if tally.rejected else ""
    say(
        f"{tally.read:,} read = {tally.written:,} written + {tally.filtered:,} filtered "
        f"+ {tally.rejected:,} rejected{where}."
    )
    for name, model in models.items():
        counts, settings = tally.models[name], job.answers.for_model(name, list(models))
        lines = list(_spread(counts))
        if counts.without_text:
            fate = "passed no filter" if settings.filters else "got null"
            lines += [
                f"{counts.without_text:,} had {model.rules.cleaning.lack_of_text} and {fate}."
            ]
        if counts.abstained:
            lines += [
                f"{counts.abstained:,} scored under {settings.abstain_below} and got no label."
            ]
        if running.cascades and model.cascade:
            lines += [sent_on(counts.by_network, counts.by_convolutions, counts.scored)]
        if settings.top_share:
            value = f"{name}:{counts.threshold}" if name else counts.threshold
            lines += [f"To cut here again, give `threshold={value!r}` in place of `keep_top`."]
        for line in lines:
            say(f"{name}: {line}" if name else line)
    if job.answers.keep_top or job.answers.threshold is not None:
        say(f"Kept {tally.written / max(1, tally.written + tally.filtered):.2%} of the records.")


def _spread(counts: ModelTally) -> Iterator[str]:
    facts = counts.summary()
    labels = [
        f'"{label}" {count:,} ({count / counts.scored:.1%})'
        for label, count in list(facts["labels"].items())[:MOST_LABELS]
    ]
    if labels:
        more = len(counts.labels) - len(labels)
        yield f"Labels: {', '.join(labels)}{f', and {more:,} more' * (more > 0)}."
    if scores := facts["scores"]:
        shown = (f"{title} {scores[key]:.10g}" for key, title in _SHOWN.items())
        yield f"Scores: {', '.join(shown)}."
