"""The first layer as a lookup: each token's projection is computed once and kept while in use."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcbm import _C

_CACHE_LINE = 64


def empty_table(kernels: _C.Kernels, rows: int, width: int) -> NDArray[Any]:
    """Rows for the kernels to read, on cache-line boundaries. Memory is taken as they are written."""
    size = rows * width * kernels.table_item_bytes
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    dtype = np.float32 if kernels.table_item_bytes == 4 else np.uint16
    return memory[start : start + size].view(dtype).reshape(rows, width)


class TokenCache:
    """Evicts the least recently used rows. One call may ask for as many tokens as there are rows."""

    def __init__(
        self, embeddings: NDArray[Any], projection: _C.Linear, table: NDArray[Any]
    ) -> None:
        self._embeddings = embeddings
        self._projection = projection
        self._table = table
        self._row_of = np.full(len(embeddings), -1, np.int32)
        self._token_of = np.zeros(len(table), np.int32)
        self._last_use = np.zeros(len(table), np.int64)
        self._free = np.arange(len(table), dtype=np.int32)
        self._clock = 0

    def rows(self, ids: NDArray[np.int32], threads: int) -> NDArray[np.int32]:
        """Where the table holds each token's row, until the next call."""
        self._clock += 1
        rows = self._row_of.take(ids)
        missing = rows < 0
        if np.count_nonzero(missing):
            self._last_use[rows[~missing]] = self._clock
            # np.unique would import numpy.ma, which takes as long as loading the model.
            self._fill(np.fromiter(set(ids[missing].tolist()), np.int32), threads)
            rows = self._row_of.take(ids)
        self._last_use.put(rows, self._clock)
        return rows

    def _fill(self, tokens: NDArray[np.int32], threads: int) -> None:
        if len(tokens) > len(self._free):
            self._evict(len(tokens) - len(self._free))
        rows = self._free[: len(tokens)]
        self._projection.fill_table(
            self._embeddings[tokens].astype(np.float32), self._table, rows, threads
        )
        # In this order, Ctrl-C between two lines can waste a row but never leave a wrong one.
        self._token_of[rows] = tokens
        self._free = self._free[len(tokens) :]
        self._row_of[tokens] = rows

    def _evict(self, needed: int) -> None:
        idle = self._last_use < self._clock
        idle[self._free] = False
        candidates = np.flatnonzero(idle).astype(np.int32)
        # Freeing some spare rows spreads the cost of this search over many small batches.
        count = min(len(candidates), needed + len(self._table) // 64)
        oldest = candidates[self._last_use[candidates].argpartition(count - 1)[:count]]
        self._row_of[self._token_of[oldest]] = -1
        self._free = np.concatenate([self._free, oldest])
