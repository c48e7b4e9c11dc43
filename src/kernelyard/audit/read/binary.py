"""What the audit knows about a binary, whatever its format."""

import mmap
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat
from typing import Literal, NamedTuple, TypeAlias

from kernelyard.errors import DamagedError

Data: TypeAlias = bytes | mmap.mmap

_MAX_NAME_SHARING = 16
_BATCH = 256


class Export(NamedTuple):
    version: str | None
    hidden: bool
    """Whether it is `name@version` rather than the default, `name@@version`."""
    oldest: bool
    """Whether its version is the library's first, which unversioned references accept."""
    kind: Literal["code", "data", "thread-local data", "untyped"]
    size: int
    """Zero for code, whose size no user depends on."""

    def answers(self, version: str | None) -> bool:
        """Whether the loader binds a reference at this version, or at none, to it."""
        if version is None:
            return self.oldest or not self.hidden
        return self.version == version or (self.version is None and not self.hidden)


class Import(NamedTuple):
    name: str
    version: str | None
    library: str | None
    """Where `version` is expected."""
    weak: bool


class Segment(NamedTuple):
    offset: int
    address: int
    size: int
    alignment: int
    executable: bool


class DebugSections(NamedTuple):
    """Where a binary, or a debug file that was split from one, holds its DWARF."""

    build_id: str
    machine: str
    order: str
    bits: int
    sections: dict[str, tuple[int, int, str]]
    """Each one's offset, size and style of compression, by its name without `.debug_`."""


@dataclass(eq=False)
class ObjectFile:
    """A parser fills it in, and nothing changes it afterwards."""

    format: Literal["elf", "macho"]
    machine: str
    kind: Literal["library", "program", "device"]
    soname: str | None = None
    needed: list[str] = field(default_factory=list)
    optional: set[str] = field(default_factory=set)
    """Those of `needed` that are linked weakly."""
    rpath: list[str] = field(default_factory=list)
    rpath_kind: Literal["RPATH", "RUNPATH", "LC_RPATH"] | None = None
    exports: dict[str, tuple[Export, ...]] = field(default_factory=dict)
    imports: list[Import] = field(default_factory=list)
    versions: list[str] = field(default_factory=list)
    """The symbol versions that it defines."""
    needed_versions: dict[str, list[str]] = field(default_factory=dict)
    has_version_table: bool = False
    segments: list[Segment] = field(default_factory=list)
    code: list[tuple[int, int]] = field(default_factory=list)
    """The offset and size of each run of instructions."""
    stack: Literal["executable", "plain", "unstated"] = "unstated"
    tls_size: int = 0
    initial_exec: set[str] = field(default_factory=set)
    """Thread-local symbols that it reaches by fixed offset; an empty name means its own."""
    noted_level: int = 1
    """The x86-64 level that its ELF note makes the loader demand."""
    macos: tuple[int, ...] | None = None
    device_code: list[str] = field(default_factory=list)
    build_id: str = ""
    """What pairs it with its debug file, in hex."""
    has_dwarf: bool = False

    @cached_property
    def is_extension(self) -> bool:
        starts = ("PyInit_", "PyModExport_")
        return self.kind == "library" and any(name.startswith(starts) for name in self.exports)


def span(data: Data, offset: int, size: int, what: str) -> bytes:
    if offset < 0 or size < 0 or offset + size > len(data):
        raise DamagedError(f"its {what} runs past the end of the file")
    return data[offset : offset + size]


class Strings:
    """A table of NUL-terminated names. Names may overlap, but not into gigabytes of text."""

    def __init__(self, table: bytes) -> None:
        self._text, self._is_ascii = table.decode("latin-1"), table.isascii()
        self._budget = _MAX_NAME_SHARING * len(table) + (1 << 20)

    def at(self, offset: int) -> str:
        return self.each([offset])[0]

    def each(self, offsets: Sequence[int]) -> list[str]:
        text, names = self._text, []
        for first in range(0, len(offsets), _BATCH):
            starts = offsets[first : first + _BATCH]
            ends = list(map(text.find, repeat("\0"), starts))
            self._budget -= sum(ends) - sum(starts)
            if -1 in ends or self._budget < 0:
                raise DamagedError("a name lies outside its string table")
            names += [text[start:end] for start, end in zip(starts, ends, strict=True)]
        if self._is_ascii:
            return names
        return [name.encode("latin-1").decode(errors="replace") for name in names]


def numbers(text: str) -> tuple[int, ...]:
    """A key that orders versions: (2, 17) for GLIBC_2.17."""
    return tuple(int(part) for part in re.findall(r"[0-9]{1,9}", text))


def dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
