"""Labelled texts of any number: spooled to disk, then tokenised once into a mapped file."""

import json
import mmap
import tempfile
from array import array
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np
import xxhash
from numpy.typing import NDArray

from fastcbm.records.labels import Label, Target, as_number, label_key
from fastcbm.text.batch import Batch, offsets_of
from fastcbm.text.tokenizer import Tokenizer, TokenRules

Examples = Iterable[tuple[str, Target | None]]
Indices = NDArray[np.int64]

CHUNK_CHARACTERS = 2 << 20
RESIDENT_BYTES = 64 << 20


class Corpus:
    """Keeps a few numbers for each row in memory, and its text in a file with no name."""

    def __init__(
        self, files: ExitStack, folder: Path | None, regression: bool, threads: int
    ) -> None:
        self._files, self._folder, self._regression, self._threads = (
            files,
            folder,
            regression,
            threads,
        )
        self._spool = self._new_file()
        self._digests = array("Q")
        self._class_of: dict[str, int] = {}
        self._classes, self._class_counts, self._numbers = array("i"), array("q"), array("d")
        self.labels: list[Label] = []
        """In order of first appearance."""
        self.has_lists = False

    def __len__(self) -> int:
        return len(self._digests)

    def _new_file(self) -> IO[bytes]:
        return self._files.enter_context(tempfile.TemporaryFile(dir=self._folder))

    def add(self, examples: Examples) -> tuple[int, int]:
        """Returns how many rows were left out for having no label, and for having no text."""
        splitter = TokenRules().splitter()
        no_label = no_text = 0
        for chunk in _chunks(examples):
            digests = splitter.digests(tuple(text for text, _ in chunk), self._threads).tolist()
            kept = []
            for (text, target), digest in zip(chunk, digests, strict=True):
                if target is None:
                    no_label += 1
                elif not digest:
                    no_text += 1
                else:
                    kept.append(text)
                    self._digests.append(digest)
                    self._add_target(target)
            self._spool.write(json.dumps(kept).encode() + b"\n")
        return no_label, no_text

    def _add_target(self, target: Target) -> None:
        if self._regression:
            self._numbers.append(as_number(target))
            return
        self.has_lists |= isinstance(target, tuple)
        classes = set()
        for label in target if isinstance(target, tuple) else [target]:
            index = self._class_of.setdefault(label_key(label), len(self.labels))
            if index == len(self.labels):
                self.labels.append(label)
            classes.add(index)
        self._classes.extend(sorted(classes))
        self._class_counts.append(len(classes))

    @property
    def digests(self) -> NDArray[np.uint64]:
        """Equal for texts with the same words, whatever their case and spacing."""
        return np.array(self._digests)

    @property
    def numbers(self) -> NDArray[np.float64]:
        return np.array(self._numbers)

    @property
    def classes(self) -> Batch:
        """Each row's places in `labels`."""
        return Batch(np.array(self._classes), offsets_of(np.array(self._class_counts)))

    def texts(self, rows: Indices | None = None) -> Iterator[list[str]]:
        wanted = np.zeros(len(self), bool)
        wanted[slice(None) if rows is None else rows] = True
        self._spool.seek(0)
        for texts in map(json.loads, self._spool):
            yield [text for text, keep in zip(texts, wanted[: len(texts)], strict=True) if keep]
            wanted = wanted[len(texts) :]

    def tokenise(self, tokenizer: Tokenizer) -> "TokenFile":
        """This is the last use of the texts, whose disk space is given back."""
        batches = (tokenizer.encode(texts, self._threads) for texts in self.texts())
        tokens = TokenFile(self._new_file(), batches, len(tokenizer.tokens))
        self._spool.close()
        return tokens


def _chunks(examples: Examples) -> Iterator[list[tuple[str, Target | None]]]:
    chunk, size = [], 0
    for example in examples:
        chunk.append(example)
        size += len(example[0]) + 32
        if size >= CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    yield chunk


class TokenFile:
    def __init__(self, file: IO[bytes], batches: Iterable[Batch], vocabulary: int) -> None:
        digest, lengths, used = xxhash.xxh3_128(), [], np.zeros(vocabulary, bool)
        for batch in batches:
            file.write(batch.ids.data)
            digest.update(batch.ids.data)
            digest.update(batch.offsets.data)
            lengths.append(batch.lengths)
            used[batch.ids] = True
        file.write(bytes(4))  # An empty file cannot be mapped.
        file.flush()
        self.lengths = np.concatenate(lengths)
        self.used_ids = np.flatnonzero(used)
        self.digest = digest.hexdigest()
        self._map = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        self._all = Batch(np.frombuffer(self._map, np.int32), offsets_of(self.lengths))

    def take(self, rows: Indices) -> Batch:
        if len(self._map) <= RESIDENT_BYTES:
            return self._all.take(rows)
        # Pages that stayed mapped would count against the process until the whole file did.
        parts = []
        for some in np.array_split(rows, -(-len(rows) // 64)):
            parts.append(self._all.take(some).ids)
            self._map.madvise(mmap.MADV_DONTNEED)
        return Batch(np.concatenate(parts), offsets_of(self.lengths[rows]))
