"""Whether a Mach-O file's pages still match its code signature. Who signed it is not checked."""

import hashlib
import struct

from kernelyard.audit.read.data import Data

_EMBEDDED, _DIRECTORY = 0xFADE0CC0, 0xFADE0C02
_MAX_SIGNATURE, _MAX_BLOBS = 128 << 20, 64
# By hash type, and in rising order of the kernel's preference.
_HASHES = {1: hashlib.sha1, 3: hashlib.sha256, 2: hashlib.sha256, 4: hashlib.sha384}
_BATCH = 1 << 20


def matches(data: Data, base: int, offset: int, size: int) -> bool:
    if size > _MAX_SIGNATURE or base + offset + size > len(data):
        return False
    blob = data[base + offset : base + offset + size]
    try:
        magic, count = struct.unpack_from(">I4xI", blob)
        if magic != _EMBEDDED or count > _MAX_BLOBS:
            return False
        starts = [struct.unpack_from(">I", blob, 16 + 8 * index)[0] for index in range(count)]
        directories = [
            (at, *struct.unpack_from(">16xI8xIIBBxB", blob, at))
            for at in starts
            if struct.unpack_from(">I", blob, at)[0] == _DIRECTORY
        ]
    except struct.error:
        return False
    known = [each for each in directories if each[5] in _HASHES]
    if not known:
        return False
    at, hashes, pages, limit, width, kind, shift = max(known, key=lambda d: [*_HASHES].index(d[5]))
    # It must cover everything before itself, in pages of 4K to 64K.
    if limit != offset or not 12 <= shift <= 16 or pages != -(-limit >> shift) or width < 20:
        return False
    new, page = _HASHES[kind], 1 << shift
    for start in range(0, limit, _BATCH):
        view = memoryview(data[base + start : base + min(limit, start + _BATCH)])
        actual = b"".join(
            [new(view[n : n + page]).digest()[:width] for n in range(0, len(view), page)]
        )
        if not blob.startswith(actual, at + hashes + (start >> shift) * width):
            return False
    return True
