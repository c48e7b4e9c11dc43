"""The parts of a large binary that no default rule reads: most of its code, and its frames.

They are hashed and not kept, since touching fresh memory costs about as much as inflating into it.
This is a guess from the first chunk. If it proves wrong, the file is read again, whole.
"""

import struct

Holes = list[tuple[int, int]]

_MARGIN = 1 << 18
_PT_LOAD, _PT_GNU_EH_FRAME, _PF_X = 1, 0x6474E550, 1
_PE_CODE = 0x20000000


def unread(head: bytes) -> Holes:
    try:
        if head.startswith(b"\x7fELF\2\1"):
            found = _in_elf(head)
        else:
            found = _in_pe(head) if head.startswith(b"MZ") else []
    except struct.error:
        return []
    return [(max(start, _MARGIN), end) for start, end in found if end - start > _MARGIN][:16]


def _in_elf(head: bytes) -> Holes:
    programs, count = struct.unpack_from("<32xQ16xH", head)
    rows = [struct.unpack_from("<IIQ16xQ", head, programs + 56 * n) for n in range(count)]
    loads = [(at, at + length, flags) for kind, flags, at, length in rows if kind == _PT_LOAD]
    frames = [at for kind, _, at, _ in rows if kind == _PT_GNU_EH_FRAME]
    holes = []
    for start, end, flags in loads:
        # A first segment holds the dynamic tables too. Linkers put constructors near either end.
        if flags & _PF_X and start:
            holes.append((start + (1 << 20) + (end - start) // 10, end - _MARGIN))
        holes += [(at, end) for at in frames[:1] if start <= at < end and not flags & _PF_X]
    return holes


def _in_pe(head: bytes) -> Holes:
    at = struct.unpack_from("<I", head, 60)[0]
    count, optional = struct.unpack_from("<6xH12xH", head, at)
    rows = (
        struct.unpack_from("<16xII12xI", head, at + 24 + optional + 40 * n) for n in range(count)
    )
    return [(offset, offset + size) for size, offset, flags in rows if flags & _PE_CODE]
