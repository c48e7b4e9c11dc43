"""Streaming the members of wheels and conda packages. No member is ever written under its name."""

import bz2
import hashlib
import io
import lzma
import os
import posixpath
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, TypeVar, cast

from isal import isal_zlib

from kernelyard.errors import DamagedError, InputError

T = TypeVar("T")

SUFFIXES = (".whl", ".conda", ".tar.bz2")
MAX_UNPACKED = 16 << 30
MAX_MEMBERS = 500_000
CHUNK = 1 << 20
REFETCH = "Download or build it again."

_MAX_THREADS = 4
_MAX_NAME = 4096
_MAX_TAR_HEADER = 8 << 20
_SMALL = 1 << 20
_DAMAGE: tuple[type[Exception], ...] = (
    DamagedError,
    EOFError,
    NotImplementedError,
    OSError,
    OverflowError,
    RuntimeError,
    ValueError,
    cast(type[Exception], isal_zlib.error),
    lzma.LZMAError,
    struct.error,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)


@dataclass(frozen=True)
class Entry:
    name: str
    size: int
    chunks: Iterator[bytes] = field(default_factory=lambda: iter(()))
    symlink: str | None = None
    hardlink: str | None = None


def scan(
    path: Path,
    visit: Callable[[Entry], T],
    wanted: Callable[[str], Any] = bool,
    max_unpacked: int = MAX_UNPACKED,
) -> list[T]:
    """Visit each wanted file, in no fixed order and perhaps on several threads."""
    budget = _Budget(path, max_unpacked)
    with path.open("rb") as file, _refusing(path):
        if path.name.endswith((".whl", ".zip")):
            return _scan_zip(file, visit, wanted, budget)
        entries = (entry for tar in _tarballs(path, file) for entry in _tar_entries(tar, budget))
        return [visit(entry) for entry in entries if wanted(entry.name)]


def digest(entry: Entry, algorithm: str) -> bytes:
    running = hashlib.new(algorithm)
    for chunk in entry.chunks:
        running.update(chunk)
    return running.digest()


@contextmanager
def _refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged: {str(error) or 'it ends early'}", REFETCH) from error


class _Budget:
    def __init__(self, path: Path, limit: int) -> None:
        self._path, self._limit, self._bytes, self._members = path, limit, 0, 0

    def admit(self, name: str, size: int) -> str:
        """Count a member, and return its name in normal form."""
        self._bytes += size
        self._members += 1
        if self._bytes > self._limit:
            cause = f"{self._path} unpacks to more than {self._limit:,} bytes"
            raise InputError(cause, "If it is meant to, raise --max-unpacked.")
        if self._members > MAX_MEMBERS or len(name) > _MAX_NAME:
            cause = f"has over {MAX_MEMBERS:,} members, or a name of over {_MAX_NAME} characters"
            raise InputError(f"{self._path} {cause}", "Split it into smaller packages.")
        portable = name.replace("\\", "/")
        if portable.startswith("/") or portable[1:3] == ":/" or ".." in portable.split("/"):
            raise self.escape(name)
        return posixpath.normpath(name)

    def escape(self, name: str) -> InputError:
        cause = f"{self._path}: the member {name!r} escapes the folder that it installs into"
        return InputError(cause, "Do not install it. Build it again with paths inside the package.")


def _scan_zip(
    file: IO[bytes], visit: Callable[[Entry], T], wanted: Callable[[str], Any], budget: _Budget
) -> list[T]:
    with zipfile.ZipFile(file) as archive:
        infos = archive.infolist()
        if sum(info.compress_size for info in infos) > os.fstat(file.fileno()).st_size:
            raise DamagedError("its members overlap")
        entries = [
            Entry(name, info.file_size, _zip_chunks(file.fileno(), archive, info))
            for info in infos
            if wanted(name := budget.admit(info.filename, info.file_size))
            and not info.filename.endswith("/")
        ]
        # Small files are bound by the interpreter, so they stay on this thread.
        large = sorted((e for e in entries if e.size > _SMALL), key=lambda entry: -entry.size)
        pool = ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1))
        try:
            results = pool.map(visit, large)
            return [*(visit(entry) for entry in entries if entry.size <= _SMALL), *results]
        finally:
            pool.shutdown(cancel_futures=True)


