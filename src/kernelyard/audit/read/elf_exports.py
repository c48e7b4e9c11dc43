"""An ELF file's exports. In a large table they are looked up by hash, as the loader does it."""

import struct
from array import array
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property, lru_cache
from itertools import compress
from typing import Literal, NamedTuple

from kernelyard.audit.read.binary import Export, Strings

HIDDEN = 0x8000
UNVERSIONED = (None, None)

_SHN_ABS, _STT_TLS, _CODE = 0xFFF1, 6, (2, 10)
_MAX_VERSIONS, _MAX_CHAIN = 64, 256
_KINDS: dict[int, Literal["code", "data", "thread-local data", "untyped"]] = {
    0: "untyped",
    1: "data",
    2: "code",
    5: "data",
    6: "thread-local data",
    10: "code",
}

Exports = tuple[Export, ...]


class GnuHash(NamedTuple):
    buckets: "array[int]"
    chain: "array[int]"
    """Each findable symbol's hash, whose lowest bit ends its bucket."""


class SymbolTable:
    def __init__(
        self,
        packed: bytes,
        layout: tuple[str, int],
        marks: "array[int]",
        versions: Mapping[int, tuple[str | None, str | None]],
        strings: Strings,
    ) -> None:
        self.packed, self.marks, self.versions, self.strings = packed, marks, versions, strings
        self._is_wide = layout[1] == 64
        self._row = struct.Struct(layout[0] + ("IBxHQQ" if self._is_wide else "IIIBxH"))
        self.infos = packed[4 if self._is_wide else 12 :: self._row.size]
        """Each symbol's binding and type."""
        self._described: dict[tuple[int, int, int], Exports] = {}

    def column(self, code: str, offset: int, *, swap: bool) -> "array[int]":
        words = array(code, self.packed)
        if swap:
            words.byteswap()
        return words[offset // words.itemsize :: self._row.size // words.itemsize]

    def rows(self, indexes: range) -> Iterator[tuple[int, int, int, int, int]]:
        """Each one's name, info, section, value and size."""
        size = self._row.size
        rows = self._row.iter_unpack(self.packed[indexes.start * size : indexes.stop * size])
        return rows if self._is_wide else ((r[0], r[3], r[4], r[1], r[2]) for r in rows)

    def exports(self, indexes: range, copied: set[int]) -> dict[str, Exports]:
        rows, known = list(self.rows(indexes)), self._described
        # Most symbols are described alike, so they share one description.
        found = [
            known.get(key := (info, mark, 0 if info & 15 in _CODE else size)) or self._describe(key)
            if section and (value or info & 15 == _STT_TLS or section == _SHN_ABS)
            else ()
            for (_, info, section, value, size), mark in zip(
                rows, self.marks[indexes.start : indexes.stop], strict=False
            )
        ]
        for index in copied:
            if index in indexes:
                found[index - indexes.start] = ()
        names = self.strings.each([row[0] for row in rows])
        exports = dict(compress(zip(names, found, strict=True), found))
        if len(exports) + found.count(()) < len(found):
            # Some name has several versions.
            exports.clear()
            for name, each in compress(zip(names, found, strict=True), found):
                exports[name] = exports.get(name, ())[:_MAX_VERSIONS] + each
        # The linker adds a symbol for each version's own name.
        for version, _ in self.versions.values():
            if version in exports and exports[version][0].version == version:
                del exports[version]
        return exports

    def export(self, index: int, name: str) -> Exports:
        """One symbol, if it has this name. The same as `exports` gives, at a tenth of the cost."""
        row = self._row.unpack_from(self.packed, index * self._row.size)
        at, info, section, value, size = row if self._is_wide else (row[0], *row[3:], *row[1:3])
        if not (section and (value or info & 15 == _STT_TLS or section == _SHN_ABS)):
            return ()
        key = (info, self.marks[index], 0 if info & 15 in _CODE else size)
        found = self._described.get(key) or self._describe(key)
        return found if found and found[0].version != name and self.strings.has(at, name) else ()

    def _describe(self, key: tuple[int, int, int]) -> Exports:
        info, mark, size = key
        if not info >> 4 or info & 15 not in _KINDS:
            return ()
        version = self.versions.get(mark & ~HIDDEN, UNVERSIONED)[0]
        export = Export(version, mark >= HIDDEN, mark & ~HIDDEN < 3, _KINDS[info & 15], size)
        return self._described.setdefault(key, (export,))


class HashedExports(Mapping[str, Exports]):
    """Of most large libraries only a few names are asked for. After many, all are listed."""

    def __init__(self, table: SymbolTable, findable: range, hashes: GnuHash) -> None:
        self._table, self._findable, self._hashes = table, findable, hashes
        self._patience = len(findable) // 4

    @cached_property
    def _all(self) -> dict[str, Exports]:
        self._patience = 0
        return self._table.exports(self._findable, set())

    def _find(self, name: str) -> Exports | None:
        self._patience -= 1
        if self._patience < 0:
            return self._all.get(name)
        wanted, (buckets, chain), first = _hash(name), self._hashes, self._findable.start
        start, found = buckets[wanted % len(buckets)], None
        for index in range(start, self._findable.stop) if start >= first and start else ():
            if index - start > _MAX_CHAIN:
                return self._all.get(name)
            if chain[index - first] | 1 == wanted | 1:
                each = self._table.export(index, name)
                found = (found or ()) + each if each else found
            if chain[index - first] & 1:
                break
        return found

    def among(self, names: Collection[str]) -> set[str]:
        if len(names) > self._patience:
            return self._all.keys() & names
        return set(filter(self._find, names))

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._find(name) is not None

    def __getitem__(self, name: str) -> Exports:
        if (found := self._find(name)) is None:
            raise KeyError(name)
        return found

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)


@lru_cache(1 << 14)
def _hash(name: str) -> int:
    value = 5381
    for byte in name.encode(errors="replace"):
        value = (value * 33 + byte) & 0xFFFFFFFF
    return value
