"""What is done for an audit's speed before the rest of the command line is imported."""

import gc
import os
import sys
from collections.abc import Sequence

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX, _MADV_HUGEPAGE = -1, -3, -8, 14
_BLOCK, _BLOCKS = 16 << 20, 12


def hurry(arguments: Sequence[str]) -> None:
    """Tune this process, and give the second core work while the first imports."""
    # Symbol tables are millions of objects that live to the end: collecting finds nothing.
    gc.disable()
    # A thread that inflates needs the GIL between chunks, and by default waits 5 ms for it.
    sys.setswitchinterval(5e-5)
    if sys.platform == "linux":
        _use_huge_pages()
    if wheel := next((each for each in arguments if each.endswith(".whl")), None):
        from kernelyard.plumbing import head_start

        head_start.begin(wheel)


def _use_huge_pages() -> None:
    """Have glibc take every thread's chunks from one heap, which starts with huge pages.

    By itself it maps them afresh, and a fault for every 4 KiB costs half as much as inflating.
    """
    try:
        import ctypes

        libc = ctypes.CDLL(None)
        libc.mallopt(_M_ARENA_MAX, 1)
    except (ImportError, OSError, AttributeError):  # No ctypes, a static Python, or musl.
        return
    libc.mallopt(_M_MMAP_THRESHOLD, 2 * _BLOCK)
    libc.mallopt(_M_TRIM_THRESHOLD, 2 * _BLOCK * _BLOCKS)
    libc.malloc.restype = libc.sbrk.restype = ctypes.c_size_t
    start = libc.sbrk(ctypes.c_size_t(0)) & -os.sysconf("SC_PAGE_SIZE")
    for block in [libc.malloc(ctypes.c_size_t(_BLOCK)) for _ in range(_BLOCKS)]:
        libc.free(ctypes.c_size_t(block))
    size = libc.sbrk(ctypes.c_size_t(0)) - start
    libc.madvise(ctypes.c_size_t(start), ctypes.c_size_t(size), _MADV_HUGEPAGE)
