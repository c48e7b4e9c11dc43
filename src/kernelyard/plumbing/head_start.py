"""Inflating a zip's largest member on another core, while the command line is still starting.

The member is a guess, made without `zipfile`, which is slow to import. The real reader takes the
chunks only if it wants those very bytes of that very file, and checks them like any others.
"""

import os
from collections.abc import Iterator

from isal import igzip_lib

from kernelyard.plumbing.chunks import PACKED_CHUNK, Ahead, decompressed

_LEAD = 24
"""About as many chunks as a core inflates during start-up."""
_MEMBERS_A_CHUNK, _MAX_LEAD = 300, 64
"""It inflates one more while `zipfile` lists that many members."""
_MAX_DIRECTORY = 4 << 20

_begun: dict[tuple[int, int, range], Ahead] = {}


def begin(path: str) -> None:
    """Whatever is wrong with the file is left for the real reader to report."""
    try:
        place, members = _largest(path) if os.path.isfile(path) else (range(0), 0)
        if len(place) > PACKED_CHUNK:
            inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE)
            chunks = decompressed(inflater, _pieces(path, place))
            lead = min(_LEAD + members // _MEMBERS_A_CHUNK, _MAX_LEAD)
            _begun[_key(path, place)] = Ahead(chunks, lead)
    except (OSError, RuntimeError):  # The latter if no thread can be started.
        return


def take(descriptor: int, place: range) -> Ahead | None:
    """What these deflated bytes of an open file inflate to, if that was begun."""
    return _begun.pop(_key(descriptor, place), None) if _begun else None


def _key(file: str | int, place: range) -> tuple[int, int, range]:
    status = os.stat(file)
    return status.st_dev, status.st_ino, place


def _largest(path: str) -> tuple[range, int]:
    """Where the most deflated bytes lie, and among how many members.

    It is right if the zip has no comment and is not 64-bit.
    """
    with open(path, "rb") as file:
        file.seek(-22, os.SEEK_END)
        directory_size = min(_number(file.read(22)[12:16]), _MAX_DIRECTORY)
        file.seek(-22 - directory_size, os.SEEK_END)
        records = file.read(directory_size).split(b"PK\1\2")
        record = max(records, key=lambda each: each[19:15:-1])
        if record[6:8] != b"\x08\0":
            return range(0), 0
        file.seek(_number(record[38:42]))
        header = file.read(30)
        start = file.tell() + _number(header[26:28]) + _number(header[28:30])
        return range(start, start + _number(record[16:20])), len(records)


def _pieces(path: str, place: range) -> Iterator[bytes]:
    with open(path, "rb") as file:
        file.seek(place.start)
        for at in place[::PACKED_CHUNK]:
            yield file.read(min(PACKED_CHUNK, place.stop - at))


def _number(field: bytes) -> int:
    return int.from_bytes(field, "little")
