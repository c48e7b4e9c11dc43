"""A binary's table of names."""

import re
from collections.abc import Sequence
from itertools import accumulate, compress, count, repeat
from operator import add, not_

from kernelyard.audit.read.binary import MAX_NEEDED
from kernelyard.audit.read.data import MAX_TABLE
from kernelyard.errors import DamagedError

_MAX_NAME_SHARING = 16
_BATCH_BYTES = 1 << 30
_SPLIT_FOR, _BYTES_AN_OFFSET, _NAMES_AN_OFFSET = range(64, 200_000), 400, 3
"""A table is split if a good part of it is wanted, and its pieces fit in memory."""


class Strings:
    """A table of NUL-terminated names. Names may overlap, but not into gigabytes of text."""

    def __init__(self, table: bytes) -> None:
        self._table = table
        self._limit = min(_MAX_NAME_SHARING * len(table) + (1 << 20), MAX_TABLE)
        self.used = 0

    def check(self, offset: int) -> int:
        """Where this name ends. A table whose names are read later has its last one checked."""
        if (end := self._table.find(0, offset)) < 0:
            raise DamagedError("a name lies outside its string table")
        return end

    def search(self, source: str) -> list[str]:
        found = re.findall(source.encode(), self._table)[:MAX_NEEDED]
        return [each.decode(errors="replace") for each in found]

    def at(self, offset: int) -> str:
        end = self.check(offset)
        self._count(end - offset)
        return self._table[offset:end].decode(errors="replace")

    def each(self, offsets: Sequence[int]) -> list[str]:
        """Many names are quicker to cut from the table in its own order than to seek one by one."""
        table = self._table
        is_dense = len(offsets) in _SPLIT_FOR and len(table) < _BYTES_AN_OFFSET * len(offsets)
        if not (is_dense and table.isascii() and table.count(0) < _NAMES_AN_OFFSET * len(offsets)):
            return self._sought(offsets)
        whole = table.decode().split("\0")
        whole.pop()  # What no zero ends is no name.
        starts = map(add, accumulate(map(len, whole), initial=0), count())
        names = list(map(dict(zip(starts, whole, strict=False)).get, offsets, repeat("")))
        self._count(sum(map(len, names)) + len(names))
        # A linker lets a name be the end of another.
        tails = list(compress(count(), map(not_, names)))
        for at, name in zip(tails, self._sought([offsets[at] for at in tails]), strict=True):
            names[at] = name
        return names

    def _sought(self, offsets: Sequence[int]) -> list[str]:
        table, names = self._table, []
        if offsets:
            self.check(max(offsets))
        # Each name may be as long as the table, so a batch is measured before it is made.
        batch = max(1, _BATCH_BYTES // (len(table) + 1))
        for first in range(0, len(offsets), batch):
            starts = offsets[first : first + batch]
            ends = list(map(table.find, repeat(0), starts))
            self._count(sum(ends) - sum(starts) + len(ends))
            made = [table[start:end] for start, end in zip(starts, ends, strict=True)]
            names += b"\0".join(made).decode(errors="replace").split("\0")
        return names

    def _count(self, size: int) -> None:
        self.used += size
        if self.used > self._limit:
            raise DamagedError("its names overlap into far more text than their table holds")
