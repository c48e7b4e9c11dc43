"""An ELF file's dynamic section: needs, search paths, symbols and their versions."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from kernelyard.audit.read.binary import (
    Data,
    Export,
    Import,
    ObjectFile,
    Segment,
    Strings,
)
from kernelyard.errors import DamagedError

_NEEDED, _PLTRELSZ, _HASH, _STRTAB, _SYMTAB, _RELA, _RELASZ, _STRSZ = 1, 2, 4, 5, 6, 7, 8, 10
_SONAME, _RPATH, _REL, _RELSZ, _PLTREL, _DEBUG, _JMPREL, _RUNPATH = 14, 15, 17, 18, 20, 21, 23, 29
_GNU_HASH, _VERSYM, _RELACOUNT, _FLAGS_1 = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFF9, 0x6FFFFFFB
_VERDEF, _VERNEED = 0x6FFFFFFC, 0x6FFFFFFE
_DF_1_PIE, _HIDDEN, _STB_WEAK, _VER_FLG_BASE, _VER_FLG_WEAK = 0x08000000, 0x8000, 2, 1, 2
_SHN_ABS, _STT_TLS, _CODE = 0xFFF1, 6, (2, 10)
_MAX_VERSIONS = 64
_KINDS: dict[int, Literal["code", "data", "thread-local data", "untyped"]] = {
    0: "untyped",
    1: "data",
    2: "code",
    5: "data",
    6: "thread-local data",
    10: "code",
}
# Relocation types, by machine.
_INITIAL_EXEC = {"x86_64": (18, 23), "aarch64": (1030,), "i686": (14, 37), "ppc64le": (73,)}
_COPY = {"x86_64": 5, "aarch64": 1024, "i686": 5}


@dataclass(frozen=True)
class Image:
    """The file, by the addresses at which it is loaded."""

    data: Data
    order: str
    bits: int
    segments: list[Segment]

    def read(self, address: int, size: int) -> bytes:
        if size == 0:
            return b""
        for segment in self.segments:
            if 0 <= address - segment.address <= segment.size - size and size > 0:
                start = segment.offset + address - segment.address
                return self.data[start : start + size]
        raise DamagedError("a dynamic table lies outside its segments")

    def rows(self, layout: str, address: int, size: int) -> Iterator[tuple[Any, ...]]:
        row = struct.Struct(self.order + layout)
        return row.iter_unpack(self.read(address, size - size % row.size))

    def row(self, layout: str, address: int) -> tuple[Any, ...]:
        layout = self.order + layout
        return struct.unpack(layout, self.read(address, struct.calcsize(layout)))

    def chain(self, layout: str, address: int) -> Iterator[tuple[int, tuple[Any, ...]]]:
        """A list of version records, whose last field is the step to the next one."""
        while True:
            row = self.row(layout, address)
            yield address, row
            if not row[-1]:
                return
            address += row[-1]


def read_dynamic(
    binary: ObjectFile, image: Image, address: int, size: int, *, interpreted: bool
) -> None:
    entries = []
    for tag, value in image.rows("QQ" if image.bits == 64 else "II", address, size):
        if not tag:
            break
        entries.append((tag, value))
    tags = dict(entries)
    if not {_STRTAB, _STRSZ, _SYMTAB} <= tags.keys():
        raise DamagedError("its dynamic section names no symbol table")
    strings = Strings(image.read(tags[_STRTAB], tags[_STRSZ]))
    binary.needed = [strings.at(value) for tag, value in entries if tag == _NEEDED]
    binary.soname = strings.at(tags[_SONAME]) if _SONAME in tags else None
    # The loader ignores RPATH beside RUNPATH, and either when it is wholly empty.
    if _RUNPATH in tags or _RPATH in tags:
        binary.rpath_kind = "RUNPATH" if _RUNPATH in tags else "RPATH"
        text = strings.at(tags[_RUNPATH if _RUNPATH in tags else _RPATH])
        binary.rpath = text.split(":") if text else []
    if tags.get(_FLAGS_1, 0) & _DF_1_PIE or (interpreted and _DEBUG in tags and not binary.soname):
        binary.kind = "program"
    _read_symbols(binary, image, tags, strings)


def _read_versions(
    binary: ObjectFile, image: Image, tags: dict[int, int], strings: Strings
) -> dict[int, tuple[str | None, str | None]]:
    """Each version's name and library, by its index."""
    table: dict[int, tuple[str | None, str | None]] = {}

    def add(index: int, name: str | None, library: str | None) -> None:
        if index & ~_HIDDEN in table:
            raise DamagedError("two symbol versions share an index")
        table[index & ~_HIDDEN] = (name, library)

    if _VERDEF in tags:
        for at, (flags, index, aux, _) in image.chain("2xHH2x4xII", tags[_VERDEF]):
            name = strings.at(image.row("I", at + aux)[0])
            binary.versions.append(name)
            add(index, None if flags & _VER_FLG_BASE else name, None)
    if _VERNEED in tags:
        for at, (file, aux, _) in image.chain("4xIII", tags[_VERNEED]):
            library = strings.at(file)
            for _, (flags, index, offset, _) in image.chain("4xHHII", at + aux):
                add(index, name := strings.at(offset), library)
                if not flags & _VER_FLG_WEAK:
                    binary.needed_versions.setdefault(library, []).append(name)
    binary.has_version_table = bool(table) and _VERSYM in tags
    return table


