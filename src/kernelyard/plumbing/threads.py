"""Spreading work over the cores. Inflating and hashing release the GIL, so threads suffice."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from queue import SimpleQueue
from typing import TypeVar

S = TypeVar("S")
T = TypeVar("T")

_MAX_THREADS = 4
_AHEAD = 8


def cores() -> int:
    allowed = getattr(os, "sched_getaffinity", None)
    return min(_MAX_THREADS, len(allowed(0)) if allowed else os.cpu_count() or 1)


def spread(
    work: Callable[[S], T],
    own: Sequence[S],
    shared: Sequence[S],
    meanwhile: Callable[[], object] | None,
) -> list[T]:
    """Do `meanwhile` and `own` on this thread, and `shared` in order on whichever is free."""
    waiting = deque(shared)
    results: list[T] = []
    failures: list[BaseException] = []

    def drain(queue: deque[S]) -> None:
        try:
            while not failures:
                try:
                    item = queue.popleft()
                except IndexError:
                    return
                results.append(work(item))
        except BaseException as error:
            failures.append(error)

    count = min(cores() - 1, len(shared))
    threads = [threading.Thread(target=drain, args=(waiting,), daemon=True) for _ in range(count)]
    for thread in threads:
        thread.start()
    if threads and meanwhile:
        meanwhile()
    drain(deque(own))
    drain(waiting)
    for thread in threads:
        thread.join()
    if failures:
        raise failures[0]
    return results


def ahead(chunks: Iterator[bytes]) -> Generator[bytes]:
    """The same chunks, made by another thread while this one uses the earlier ones."""
    made: SimpleQueue[bytes | Exception | None] = SimpleQueue()
    wanted: SimpleQueue[bool] = SimpleQueue()

    def make() -> None:
        try:
            while wanted.get() and (chunk := next(chunks, None)) is not None:
                made.put(chunk)
            made.put(None)
        except Exception as error:
            made.put(error)

    for _ in range(_AHEAD):
        wanted.put(True)
    thread = threading.Thread(target=make, daemon=True)
    thread.start()
    try:
        while (item := made.get()) is not None:
            if isinstance(item, Exception):
                raise item
            wanted.put(True)
            yield item
    finally:
        wanted.put(False)
