"""Labelled texts of any number: spooled to disk, then tokenised once into a mapped file."""

import json
import mmap
import tempfile
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np
import xxhash
from numpy.typing import NDArray

from fastcbm.records.labels import Target
from fastcbm.text.batch import Batch, Indices, offsets_of
from fastcbm.text.tokenizer import Tokenizer, TokenRules
from fastcbm.training.targets import Targets

Examples = Iterable[tuple[str, Target | None]]


CHUNK_CHARACTERS = 2 << 20
RESIDENT_BYTES = 64 << 20


class Corpus:
    """Keeps a few numbers for each row in memory, and its text in a file with no name."""

    def __init__(
        self, files: ExitStack, folder: Path | None, targets: Targets, threads: int
    ) -> None:
        self._files, self._folder, self._targets, self._threads = files, folder, targets, threads
        self._spool = self._new_file()
        self._digests = array("Q")

    def __len__(self) -> int:
        return len(self._digests)

    def _new_file(self) -> IO[bytes]:
        return self._files.enter_context(tempfile.TemporaryFile(dir=self._folder))

    def add(self, examples: Examples) -> Counter[str]:
        """Returns how many rows were left out, by what they have."""
        splitter = TokenRules().splitter()
        skipped: Counter[str] = Counter()
        for chunk in _chunks(examples):
            digests = splitter.digests(tuple(text for text, _ in chunk), self._threads).tolist()
            kept = []
            for (text, target), digest in zip(chunk, digests, strict=True):
                if target is None:
                    skipped["no label"] += 1
                elif not digest:
                    skipped["no text"] += 1
                elif not self._targets.add(target, text):
                    skipped["a label that training lacks"] += 1
                else:
                    kept.append(text)
                    self._digests.append(digest)
            self._spool.write(json.dumps(kept).encode() + b"\n")
        return skipped

    @property
    def digests(self) -> NDArray[np.uint64]:
        """Equal for texts with the same words, whatever their case and spacing."""
        return np.array(self._digests)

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
