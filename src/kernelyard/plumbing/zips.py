"""A zip's members, unpacked a bounded piece at a time and on every core."""

import bz2
import lzma
import os
import struct
import threading
import zipfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, TypeVar

import deflate
from isal import igzip_lib, isal_zlib

from kernelyard.errors import DamagedError
from kernelyard.plumbing import head_start
from kernelyard.plumbing.chunks import CHUNK, PACKED_CHUNK, Chunk, decompressed
from kernelyard.plumbing.entries import MAX_MEMBERS, MAX_NAMES, Allowance, Entry
from kernelyard.plumbing.threads import Cores

T = TypeVar("T")

_SMALL = 1 << 15
_AT_ONCE = 16 << 20
"""libdeflate is a fifth quicker than isal, but cannot stream."""
_MAX_DIRECTORY = MAX_NAMES + 64 * MAX_MEMBERS
_MAX_LZMA_DICTIONARY = 64 << 20
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_USUAL_HEADER = _LOCAL_HEADER.size + 64
"""With room for extra fields, and without the name."""


class Zip:
    """`zipfile` reads the directory. Its own unpacking of bzip2 and LZMA has no bound."""

    def __init__(self, file: IO[bytes], allowance: Allowance) -> None:
        self._file, self._descriptor, self._lock = file, file.fileno(), threading.Lock()
        # zipfile makes an object of every record before anything could count them.
        end = zipfile._EndRecData(file)  # type: ignore[attr-defined]
        if end and end[zipfile._ECD_SIZE] > _MAX_DIRECTORY:  # type: ignore[attr-defined]
            raise allowance.crowded()
        with zipfile.ZipFile(file) as archive:
            self.infos = archive.infolist()
        if sum(info.compress_size for info in self.infos) > os.fstat(self._descriptor).st_size:
            raise DamagedError("its members overlap")

    def _read(self, offset: int, size: int) -> bytes:
        if hasattr(os, "pread"):
            return os.pread(self._descriptor, size, offset)
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)

    def chunks(self, info: zipfile.ZipInfo, cores: Cores | None = None) -> Iterator[Chunk]:
        """Every chunk but the last is whole enough to tell a file's format by.

        One of `cores` that falls idle takes over the inflating, which is the slow half.
        """
        size = crc = 0
        for chunk in self._unpacked(info, cores):
            size, crc = size + len(chunk), isal_zlib.crc32(chunk, crc)
            if size > info.file_size:
                break
            yield chunk
        if size != info.file_size or crc != info.CRC:
            raise _mismatch(info)

    def _unpacked(self, info: zipfile.ZipInfo, cores: Cores | None) -> Iterable[Chunk]:
        few, place = self._locate(info)
        pieces = iter((few,)) if few else self._pieces(place)
        # One byte more than it states is enough to catch a lie.
        most = info.file_size + 1
        unpacker: Any
        if info.compress_type == zipfile.ZIP_DEFLATED:
            if not few and (begun := head_start.take(self._descriptor, place)):
                return begun
            if max(info.file_size, len(place)) <= _AT_ONCE:
                packed = few or self._read(place.start, len(place))
                try:
                    return filter(None, [deflate.deflate_decompress(packed, most)])
                except deflate.DeflateError as error:
                    raise _mismatch(info) from error
            unpacker = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE)
        elif info.compress_type == zipfile.ZIP_STORED:
            return filter(None, pieces)
        elif info.compress_type == zipfile.ZIP_BZIP2:
            unpacker = bz2.BZ2Decompressor()
        elif info.compress_type == zipfile.ZIP_LZMA:
            unpacker = _lzma(self._read(place.start, 9), info.file_size)
            pieces = self._pieces(place[9:])
        else:
            raise DamagedError(
                f"{info.filename!r} has the unknown compression {info.compress_type}"
            )
        chunks = decompressed(unpacker, pieces, min(CHUNK, most))
        return cores.helped(chunks) if cores else chunks

    def _locate(self, info: zipfile.ZipInfo) -> tuple[bytes, range]:
        """A member's packed bytes if they are few, and where they lie."""
        if info.flag_bits & 1:
            raise DamagedError(f"{info.filename!r} is encrypted")
        text, at, size = info.orig_filename, info.header_offset, info.compress_size
        name = text.encode("utf-8" if info.flag_bits & 0x800 or text.isascii() else "cp437")
        # Most members are small, and one read brings both header and contents.
        first = self._read(at, _USUAL_HEADER + len(name) + size * (size <= PACKED_CHUNK))
        magic, length, extra = _LOCAL_HEADER.unpack_from(first)
        start = _LOCAL_HEADER.size + length + extra
        if magic != b"PK\3\4" or first[_LOCAL_HEADER.size : start - extra] != name:
            raise DamagedError(f"the header of {info.filename!r} disagrees with the directory")
        few = first[start : start + size]
        return few if len(few) == size else b"", range(at + start, at + start + size)

    def _pieces(self, place: range) -> Iterator[bytes]:
        for at in place[::PACKED_CHUNK]:
            yield self._read(at, min(PACKED_CHUNK, place.stop - at))


def _mismatch(info: zipfile.ZipInfo) -> DamagedError:
    return DamagedError(f"{info.filename!r} does not match its size and checksum")


def _lzma(start: bytes, size: int) -> lzma.LZMADecompressor:
    bits, dictionary = struct.unpack_from("<4xBI", start)
    # A dictionary that is larger than the member is never filled.
    dictionary = max(min(dictionary, size), 4096)
    if dictionary > _MAX_LZMA_DICTIONARY:
        raise DamagedError(f"a member needs an LZMA dictionary of {dictionary:,} bytes")
    options = {"dict_size": dictionary, "lc": bits % 9, "lp": bits // 9 % 5, "pb": bits // 45}
    return lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=[{"id": lzma.FILTER_LZMA1, **options}])


def scan_zip(
    file: IO[bytes],
    visit: Callable[[Entry], T],
    wanted: Callable[[str], Any],
    allowance: Allowance,
    meanwhile: Callable[[], object] | None,
) -> list[T]:
    archive = Zip(file, allowance)
    members = [
        (name, info)
        for info in archive.infos
        if wanted(name := allowance.admit(info.filename, info.file_size))
        and not info.filename.endswith("/")
    ]
    cores = Cores()

    def work(member: tuple[str, zipfile.ZipInfo]) -> T:
        name, info = member
        chunks = archive.chunks(info, cores if info.file_size > _AT_ONCE else None)
        return visit(Entry(name, info.file_size, chunks, None, None, info.external_attr >> 16))

    # Small files are bound by the interpreter, so they stay on this thread.
    small = [each for each in members if each[1].file_size <= _SMALL]
    large = [each for each in members if each[1].file_size > _SMALL]
    return cores.spread(work, small, sorted(large, key=lambda each: -each[1].file_size), meanwhile)
