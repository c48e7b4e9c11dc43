"""An ELF file's dynamic section: needs, search paths, symbols and their versions."""

import struct
import sys
from array import array
from collections.abc import Iterator
from functools import cache
from itertools import compress, islice
from typing import Any, Literal, NamedTuple

from kernelyard.audit.read.binary import (
    MAX_NEEDED,
    MAX_SYMBOLS,
    Export,
    Import,
    ObjectFile,
    Segment,
    Strings,
)
from kernelyard.audit.read.constructors import sets_fp_mode
from kernelyard.audit.read.data import Data, span
from kernelyard.errors import DamagedError

_NEEDED, _PLTRELSZ, _HASH, _STRTAB, _SYMTAB, _RELA, _RELASZ, _STRSZ = 1, 2, 4, 5, 6, 7, 8, 10
_SONAME, _RPATH, _REL, _RELSZ, _PLTREL, _DEBUG, _JMPREL, _RUNPATH = 14, 15, 17, 18, 20, 21, 23, 29
_GNU_HASH, _VERSYM, _RELACOUNT, _FLAGS_1 = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFF9, 0x6FFFFFFB
_VERDEF, _VERNEED = 0x6FFFFFFC, 0x6FFFFFFE
_DF_1_PIE, _HIDDEN, _STB_WEAK, _VER_FLG_BASE, _VER_FLG_WEAK = 0x08000000, 0x8000, 2, 1, 2
_SHN_ABS, _STT_TLS, _CODE = 0xFFF1, 6, (2, 10)
_INIT_ARRAY, _INIT_ARRAYSZ, _STT_IFUNC = 25, 27, 10
_MAX_VERSIONS, _CONSTRUCTOR_BYTES = 64, 96
_UNVERSIONED = (None, None)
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
_IRELATIVE = {"x86_64": 37, "aarch64": 1032, "i686": 42}
_COPY = {"x86_64": 5, "aarch64": 1024, "i686": 5}


class Image(NamedTuple):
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
                return span(self.data, start, size, "dynamic table")
        raise DamagedError("a dynamic table lies outside its segments")

    def code(self, address: int) -> bytes:
        """The start of a function. Nothing if the address is not in the file."""
        for segment in self.segments:
            if 0 <= address - segment.address < segment.size:
                start = segment.offset + address - segment.address
                return self.data[start : start + _CONSTRUCTOR_BYTES]
        return b""

    def words(self, code: str, address: int, size: int) -> "array[int]":
        """A table as numbers of one width. A slice of it is a column, at no cost for each row."""
        words = array(code)
        words.frombytes(self.read(address, size - size % words.itemsize))
        if (self.order == "<") != (sys.byteorder == "little"):
            words.byteswap()
        return words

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


def read_dynamic(binary: ObjectFile, image: Image, address: int, size: int) -> None:
    entries = []
    for tag, value in image.rows("QQ" if image.bits == 64 else "II", address, min(size, 1 << 20)):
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
    if len(binary.needed) + len(binary.rpath) > MAX_NEEDED:
        raise DamagedError(f"it names over {MAX_NEEDED:,} libraries and folders")
    is_old_pie = binary.interpreter and _DEBUG in tags and not binary.soname
    if tags.get(_FLAGS_1, 0) & _DF_1_PIE or is_old_pie:
        binary.kind = "program"
    _read_symbols(binary, image, tags, strings)
    binary.text_size = strings.used
    if binary.kind == "library":
        starts = map(image.code, _constructors(image, tags))
        binary.sets_fp_mode = sets_fp_mode(binary.machine, starts)


