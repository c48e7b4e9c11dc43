"""A binary's bytes, with random access and in bounded memory."""

import os
import re
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, TypeAlias

from kernelyard.audit.read.holes import Holes
from kernelyard.errors import DamagedError, InputError
from kernelyard.plumbing.archive import Entry
from kernelyard.plumbing.chunks import Chunk

IN_MEMORY = 384 << 20
"""What the binaries that are being read may take together. Others go through a file."""
MAX_TABLE = 256 << 20

_WINDOW, _LONGEST_MATCH = 1 << 20, 256
_JOINED = 2 << 20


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


class InMemory:
    """Chunks that are sliced like bytes. Joining them costs a tenth as much as inflating them."""

    def __init__(self) -> None:
        self._chunks: list[Chunk] = []
        self._starts = [0]

    def append(self, chunk: Chunk) -> None:
        self._chunks.append(chunk)
        self._starts.append(self._starts[-1] + len(chunk))

    def _over(self, start: int, end: int) -> Iterator[tuple[int, Chunk]]:
        for index in range(bisect_right(self._starts, start) - 1, bisect_left(self._starts, end)):
            yield self._starts[index], self._chunks[index]

    def __getitem__(self, part: slice) -> bytes:
        start, end = part.start, part.stop
        held = self._over(start, end)
        return b"".join([memoryview(each)[max(0, start - at) : end - at] for at, each in held])

    def find(self, wanted: bytes, start: int, end: int) -> int:
        for at, chunk in self._over(start, end):
            if (found := chunk.find(wanted, max(0, start - at), end - at)) >= 0:
                return at + found
            seam = at + len(chunk)
            first = max(start, seam - len(wanted))
            if (found := self[first : min(end, seam + len(wanted))].find(wanted)) >= 0:
                return first + found
        return -1


class HoleError(Exception):
    """These bytes were not kept."""


class Sparse:
    """A file of which some stretches are kept, end to end, in memory or in another file."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.kept: InMemory | OnDisk = InMemory()
        self._starts, self._ends, self._places = [0], [0], [0]

    def note(self, offset: int, size: int) -> None:
        """These bytes of the file come next in `kept`."""
        if offset > self._ends[-1]:
            self._places.append(self._places[-1] + self._ends[-1] - self._starts[-1])
            self._starts.append(offset)
            self._ends.append(offset)
        self._ends[-1] += size

    def __len__(self) -> int:
        return self._size

    def _stretch(self, offset: int) -> tuple[int, int]:
        """How much earlier this byte lies in `kept`, and where the next hole starts."""
        index = bisect_right(self._starts, offset) - 1
        return self._starts[index] - self._places[index], self._ends[index]

    def __getitem__(self, part: slice) -> bytes:
        start, end, _ = part.indices(self._size)
        shift, hole = self._stretch(start)
        if end > max(start, hole):
            raise HoleError
        return self.kept[start - shift : end - shift] if start < end else b""

    def find(self, wanted: bytes, start: int, end: int) -> int:
        end = min(end, self._size)
        if start >= end:
            return -1
        shift, hole = self._stretch(start)
        found = (
            self.kept.find(wanted, start - shift, min(end, hole) - shift) if start < hole else -1
        )
        if found < 0 and end > hole:
            raise HoleError
        return found + shift if found >= 0 else -1


Data: TypeAlias = bytes | Sparse | OnDisk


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
def contents(entry: Entry, *, whole: bool = True) -> Iterator[Data]:
    """A member's bytes, or all but its holes. A very large one goes through a nameless file."""
    head = next(entry.chunks, b"")
    if entry.size <= _JOINED:
        yield b"".join([head, *entry.chunks])
        return
    # One that came at once is in memory already, and neither holes nor a file would free any.
    is_held = len(head) >= entry.size
    holes = Holes(entry.size, b"" if whole or is_held else head)
    share = 0 if is_held else holes.most_kept
    data, pieces = Sparse(entry.size), holes.around(chain([head], entry.chunks))
    if _memory.take(share):
        try:
            data.kept = kept = InMemory()
            for offset, piece in pieces:
                data.note(offset, len(piece))
                kept.append(piece)
            yield data
        finally:
            _memory.take(-share)
        return
    import tempfile

    with _needing_room(entry):
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
    with file:
        for offset, piece in pieces:
            data.note(offset, len(piece))
            with _needing_room(entry):
                left = memoryview(piece)
                while left:
                    left = left[file.write(left) :]
        data.kept = OnDisk(file)
        yield data


@contextmanager
def _needing_room(entry: Entry) -> Iterator[None]:
    """This machine's fault must not be taken for the package's."""
    try:
        yield
    except OSError as error:
        cause = f"cannot write {entry.name} to the temporary folder: {error.strerror}"
        remedy = f"Set TMPDIR to a writable folder with over {entry.size >> 20} MiB free."
        raise InputError(cause, remedy) from error
