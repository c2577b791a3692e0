"""The unlabelled texts of a run: blank rows and `unlabelled`, sampled where they are many."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from fastcbm.config import TrainSettings
from fastcbm.data.corpus import Examples
from fastcbm.data.sampling import MOST_CHARACTERS, Sample
from fastcbm.progress import Progress
from fastcbm.records.labels import Example
from fastcbm.training.reading import Rows, TrainingData

MOST_TEXTS = 20_000  # Self-training gains little from more.
MOST_DISTILLED_TEXTS, _DISTILLED_CHARACTERS = 1_000_000, 300_000_000
TEXT_CHARACTERS = 20_000  # No teacher reads further, and a few long texts must not fill the sample.
_LEAST_TEXTS = 2000


def blank_rows_apart(sources: TrainingData, blank: Sample[str]) -> TrainingData:
    """Send the rows without a label to `blank`, as they are read. There may be no others."""
    if sources.labelled is None:
        return sources
    rows = _labelled(sources.labelled, blank)
    if first := next(rows, None):
        return replace(sources, labelled=chain([first], rows))
    if not blank.seen:
        return replace(sources, labelled=())
    return replace(sources, labelled=None, unlabelled=sources.unlabelled or ())


def _labelled(rows: Examples, blank: Sample[str]) -> Iterator[Example]:
    for row in rows:
        if row[1] is None and row[0].strip():
            _add([row[0]], blank)
        else:
            yield row


def _add(texts: Iterable[str], sample: Sample[str]) -> None:
    for text in texts:
        sample.add(start := text[:TEXT_CHARACTERS], start)


def new_sample(settings: TrainSettings) -> Sample[str]:
    """Return a sample with room for all the texts that any kind of teacher may get."""
    most, least, characters = MOST_TEXTS, _LEAST_TEXTS, MOST_CHARACTERS
    if settings.teacher_url:  # It picks its texts from twice as many, or more.
        least = max(least, 2 * settings.questions)
    elif settings.budget:
        most = least = settings.budget
    elif settings.teacher:
        most, least, characters = MOST_DISTILLED_TEXTS, MOST_TEXTS, _DISTILLED_CHARACTERS
    return Sample(max(most, least), settings.seed, least, characters)


def read_pool(
    sample: Sample[str], sources: TrainingData, rows: Rows, progress: Progress
) -> list[str]:
    """Fill the `sample`. Return its texts in random order, without any that has a label."""
    progress.stage("Reading")
    _add(sources.unlabelled or (), sample)
    texts, corpus = sample.items(), rows.corpus
    if sample.is_partial:
        progress.report(f"Sampled {len(texts):,} of the {sample.seen:,} unlabelled texts.")
    digests, known = corpus.digests_of(texts), corpus.digests
    flaws = {
        corpus.rules.cleaning.lack_of_text: digests == 0,
        "a validation text": np.isin(digests, known[rows.valid]),
        "a text that has a label too": np.isin(digests, known),
    }
    found = np.select(list(flaws.values()), list(flaws), "").tolist()
    for flaw, count in Counter(filter(None, found)).items():
        progress.note(f"Skipped unlabelled rows with {flaw}: {count:,}.")
    return [text for text, flaw in zip(texts, found, strict=True) if not flaw]
