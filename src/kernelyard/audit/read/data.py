"""A binary's bytes, with random access and in bounded memory."""

import os
import re
import threading
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeAlias

from kernelyard.errors import DamagedError, InputError
from kernelyard.plumbing.archive import CHUNK, Entry

IN_MEMORY = 384 << 20
"""What the binaries that are being read may take together. Others go through a file."""
MAX_TABLE = 256 << 20

_WINDOW, _LONGEST_MATCH = 1 << 20, 256


class OnDisk:
    """A file that is sliced like bytes. Mapping it would count against `ulimit -v`."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._size = file, file.seek(0, os.SEEK_END)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, part: slice) -> bytes:
        start, end, _ = part.indices(self._size)
        self._file.seek(start)
        return self._file.read(max(0, end - start))

    def find(self, wanted: bytes, start: int, end: int) -> int:
        for at, window in _windows(self, start, end):
            if (found := window.find(wanted)) >= 0:
                return at + found
        return -1


class HoleError(Exception):
    """These bytes were not kept."""


class Chunked:
    """A file as the chunks that it was unpacked in, less those that lay wholly in a hole.

    Joining them would touch as much fresh memory again, which costs a third as much as inflating.
    """

    def __init__(self, entry: Entry, holes: Sequence[tuple[int, int]]) -> None:
        self._chunks: list[bytes | None] = []
        self._starts = [0]
        for chunk in entry.chunks:
            start, end = self._starts[-1], self._starts[-1] + len(chunk)
            is_unread = any(low <= start and end <= high for low, high in holes)
            self._chunks.append(None if is_unread else chunk)
            self._starts.append(end)

    def __len__(self) -> int:
        return self._starts[-1]

    def _chunk(self, at: int) -> tuple[bytes, int]:
        index = bisect_right(self._starts, at) - 1
        if (chunk := self._chunks[index]) is None:
            raise HoleError
        return chunk, self._starts[index]

    def __getitem__(self, part: slice) -> bytes:
        at, end, _ = part.indices(self._starts[-1])
        pieces = []
        while at < end:
            chunk, start = self._chunk(at)
            pieces.append(chunk[at - start : end - start])
            at = start + len(chunk)
        return b"".join(pieces)

    def find(self, wanted: bytes, at: int, end: int) -> int:
        end = min(end, self._starts[-1])
        while at < end:
            chunk, start = self._chunk(at)
            if (found := chunk.find(wanted, at - start, end - start)) >= 0:
                return start + found
            # It may lie across two chunks.
            seam = max(at, start + len(chunk) - len(wanted) + 1)
            at = start + len(chunk)
            if (found := self[seam : min(end, at + len(wanted) - 1)].find(wanted)) >= 0:
                return seam + found
        return -1


Data: TypeAlias = bytes | Chunked | OnDisk


class _MemoryShare:
    def __init__(self) -> None:
        self._used, self._lock = 0, threading.Lock()

    def take(self, size: int) -> bool:
        with self._lock:
            fits = size < 0 or self._used + size <= IN_MEMORY
            self._used += size * fits
            return fits


_memory = _MemoryShare()


def span(data: Data, offset: int, size: int, what: str) -> bytes:
    if offset < 0 or size < 0 or offset + size > len(data):
        raise DamagedError(f"its {what} runs past the end of the file")
    if size > MAX_TABLE:
        raise DamagedError(f"its {what} is larger than {MAX_TABLE >> 20} MiB")
    return data[offset : offset + size]


def search(
    pattern: re.Pattern[bytes], data: Data, start: int, end: int
) -> tuple[int, re.Match[bytes]] | None:
    """The first match of a short pattern, and its offset."""
    for at, window in _windows(data, start, end):
        # One that starts in the overlap may be cut short, and is whole in the next window.
        match = pattern.search(window)
        if match and (at + len(window) >= end or match.start() < len(window) - _LONGEST_MATCH):
            return at + match.start(), match
    return None


def _windows(data: Data, start: int, end: int) -> Iterator[tuple[int, bytes]]:
    """They overlap, and grow, since what is looked for is mostly right at the start."""
    step, end = 1 << 10, min(end, len(data))
    while start < end:
        yield start, data[start : min(end, start + step + _LONGEST_MATCH)]
        start, step = start + step, min(4 * step, _WINDOW)


@contextmanager
def opened(path: Path) -> Iterator[Data]:
    with path.open("rb") as file:
        yield OnDisk(file)


@contextmanager
def contents(entry: Entry, holes: Sequence[tuple[int, int]] = ()) -> Iterator[Data]:
    """A member's bytes, but for `holes`. A very large one goes through a nameless file."""
    # Holes may overlap, so only the largest surely saves its size.
    saved = max((min(high, entry.size) - low - 2 * CHUNK for low, high in holes), default=0)
    size = entry.size - max(saved, 0)
    if entry.size <= CHUNK:
        yield b"".join(entry.chunks)
    elif _memory.take(size):
        try:
            yield Chunked(entry, holes)
        finally:
            _memory.take(-size)
    else:
        import tempfile

        with _needing_room(entry):
            file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        with file:
            for chunk in entry.chunks:
                with _needing_room(entry):
                    while chunk:
                        chunk = chunk[file.write(chunk) :]
            yield OnDisk(file)


@contextmanager
def _needing_room(entry: Entry) -> Iterator[None]:
    """This machine's fault must not be taken for the package's."""
    try:
        yield
    except OSError as error:
        cause = f"cannot write {entry.name} to the temporary folder: {error.strerror}"
        remedy = f"Set TMPDIR to a writable folder with over {entry.size >> 20} MiB free."
        raise InputError(cause, remedy) from error
