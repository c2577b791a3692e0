"""Makes the first layer a lookup: a token's projection is computed once, and kept while in use."""

import os
import threading
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcbm import _C
from fastcbm.branches.network.quantised import Embeddings

Rows = NDArray[np.int32]

_CACHE_LINE = 64


def empty_table(rows: int, width: int, item_bytes: int) -> NDArray[Any]:
    """Allocate `rows` of `width` on cache-line boundaries. They take memory once written."""
    size = rows * width * item_bytes
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    dtype = np.float32 if item_bytes == 4 else np.uint16
    return memory[start : start + size].view(dtype).reshape(rows, width)


class TokenCache:
    """This keeps tokens' projections, and evicts the least recently used that no thread reads.

    Its updates are so ordered that Ctrl-C or a fork between two of them can waste a row, but
    never leave a wrong one.

    Parameters
    ----------
    embeddings : array
        A vector for each token id.
    projection : _C.Linear
        What makes a row of a vector.
    table : ndarray
        The memory for the rows, from `empty_table`.
    """

    def __init__(self, embeddings: Embeddings, projection: _C.Linear, table: NDArray[Any]) -> None:
        self._embeddings = embeddings
        self._projection = projection
        self._table = table
        self._row_of = np.full(len(embeddings), -1, np.int32)
        self._token_of = np.zeros(len(table), np.int32)
        self._last_use = np.zeros(len(table), np.int64)
        self._free = np.arange(len(table), dtype=np.int32)
        self._clock = 0
        self.forget_threads()
        _caches.add(self)

    def forget_threads(self) -> None:
        self._changed = threading.Condition()
        self._held: dict[int, Rows] = {}

    def hold(self, ids: NDArray[np.int32], threads: int) -> Rows:
        """Return the row of each of the `ids`, which stays until this thread's next call.

        That call is `hold` or `release`. One call may ask for as many tokens as the table has rows.
        """
        self.release()
        with self._changed:
            while np.count_nonzero(missing := (rows := self._row_of.take(ids)) < 0):
                # np.unique would import numpy.ma, and slow the start.
                tokens = np.fromiter(set(ids[missing].tolist()), np.int32)
                if self._make_room(len(tokens), keep=rows[~missing]):
                    self._fill(tokens, threads)
                else:
                    self._changed.wait()
            self._clock += 1
            self._last_use.put(rows, self._clock)
            self._held[threading.get_ident()] = rows
        return rows

    def release(self) -> None:
        if self._held.pop(threading.get_ident(), None) is not None:
            with self._changed:
                self._changed.notify_all()

    def _fill(self, tokens: NDArray[np.int32], threads: int) -> None:
        rows, self._free = self._free[: len(tokens)], self._free[len(tokens) :]
        vectors = self._embeddings[tokens]
        self._projection.fill_table(vectors, self._table, rows, threads)
        self._token_of[rows] = tokens
        self._row_of[tokens] = rows

    def _make_room(self, count: int, keep: Rows) -> bool:
        needed = count - len(self._free)
        if needed <= 0:
            return True
        idle = np.ones(len(self._table), bool)
        for rows in (self._free, keep, *self._held.copy().values()):
            idle[rows] = False
        candidates = np.flatnonzero(idle).astype(np.int32)
        if len(candidates) < needed:
            return False
        # Freeing some spare rows spreads the cost of this search over many small batches.
        count = min(len(candidates), needed + len(self._table) // 64)
        oldest = candidates[self._last_use[candidates].argpartition(count - 1)[:count]]
        self._row_of[self._token_of[oldest]] = -1
        self._free = np.concatenate([self._free, oldest])
        return True


_caches: weakref.WeakSet[TokenCache] = weakref.WeakSet()


def _after_fork() -> None:
    for cache in _caches:
        cache.forget_threads()


os.register_at_fork(after_in_child=_after_fork)
