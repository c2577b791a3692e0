"""Each text's tokens or n-gram terms in a mapped file, of which little stays in memory."""

import mmap
from collections.abc import Iterable, Iterator
from typing import IO, Self

import numpy as np

from fastcbm.text.batch import Batch, Indices, offsets_of

RESIDENT_BYTES = 64 << 20
_RESIDENT_TEXTS = 256


class PackedFile:
    """This writes the ids of some `batches` to a `file`, and reads any rows of them back."""

    def __init__(self, file: IO[bytes], batches: Iterable[Batch]) -> None:
        lengths = []
        for batch in batches:
            file.write(batch.ids.data)
            lengths.append(batch.lengths)
        file.write(bytes(4))  # An empty file cannot be mapped.
        file.flush()
        self.lengths = np.concatenate(lengths)
        self._map = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        self.all = Batch(np.frombuffer(self._map, np.int32), offsets_of(self.lengths))

    def among(self, rows: Indices, count: int) -> Self:
        """Number the texts as these ascending `rows`, of so many. The other rows are empty."""
        lengths, self.lengths = self.lengths, np.zeros(count, np.int64)
        self.lengths[rows] = lengths
        self.all = Batch(self.all.ids, offsets_of(self.lengths))
        return self

    def visits(self, rows: Indices) -> Iterator[Indices]:
        """Yield the `rows` in parts, so that reading them from `all` takes bounded memory."""
        if len(self._map) <= RESIDENT_BYTES:
            yield rows
            return
        # Pages that stayed mapped would count against the process until the whole file did.
        for start in range(0, max(1, len(rows)), _RESIDENT_TEXTS):
            yield rows[start : start + _RESIDENT_TEXTS]
            self._map.madvise(mmap.MADV_DONTNEED)

    def take(self, rows: Indices) -> Batch:
        parts = [self.all.take(some).ids for some in self.visits(rows)]
        return Batch(np.concatenate(parts), offsets_of(self.lengths[rows]))


class TokenFile(PackedFile):
    """This is a packed file that also notes which ids of a `vocabulary` of that size occur."""

    def __init__(self, file: IO[bytes], batches: Iterable[Batch], vocabulary: int) -> None:
        used = np.zeros(vocabulary, bool)

        def noted(batch: Batch) -> Batch:
            used[batch.ids] = True
            return batch

        super().__init__(file, map(noted, batches))
        self.used_ids = np.flatnonzero(used)
