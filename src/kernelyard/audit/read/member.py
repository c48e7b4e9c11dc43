"""One file of a package: its digest, and the binaries or metadata in it."""

import hashlib
import mmap
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from kernelyard.audit.read import elf, macho
from kernelyard.audit.read.binary import Data, DebugSections, ObjectFile
from kernelyard.errors import DamagedError
from kernelyard.model.names import MANIFEST
from kernelyard.plumbing.archive import Entry, digest

MAX_METADATA = 128 << 20

_IN_MEMORY = 32 << 20
_METADATA = re.compile(
    rf"[^/]+\.dist-info/(METADATA|RECORD)|info/(index\.json|paths\.json)|{MANIFEST.pattern}"
)
_LIBRARY = re.compile(r".*\.(so(\.[0-9]+)*|dylib)")
_MODULE = re.compile(r".*\.(cpython-[^/.]+|abi3)\.so")


@dataclass(frozen=True, eq=False)
class Member:
    name: str
    size: int = 0
    sha256: bytes = b""
    binaries: tuple[ObjectFile, ...] = ()
    content: bytes = b""
    """Kept for metadata alone."""
    symlink: str | None = None
    hardlink: str | None = None


def is_binary(head: bytes) -> bool:
    return head.startswith(elf.MAGIC) or macho.is_macho(head)


def read_member(entry: Entry) -> Member:
    name, size = entry.name, entry.size
    if entry.symlink is not None or entry.hardlink is not None:
        return Member(name, symlink=entry.symlink, hardlink=entry.hardlink)
    head = next(entry.chunks, b"")
    whole = Entry(name, size, chain((head,), entry.chunks))
    if is_binary(head):
        running = hashlib.sha256()

        def hashed() -> Iterator[bytes]:
            for chunk in whole.chunks:
                running.update(chunk)
                yield chunk

        with contents(Entry(name, size, hashed())) as data:
            return Member(name, size, running.digest(), _parse(name, data))
    if _METADATA.fullmatch(name):
        if size > MAX_METADATA:
            raise DamagedError(f"{name} is larger than {MAX_METADATA >> 20} MiB")
        content = b"".join(whole.chunks)
        return Member(name, size, hashlib.sha256(content).digest(), content=content)
    if _LIBRARY.fullmatch(name):
        # Linker scripts, and symlinks that became text, also have such names.
        is_text = size > len(elf.MAGIC) and b"\0" not in head[:1024]
        if _MODULE.fullmatch(name) or not (is_text or head.startswith((b"MZ", b"!<arch>"))):
            raise DamagedError(f"{name!r} is named like a library, but is not ELF or Mach-O")
    return Member(name, size, digest(whole, "sha256"))


def read_file(path: Path, name: str) -> Member:
    """A file on disk, which has no record to be compared with and so needs no digest."""
    with path.open("rb") as file:
        if not is_binary(file.read(8)):
            return Member(name)
    with mapped(path) as data:
        return Member(name, len(data), binaries=_parse(name, data))


@contextmanager
def mapped(path: Path) -> Iterator[Data]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield data


@contextmanager
def contents(entry: Entry) -> Iterator[Data]:
    """A member's bytes. A large one goes through a nameless temporary file, to bound memory."""
    if entry.size <= _IN_MEMORY:
        yield b"".join(entry.chunks)
        return
    with tempfile.TemporaryFile() as file:
        file.writelines(entry.chunks)
        file.flush()
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield data


def debug_sections(data: Data) -> list[DebugSections]:
    found = elf.debug_sections(data) if data[:4] == elf.MAGIC else []
    return [each for each in found if "info" in each.sections]


def _parse(name: str, data: Data) -> tuple[ObjectFile, ...]:
    try:
        return tuple(elf.read_elf(data) if data[:4] == elf.MAGIC else macho.read_macho(data))
    except DamagedError as error:
        raise DamagedError(f"in the binary {name!r}, {error}") from error
