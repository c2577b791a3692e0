"""Work on a stream of items in several threads."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue


def map_in_order[Item, Result](
    work: Callable[[Item], Result], items: Iterator[Item], workers: int, waiting: int | None = None
) -> Iterator[Result]:
    """Map on threads. Another reads the items, so a slow pipe holds back no finished result.

    Besides an item for each of the `workers`, so many may be `waiting`, or else as many again.
    """
    pending: SimpleQueue[Future[Result] | BaseException | None] = SimpleQueue()
    room, stopped = threading.Semaphore(workers + (waiting or workers)), threading.Event()
    pool = ThreadPoolExecutor(workers)

    def feed() -> None:
        try:
            for item in items:
                room.acquire()
                if stopped.is_set():
                    return
                pending.put(pool.submit(work, item))
            pending.put(None)
        except BaseException as error:
            pending.put(error)

    # A daemon, since nothing can end its wait for a pipe.
    feeder = threading.Thread(target=feed, name="reader", daemon=True)
    feeder.start()
    try:
        for future in iter(pending.get, None):
            if isinstance(future, BaseException):
                raise future
            yield future.result()
            room.release()
    finally:
        stopped.set()
        room.release()
        pool.shutdown(cancel_futures=True)
        feeder.join(timeout=0.5)
