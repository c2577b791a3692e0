"""Works on the next parts of a file while an earlier one is being used."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from queue import SimpleQueue
from threading import Semaphore


class _Part[Item]:
    """A thread of the `pool` runs through the `items`, and keeps at most `room` of them ready."""

    def __init__(self, items: Iterable[Item], room: int, pool: ThreadPoolExecutor) -> None:
        self._ready: SimpleQueue[tuple[Item] | None] = SimpleQueue()
        self._room, self._is_stopped = Semaphore(room), False
        self._done: Future[None] = pool.submit(self._fill, items)

    def _fill(self, items: Iterable[Item]) -> None:
        try:
            for item in items:
                self._ready.put((item,))
                self._room.acquire()
                if self._is_stopped:
                    return
        finally:
            self._ready.put(None)

    def __iter__(self) -> Iterator[Item]:
        while ready := self._ready.get():
            self._room.release()
            yield ready[0]
        self._done.result()

    def stop(self) -> None:
        self._is_stopped = True
        self._room.release()


def chained_ahead[Item](
    parts: Iterable[Iterable[Item]], threads: int, room: int
) -> Generator[Item]:
    """Yield the items of all `parts` in order, while so many `threads` each run through one part.

    A thread waits once it has `room` items ready, so a large part takes no more memory than that.
    """
    if threads <= 1:
        yield from chain.from_iterable(parts)
        return
    begun: deque[_Part[Item]] = deque()
    with ThreadPoolExecutor(threads, "ahead") as pool:
        try:
            for items in chain(parts, [None]):
                if items is not None:
                    begun.append(_Part(items, room, pool))
                while len(begun) >= (1 if items is None else threads):
                    yield from begun[0]
                    begun.popleft()
        finally:
            for part in begun:
                part.stop()