def _zip_chunks(file: int, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Iterator[bytes]:
    if info.flag_bits & 1:
        raise DamagedError(f"{info.filename!r} is encrypted")
    if info.compress_type != zipfile.ZIP_DEFLATED:
        with archive.open(info) as stream:
            yield from _counted(info, chunks_of(stream))
        return
    name = info.orig_filename.encode("utf-8" if info.flag_bits & 0x800 else "cp437")
    header = os.pread(file, 30 + len(name), info.header_offset)
    magic, length, extra = struct.unpack_from("<4s22xHH", header)
    if (magic, length, header[30:]) != (b"PK\3\4", len(name), name):
        raise DamagedError(f"the header of {info.filename!r} disagrees with the directory")
    start = info.header_offset + len(header) + extra
    yield from _counted(info, _inflate(file, start, start + info.compress_size))


def _inflate(file: int, start: int, end: int) -> Iterator[bytes]:
    inflater = isal_zlib.decompressobj(-15)
    for at in range(start, end, _SMALL):
        packed = os.pread(file, min(_SMALL, end - at), at)
        while not inflater.eof and (chunk := inflater.decompress(packed, CHUNK)):
            yield chunk
            packed = inflater.unconsumed_tail


def _counted(info: zipfile.ZipInfo, chunks: Iterator[bytes]) -> Iterator[bytes]:
    size = crc = 0
    for chunk in chunks:
        size, crc = size + len(chunk), isal_zlib.crc32(chunk, crc)
        if size > info.file_size:
            break
        yield chunk
    if (size, crc) != (info.file_size, info.CRC):
        raise DamagedError(f"{info.filename!r} does not match its size and checksum")


def _tarballs(path: Path, file: IO[bytes]) -> Iterator[Any]:
    if path.name.endswith(".tar.bz2"):
        with bz2.open(file) as stream:
            yield stream
        return
    from kernelyard.plumbing.compression import zstd

    with zipfile.ZipFile(file) as archive:
        for part in ("info-", "pkg-"):
            names = [name for name in archive.namelist() if name.startswith(part)]
            if len(names) != 1:
                raise DamagedError(f"it should hold one {part}*.tar.zst")
            packed = archive.open(names[0])
            yield zstd.ZstdFile(packed)


class _Metered(io.RawIOBase):
    """Keeps tarfile from reading a header of any size into memory."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.allowance = _MAX_TAR_HEADER

    def read(self, size: int = -1) -> bytes:
        from kernelyard.plumbing.compression import zstd

        try:
            data = self._stream.read(size)
        except zstd.ZstdError as error:
            raise DamagedError(error) from error
        self.allowance -= len(data)
        if self.allowance < 0:
            raise DamagedError("it holds megabytes that belong to no member")
        return data


def _tar_entries(stream: IO[bytes], budget: _Budget) -> Iterator[Entry]:
    metered = _Metered(stream)
    with tarfile.open(fileobj=metered, mode="r|", bufsize=1 << 16, errors="replace") as tar:
        for info in tar:
            if info.size < 0:
                raise DamagedError(f"{info.name!r} has a negative size")
            name = budget.admit(info.name, info.size + info.offset_data - info.offset)
            metered.allowance = info.size + _MAX_TAR_HEADER
            if info.issym():
                target = posixpath.normpath(posixpath.join(posixpath.dirname(name), info.linkname))
                if target.partition("/")[0] in ("", ".."):
                    raise budget.escape(f"{name} -> {info.linkname}")
                yield Entry(name, 0, symlink=info.linkname)
            elif info.islnk():
                yield Entry(name, 0, hardlink=budget.admit(info.linkname, 0))
            elif info.isfile():
                yield Entry(name, info.size, chunks_of(cast(IO[bytes], tar.extractfile(info))))
            elif not info.isdir():
                raise DamagedError(f"{name!r} is a device or a pipe")
    # The compressor's checksum comes last.
    while metered.read(CHUNK):
        pass


def chunks_of(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(CHUNK), b"")