def _constructors(image: Image, tags: dict[int, int]) -> list[int]:
    start, code = tags.get(_INIT_ARRAY, 0), "Q" if image.bits == 64 else "I"
    size = min(tags.get(_INIT_ARRAYSZ, 0), 1 << 16) if start else 0
    addresses = list(image.words(code, start, size))
    if all(addresses) or _RELA not in tags or image.bits != 64:
        return addresses
    # lld leaves zeros there, and the addresses in relocations, which it sorts by their place.
    low, high = 0, (tags.get(_RELACOUNT) or tags.get(_RELASZ, 0) // 24)
    count = high
    while low < high:
        middle = (low + high) // 2
        is_before = image.row("Q", tags[_RELA] + 24 * middle)[0] < start
        low, high = (middle + 1, high) if is_before else (low, middle)
    rows = image.rows("Q8xQ", tags[_RELA] + 24 * low, 24 * min(len(addresses), count - low))
    return [addend for place, addend in rows if place < start + size]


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
    last = max(image.words("I", buckets, 4 * count), default=0)
    if not last:
        return range(0)
    while not image.row("I", buckets + 4 * (count + last - first))[0] & 1:
        last += 1
    return range(first, last + 1)


def _relocations(image: Image, tags: dict[int, int]) -> dict[int, list[int]]:
    """The symbol indexes of each type of relocation. Only these symbols are ever looked up."""
    code, word, shift = ("Q", 8, 32) if image.bits == 64 else ("I", 4, 8)
    found: set[int] = set()
    for start, size, width, skip in (
        (_RELA, _RELASZ, 3, tags.get(_RELACOUNT, 0) * 3 * word),
        (_REL, _RELSZ, 2, 0),
        (_JMPREL, _PLTRELSZ, 3 if tags.get(_PLTREL) == _RELA else 2, 0),
    ):
        step, end = width * word << 16, tags.get(size, 0) if start in tags else 0
        for at in range(skip, end, step):
            found.update(image.words(code, tags[start] + at, min(step, end - at))[1::width])
            if len(found) > 2 * MAX_SYMBOLS:
                raise DamagedError(f"it has over {MAX_SYMBOLS:,} symbols")
    kinds: dict[int, list[int]] = {}
    mask = (1 << shift) - 1
    for kind in {info & mask for info in found} - {0}:
        if len(kinds) > 255:
            raise DamagedError("its relocations are of too many types")
        kinds[kind] = [info >> shift for info in found if info & mask == kind]
    return kinds


def _read_symbols(binary: ObjectFile, image: Image, tags: dict[int, int], strings: Strings) -> None:
    table = _read_versions(binary, image, tags, strings)
    relocations, findable = _relocations(image, tags), _findable(image, tags)
    used = set().union(*relocations.values())
    copied = set(relocations.get(_COPY.get(binary.machine, 0), ()))
    fixed = {i for kind in _INITIAL_EXEC.get(binary.machine, ()) for i in relocations.get(kind, ())}
    count = max(findable.stop, max(used, default=0) + 1)
    if count > MAX_SYMBOLS:
        raise DamagedError(f"it has over {MAX_SYMBOLS:,} symbols")
    if image.bits == 64:
        symbols = list(image.rows("IBxHQQ", tags[_SYMTAB], 24 * count))
    else:
        narrow = image.rows("IIIBxH", tags[_SYMTAB], 16 * count)
        symbols = [(name, info, where, value, size) for name, value, size, info, where in narrow]
    marks = image.row(f"{count}H", tags[_VERSYM]) if binary.has_version_table else (1,) * count
    names = strings.each([each[0] for each in symbols])

    imported = [i for i in used if (not symbols[i][2] or i in copied) and symbols[i][1] >> 4]
    imported.sort()
    binary.imports = [
        Import(
            names[i], *table.get(marks[i] & ~_HIDDEN, _UNVERSIONED), symbols[i][1] >> 4 == _STB_WEAK
        )
        for i in imported
    ]
    if fixed:
        foreign = fixed.intersection(imported)
        binary.initial_exec = {names[index] if index in foreign else "" for index in fixed}

    # Most symbols are described alike, so they share one description.
    @cache
    def describe(info: int, mark: int, size: int) -> tuple[Export, ...]:
        if not info >> 4 or info & 15 not in _KINDS:
            return ()
        binary.has_ifuncs |= info & 15 == _STT_IFUNC
        version = table.get(mark & ~_HIDDEN, _UNVERSIONED)[0]
        return (Export(version, mark >= _HIDDEN, mark & ~_HIDDEN < 3, _KINDS[info & 15], size),)

    binary.has_ifuncs = _IRELATIVE.get(binary.machine) in relocations
    described = [
        describe(info, mark, 0 if info & 15 in _CODE else size)
        if section and (value or info & 15 == _STT_TLS or section == _SHN_ABS)
        else ()
        for (_, info, section, value, size), mark in islice(
            zip(symbols, marks, strict=True), findable.start, findable.stop
        )
    ]
    for index in copied:
        if index in findable:
            described[index - findable.start] = ()
    _fill_exports(binary, names[findable.start : findable.stop], described)


def _fill_exports(binary: ObjectFile, names: list[str], found: list[tuple[Export, ...]]) -> None:
    exports = binary.exports = dict(compress(zip(names, found, strict=True), found))
    if len(exports) + found.count(()) < len(found):
        # Some name has several versions.
        exports.clear()
        for name, each in compress(zip(names, found, strict=True), found):
            exports[name] = exports.get(name, ())[:_MAX_VERSIONS] + each
    # The linker adds a symbol for each version's own name.
    for version in binary.versions:
        if version in exports and exports[version][0].version == version:
            del exports[version]
