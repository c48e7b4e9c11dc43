"""Spreading work over the cores. Inflating and hashing release the GIL, so threads suffice."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from kernelyard.plumbing.chunks import Ahead

S = TypeVar("S")
T = TypeVar("T")

_MAX_THREADS = 4
_CHUNKS_AHEAD = 8
_MAX_PREPARED = 24 << 20

Prepared = tuple[int, Callable[[], T]]
"""The bytes that half-done work holds, and the rest of that work."""


class Cores:
    """One piece of work at a time on each core. One that has none left helps with another's."""

    def __init__(self) -> None:
        allowed = getattr(os, "sched_getaffinity", None)
        self._count = min(_MAX_THREADS, len(allowed(0)) if allowed else os.cpu_count() or 1)
        self._idle = threading.Semaphore(0)

    def spread(
        self,
        work: Callable[[S], T],
        own: Sequence[S],
        shared: Sequence[S],
        prepare: Callable[[S], Prepared[T] | None],
        meanwhile: Callable[[], object] | None,
    ) -> list[T]:
        """Do `meanwhile` and `own` on this thread, and `shared` in order on whichever is free.

        Two threads that both run Python are slower than one. So where they can, the others only
        `prepare` an item, which needs no GIL, and this one finishes it.
        """
        waiting = deque(shared)
        prepared: deque[Prepared[T]] = deque()
        results: list[T] = []
        failures: list[BaseException] = []

        def finish_one() -> bool:
            if each := _next(prepared):
                results.append(each[1]())
            return bool(each)

        def lead() -> None:
            for queue in (deque(own), waiting):
                while not failures:
                    if prepared and finish_one():
                        continue
                    if (item := _next(queue)) is None:
                        break
                    results.append(work(item))

        def assist() -> None:
            while not failures:
                if sum(size for size, _ in prepared.copy()) > _MAX_PREPARED and finish_one():
                    continue
                if (item := _next(waiting)) is None:
                    break
                if each := prepare(item):
                    prepared.append(each)
                else:
                    results.append(work(item))

        def play(part: Callable[[], None]) -> None:
            try:
                part()
            except BaseException as error:
                failures.append(error)
            self._idle.release()

        threads, busy = [], min(self._count - 1, len(shared))
        for _ in range(self._count - 1 - busy):
            self._idle.release()
        # Under a tight `ulimit` no thread starts, and this one does it all.
        with suppress(RuntimeError):
            for _ in range(busy):
                thread = threading.Thread(target=play, args=(assist,), daemon=True)
                thread.start()
                threads.append(thread)
        if threads and meanwhile:
            meanwhile()
        play(lead)
        for thread in threads:
            thread.join()
        if failures:
            raise failures[0]
        return results + [finish() for _, finish in prepared]

    def helped(self, chunks: Iterator[bytes]) -> Generator[bytes]:
        """The same chunks. Once a core is idle, it makes them while this one uses them."""
        for chunk in chunks:
            yield chunk
            if self._idle.acquire(blocking=False):
                try:
                    rest: Iterable[bytes] = chunks
                    with suppress(RuntimeError):
                        rest = Ahead(chunks, _CHUNKS_AHEAD)
                    yield from rest
                finally:
                    self._idle.release()


def _next(queue: deque[S]) -> S | None:
    """Another thread may take the last item between a look and a pop."""
    try:
        return queue.popleft()
    except IndexError:
        return None
