"""A binary's bytes, with random access and in bounded memory."""

import mmap
import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TypeAlias

from kernelyard.errors import DamagedError, InputError
from kernelyard.plumbing.archive import Entry

IN_MEMORY = 384 << 20
"""What the binaries that are being read may take together. Others go through a file."""
MAX_TABLE = 256 << 20

_HUGE_PAGE = 2 << 20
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


class Sparse:
    """A file of which some stretches were not kept."""

    def __init__(self, data: mmap.mmap | OnDisk, holes: Sequence[tuple[int, int]]) -> None:
        self._data, self._holes = data, holes

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, part: slice) -> bytes:
        self._check(part.start or 0, part.stop)
        return self._data[part]

    def find(self, wanted: bytes, start: int, end: int) -> int:
        found = self._data.find(wanted, start, end)
        self._check(start, end if found < 0 else found + len(wanted))
        return found

    def _check(self, start: int, end: int) -> None:
        for low, high in self._holes:
            if start < high and low < end:
                raise HoleError


Data: TypeAlias = bytes | mmap.mmap | OnDisk | Sparse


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
    if entry.size <= _HUGE_PAGE:
        yield b"".join(entry.chunks)
    elif _memory.take(entry.size):
        try:
            with _anonymous(entry.size) as data:
                for at, chunk in _kept(entry, holes):
                    data[at : at + len(chunk)] = chunk
                yield Sparse(data, holes) if holes else data
        finally:
            _memory.take(-entry.size)
    else:
        import tempfile

        with _needing_room(entry):
            file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        with file:
            for at, chunk in _kept(entry, holes):
                with _needing_room(entry):
                    file.seek(at)
                    while chunk:
                        chunk = chunk[file.write(chunk) :]
            yield Sparse(OnDisk(file), holes)


def _kept(entry: Entry, holes: Sequence[tuple[int, int]]) -> Iterator[tuple[int, bytes]]:
    """The chunks that are not wholly in a hole, with their offsets. The last gives the length."""
    at = 0
    for chunk in entry.chunks:
        end = at + len(chunk)
        if end == entry.size or not any(low <= at and end <= high for low, high in holes):
            yield at, chunk
        at = end


def _anonymous(size: int) -> mmap.mmap:
    if not hasattr(mmap, "MADV_HUGEPAGE"):
        return mmap.mmap(-1, size)
    # Faulting in small pages costs almost as much as hashing them.
    data = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with suppress(OSError):
        data.madvise(mmap.MADV_HUGEPAGE)
    return data


@contextmanager
def _needing_room(entry: Entry) -> Iterator[None]:
    """This machine's fault must not be taken for the package's."""
    try:
        yield
    except OSError as error:
        cause = f"cannot write {entry.name} to the temporary folder: {error.strerror}"
        remedy = f"Set TMPDIR to a writable folder with over {entry.size >> 20} MiB free."
        raise InputError(cause, remedy) from error