def _findable(image: Image, tags: dict[int, int]) -> range:
    """The symbols that the hash table reaches."""
    if _GNU_HASH not in tags:
        return range(image.row("4xI", tags[_HASH])[0] if _HASH in tags else 0)
    count, first, bloom = image.row("III", tags[_GNU_HASH])
    buckets = tags[_GNU_HASH] + 16 + bloom * image.bits // 8
    last = max(image.rows("I", buckets, 4 * count), default=(0,))[0]
    if not last:
        return range(0)
    while not image.row("I", buckets + 4 * (count + last - first))[0] & 1:
        last += 1
    return range(first, last + 1)


def _relocations(image: Image, tags: dict[int, int]) -> set[tuple[int, int]]:
    """The distinct symbol indexes and types. Only these symbols are ever looked up."""
    wide = image.bits == 64
    plain, addend = ("8xQ", "8xQ8x") if wide else ("4xI", "4xI4x")
    relative = tags.get(_RELACOUNT, 0) * (24 if wide else 12)
    found: set[tuple[Any, ...]] = set()
    for start, size, layout, skip in (
        (_RELA, _RELASZ, addend, relative),
        (_REL, _RELSZ, plain, 0),
        (_JMPREL, _PLTRELSZ, addend if tags.get(_PLTREL) == _RELA else plain, 0),
    ):
        if start in tags:
            found.update(image.rows(layout, tags[start] + skip, max(0, tags.get(size, 0) - skip)))
    return {divmod(info, 1 << (32 if wide else 8)) for (info,) in found}


def _read_symbols(binary: ObjectFile, image: Image, tags: dict[int, int], strings: Strings) -> None:
    table = _read_versions(binary, image, tags, strings)
    relocations, findable = _relocations(image, tags), _findable(image, tags)
    used = {index for index, kind in relocations if kind}
    copied = {index for index, kind in relocations if kind == _COPY.get(binary.machine)}
    fixed = {i for i, kind in relocations if kind in _INITIAL_EXEC.get(binary.machine, ())}
    count = max(findable.stop, max(used, default=0) + 1)
    if image.bits == 64:
        symbols = list(image.rows("IBxHQQ", tags[_SYMTAB], 24 * count))
    else:
        narrow = image.rows("IIIBxH", tags[_SYMTAB], 16 * count)
        symbols = [(name, info, where, value, size) for name, value, size, info, where in narrow]
    marks = image.row(f"{count}H", tags[_VERSYM]) if binary.has_version_table else [1] * count
    names = strings.each([each[0] for each in symbols])

    for index in sorted(used):
        _, info, section, _, _ = symbols[index]
        imported = info >> 4 and (not section or index in copied)
        if index in fixed:
            binary.initial_exec.add(names[index] if imported else "")
        if imported:
            version, library = table.get(marks[index] & ~_HIDDEN, (None, None))
            binary.imports.append(Import(names[index], version, library, info >> 4 == _STB_WEAK))

    # Most symbols are described alike, so they share one description.
    @cache
    def describe(info: int, mark: int, size: int) -> tuple[Export, ...]:
        if not info >> 4 or info & 15 not in _KINDS:
            return ()
        version = table.get(mark & ~_HIDDEN, (None,))[0]
        return (Export(version, mark >= _HIDDEN, mark & ~_HIDDEN < 3, _KINDS[info & 15], size),)

    exports = binary.exports
    for index in findable:
        _, info, section, value, size = symbols[index]
        if section and (value or info & 15 == _STT_TLS or section == _SHN_ABS):
            found = describe(info, marks[index], 0 if info & 15 in _CODE else size)
            name = names[index]
            if found and name != found[0].version and index not in copied:
                earlier = exports.get(name)
                exports[name] = earlier[:_MAX_VERSIONS] + found if earlier else found
