"""Lets the labels in a review, which a person has corrected, replace those of the data."""

import unicodedata
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

import xxhash

from fastcbm.progress import Progress
from fastcbm.records.batch import Records
from fastcbm.records.fields import find, folded
from fastcbm.records.labels import Label, LabelIndex, SeveralLabels, SoftLabel, Target, label_keys

REASON_FIELD, FILE_FIELD, LINE_FIELD = "review_reason", "review_file", "review_line"
DOUBTFUL, CONFLICTING, BLANK = "doubtful label", "conflicting labels", "no label"


def text_key(text: str) -> int:
    """Hash a `text` without the case, the spacing and the Unicode form, which saving may change."""
    plain = folded(unicodedata.normalize("NFC", text))
    return xxhash.xxh3_64_intdigest(plain.encode(errors="surrogatepass"))


def _meaning(target: Target | None) -> Hashable:
    """Return what all spellings of a `target` share."""
    if target is None or isinstance(target, SoftLabel):
        return target
    return frozenset(label_keys(target))


def _answers(records: Records) -> Iterator[tuple[str, Target | None]]:
    """Yield a review's texts and labels, but not those that came blank and were left so."""
    table = records.rows.table()
    reason = find(REASON_FIELD, table.header)
    for text, target, cells in zip(records.texts, records.labels, table.cells, strict=True):
        if target is not None or not reason or cells[reason.column] != BLANK:
            yield text, target


class Corrections:
    """The labels that some `reviews` give their texts. Of several, the last with a text decides.

    Texts are matched, and not lines, so that the data may be moved, sorted or extended meanwhile.
    """

    def __init__(self, reviews: Sequence[Sequence[Records]]) -> None:
        self._reviews, self.names = reviews, [batches[0].source.name for batches in reviews]
        self._labels: dict[int, set[Hashable]] = {}
        for batches in reviews:
            labels: dict[int, set[Hashable]] = {}
            for text, target in (answer for batch in batches for answer in _answers(batch)):
                labels.setdefault(text_key(text), set()).add(_meaning(target))
            self._labels |= labels

    def covers(self, text: str) -> bool:
        """Tell whether a person has judged this `text`."""
        return bool(self._labels) and text_key(text) in self._labels

    def applied(self, data: Iterable[Records], progress: Progress) -> Iterator[Records]:
        """Yield the records of the `data` that still hold, and then what the reviews add."""
        if not self._reviews:
            yield from data
            return
        present: set[tuple[int, Hashable]] = set()
        listed: set[Label] = set()
        replaced = added = 0

        def holds(text: str, target: Target | None, in_review: bool = False) -> bool:
            if (labels := self._labels.get(key := text_key(text))) is None:
                return not in_review
            pair = key, _meaning(target)
            if pair[1] not in labels or (in_review and pair in present):
                return False
            present.add(pair)
            return True

        for records in data:
            listed.update(*(target for target in records.labels if type(target) is tuple))
            pairs = enumerate(zip(records.texts, records.labels, strict=True))
            kept = [place for place, pair in pairs if holds(*pair)]
            replaced += len(records.texts) - len(kept)
            yield records if len(kept) == len(records.texts) else records.take(kept)
        # These come last, so that the data decides how a label is spelled.
        index = LabelIndex(listed)
        for records in (batch for batches in self._reviews for batch in batches):
            pairs = enumerate(zip(records.texts, records.labels, strict=True))
            new = records.take([place for place, pair in pairs if holds(*pair, in_review=True)])
            added += sum(target is not None for target in new.labels)
            yield replace(new, labels=[_as_in_data(target, index) for target in new.labels])
        names = ", ".join(self.names)
        progress.note(
            f"New labels from {names}: {added:,}. Records that they replace: {replaced:,}."
        )


def _as_in_data(target: Target | None, listed: LabelIndex) -> Target | None:
    """Let a person type `a, b` where the data has lists, and paste a list where it has none."""
    if target is None or isinstance(target, SoftLabel):
        return target
    if listed.labels:
        return tuple(listed.separated(target))
    return SeveralLabels(target) if isinstance(target, tuple) else target
