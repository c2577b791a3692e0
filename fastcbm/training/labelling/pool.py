"""The unlabelled texts of a run: blank rows and `unlabelled`, sampled where they are many."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from fastcbm.config import TrainSettings
from fastcbm.data.corpus import Examples
from fastcbm.data.sampling import MOST_CHARACTERS, Sample
from fastcbm.data.split import are_among
from fastcbm.progress import Progress
from fastcbm.records.labels import Example, Target
from fastcbm.training.reading import Rows, TrainingData

MOST_TEXTS = 20_000  # Self-training gains little from more.
MOST_DISTILLED_TEXTS, _DISTILLED_CHARACTERS = 1_000_000, 300_000_000
TEXT_CHARACTERS = 20_000  # No teacher reads further, and a few long texts must not fill the sample.
_LEAST_TEXTS = 2000


class Pool:
    """Gathers as many texts as the `settings` allow, which is more where a classifier `distils`."""

    def __init__(self, settings: TrainSettings, distils: bool) -> None:
        most, least, characters = MOST_TEXTS, _LEAST_TEXTS, MOST_CHARACTERS
        if settings.teacher_url:  # It picks its texts from twice as many, or more.
            least = max(least, 2 * settings.questions)
        elif settings.budget:
            most = least = settings.budget
        elif distils:
            most, least, characters = MOST_DISTILLED_TEXTS, MOST_TEXTS, _DISTILLED_CHARACTERS
        self._sample = Sample[str](max(most, least), settings.seed, least, characters)
        self._empty = 0
        self.first_target: Target | None = None

    def taking_blank_rows(self, sources: TrainingData) -> TrainingData:
        """Have the rows without a label come here as they are read. There may be no others."""
        if sources.labelled is None:
            return sources
        rows = self._labelled(sources.labelled)
        if first := next(rows, None):
            self.first_target = first[1]
            return replace(sources, labelled=chain([first], rows))
        if not self._sample.seen:
            return replace(sources, labelled=())
        return replace(sources, labelled=None, unlabelled=sources.unlabelled or ())

    def _labelled(self, rows: Examples) -> Iterator[Example]:
        for row in rows:
            if row[1] is None:
                self._add([row[0]])
            else:
                yield row

    def _add(self, texts: Iterable[str]) -> None:
        for text in texts:
            if text.strip():
                self._sample.add(start := text[:TEXT_CHARACTERS], start)
            else:
                self._empty += 1

    def read(self, sources: TrainingData, rows: Rows, progress: Progress) -> list[str]:
        """Read the rest. Return the sample in random order, without any text that has a label."""
        progress.stage("Reading")
        self._add(sources.unlabelled or ())
        texts, corpus = self._sample.items(), rows.corpus
        if self._sample.is_partial:
            progress.report(f"Sampled {len(texts):,} of {self._sample.seen:,} unlabelled texts.")
        digests, no_text = corpus.digests_of(texts), corpus.rules.cleaning.lack_of_text
        held_out = corpus.starts(rows.valid, TEXT_CHARACTERS) if texts else []
        flaws = {
            no_text: digests == 0,
            "a validation text": are_among(digests, corpus.digests_of(held_out)),
            "a text that has a label too": are_among(digests, corpus.digests),
        }
        found = np.select(list(flaws.values()), list(flaws), "").tolist()
        for flaw, count in (Counter(filter(None, found)) + Counter({no_text: self._empty})).items():
            progress.note(f"Skipped unlabelled rows with {flaw}: {count:,}.")
        return [text for text, flaw in zip(texts, found, strict=True) if not flaw]
