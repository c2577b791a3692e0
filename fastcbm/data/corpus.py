"""Training texts of any number, spooled to disk."""

import os
import tempfile
from array import array
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import IO

import numpy as np
import xxhash
from numpy.typing import NDArray

from fastcbm.config import Cleaning
from fastcbm.data.collector import TargetCollector
from fastcbm.data.packed import TokenFile
from fastcbm.records.labels import Example
from fastcbm.records.packed import PackedTexts
from fastcbm.text.batch import Indices
from fastcbm.text.tokenizer import Tokenizer, TokenRules

Examples = Iterable[Example]

CHUNK_CHARACTERS = 2 << 20
_COPIED_AT_ONCE = 256
# A stray tag teaches a model nothing about markup. From this share of texts on, it may be a signal.
LEAST_MARKUP_SHARE = 0.01
UNKNOWN_LABEL = "a label that training lacks"


class Corpus:
    """Keeps a few numbers for each row in memory, and its text in a file with no name.

    Parameters
    ----------
    files : ExitStack
        It closes the temporary files.
    folder : Path or None
        Where they go.
    cleaning : Cleaning
        What is left out of every text.
    threads : int
        How many threads split the texts.
    inherited : TokenRules, optional
        The rules of a model that is trained on, which then stay as they are.
    """

    def __init__(
        self,
        files: ExitStack,
        folder: Path | None,
        cleaning: Cleaning,
        threads: int,
        inherited: TokenRules | None = None,
    ) -> None:
        today = TokenRules(cleaning=cleaning, plain_forms=True)
        self.rules = inherited.for_words if inherited else today
        """How these texts are read as words. A vocabulary takes them on by `reading_as`."""
        self._decided = inherited is not None
        self._copies = range(0)
        self._no_text = cleaning.lack_of_text
        self._files, self._folder, self._threads = files, folder, threads
        self._spool, self.characters = self.new_file(), 0
        self._offsets, self._chunk_starts = array("q", [0]), [0]  # In bytes, and in rows.
        self._digests, self.content_hash = array("Q"), xxhash.xxh3_128()

    def __len__(self) -> int:
        return len(self._digests)

    def new_file(self) -> IO[bytes]:
        return self._files.enter_context(tempfile.TemporaryFile(dir=self._folder))

    def add(self, examples: Examples, collector: TargetCollector) -> Counter[str]:
        """Add labelled rows, and count those that were left out by what they have."""

        def flaw(example: Example, digest: int) -> str | None:
            text, target, weight = example[0], example[1], example[2] if len(example) > 2 else 1
            if target is None or not digest:
                return "no label" if target is None else self._no_text
            if not weight:
                return "a weight of 0"
            return None if collector.add(target, text, weight) else UNKNOWN_LABEL

        return self._add(examples, flaw)

    def decide_on_markup(self, rows: Indices) -> None:
        """Make `rules` ignore markup, unless these rows, which will be trained on, have some."""
        if self._decided:
            return
        self._decided, ignoring = True, replace(self.rules, ignore_markup=True)
        plain = np.concatenate([ignoring.digests(texts, self._threads) for texts in self.texts()])
        marked = np.count_nonzero((plain != self.digests)[rows])
        if marked < LEAST_MARKUP_SHARE * len(rows):
            self.rules, self._digests = ignoring, array("Q", plain.tobytes())

    def without_copies(self, rows: Indices) -> Indices:
        """Return those of the `rows` that are no changed copy of another."""
        return rows[(rows < self._copies.start) | (rows >= self._copies.stop)]

    def originals(self, rows: Indices) -> Indices:
        """Return one of these rows for each different text, and none of the changed copies."""
        rows = self.without_copies(rows)
        return rows[np.unique(self.digests[rows], return_index=True)[1]]

    def extend(self, texts: Sequence[str]) -> None:
        """Add a row for every one of the `texts`. The first to be trained on decide on markup."""
        first = len(self)
        self._add(((text, None) for text in texts), lambda example, digest: None)
        self.decide_on_markup(np.arange(first, len(self)))

    def digests_of(self, texts: Iterable[str]) -> NDArray[np.uint64]:
        """Return what `digests` would have for these `texts`. It is 0 for one with no tokens."""
        return self.rules.digests(texts, self._threads)

    def add_copies(self, rows: Indices, copies: Callable[[list[str]], list[list[str]]]) -> Indices:
        """Add the rows' copies, but none that is a text already here. Return the row of each."""
        present, originals, kept = set(self._digests), deque[int](), array("q")

        def examples() -> Iterator[tuple[str, None]]:
            numbers = iter(np.sort(rows).tolist())
            for texts in self.texts(rows):
                for start in range(0, len(texts), _COPIED_AT_ONCE):
                    for made in copies(list(texts[start : start + _COPIED_AT_ONCE])):
                        originals.extend([next(numbers)] * len(made))
                        yield from ((copy, None) for copy in made)

        def flaw(example: Example, digest: int) -> str | None:
            original = originals.popleft()
            if not digest or digest in present:
                return "nothing new"
            kept.append(original)
            return None

        self._add(examples(), flaw)
        self._copies = range(len(self) - len(kept), len(self))
        return np.array(kept, np.int64)

    def _add(self, examples: Examples, flaw: Callable[[Example, int], str | None]) -> Counter[str]:
        skipped: Counter[str] = Counter()
        for chunk in _chunks(examples):
            digests = self.digests_of(example[0] for example in chunk).tolist()
            kept = []
            for example, digest in zip(chunk, digests, strict=True):
                if found := flaw(example, digest):
                    skipped[found] += 1
                else:
                    kept.append(example[0])
                    self._digests.append(digest)
            self._append(kept)
        return skipped

    def _append(self, texts: list[str]) -> None:
        packed = PackedTexts.of(texts)
        self.characters += sum(map(len, texts))
        self._offsets.frombytes((self._spool.seek(0, os.SEEK_END) + packed.stops).tobytes())
        self._chunk_starts.append(len(self))
        self._spool.write(packed.utf8.data)
        self.content_hash.update(packed.utf8.data)
        self.content_hash.update(packed.stops.data)

    @property
    def digests(self) -> NDArray[np.uint64]:
        """Each row's hash, which is equal for texts with the same words in any case and spacing."""
        return np.array(self._digests)

    def texts(self, rows: Indices | None = None) -> Iterator[PackedTexts]:
        """Yield the texts of the `rows` in batches, in the order in which they were read."""
        wanted = np.zeros(len(self), bool)
        wanted[slice(None) if rows is None else rows] = True
        # The caller may add texts between two chunks.
        for first, end in pairwise(self._chunk_starts.copy()):
            offsets = np.array(self._offsets[first : end + 1])
            self._spool.seek(offsets[0])
            utf8 = np.frombuffer(self._spool.read(offsets[-1] - offsets[0]), np.uint8)
            yield PackedTexts.at(utf8, offsets - offsets[0]).take(np.flatnonzero(wanted[first:end]))

    def starts(self, rows: Indices, characters: int | None = None) -> list[str]:
        """Return up to so many `characters` of the text of each of the distinct `rows`, in turn."""
        found = [text[:characters] for texts in self.texts(rows) for text in texts]
        return [found[place] for place in rows.argsort().argsort()]

    def tokenise(self, tokenizer: Tokenizer) -> TokenFile:
        batches = (tokenizer.encode(texts, self._threads) for texts in self.texts())
        return TokenFile(self.new_file(), batches, len(tokenizer.tokens))


def _chunks(examples: Examples) -> Iterator[list[Example]]:
    chunk, size = [], 0
    for example in examples:
        chunk.append(example)
        size += len(example[0]) + 32
        if size >= CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    yield chunk
