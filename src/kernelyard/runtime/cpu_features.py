"""The x86-64 level of this CPU as the system reports it, for when no package's probe is at hand."""

from __future__ import annotations

import ctypes
import sys
from itertools import takewhile
from pathlib import Path

from .cpu import LEVELS

# What each level adds, by Linux's name for it, with its bit in glibc's <sys/platform/x86.h>.
_LEAF_1_ECX, _LEAF_7_EBX, _EXTENDED_ECX = (0, 2), (1, 1), (2, 2)
_FEATURES = {
    "x86-64-v2": {
        _LEAF_1_ECX: {"pni": 0, "ssse3": 9, "cx16": 13, "sse4_1": 19, "sse4_2": 20, "popcnt": 23},
        _EXTENDED_ECX: {"lahf_lm": 0},
    },
    "x86-64-v3": {
        _LEAF_1_ECX: {"fma": 12, "movbe": 22, "avx": 28, "f16c": 29},
        _LEAF_7_EBX: {"bmi1": 3, "avx2": 5, "bmi2": 8},
        _EXTENDED_ECX: {"abm": 5},
    },
    "x86-64-v4": {
        _LEAF_7_EBX: {"avx512f": 16, "avx512dq": 17, "avx512cd": 28, "avx512bw": 30, "avx512vl": 31}
    },
}
# Windows reports only the chief feature of each: PF_SSE4_2_, PF_AVX2_ and
# PF_AVX512F_INSTRUCTIONS_AVAILABLE. `load()` asks the CPU itself.
_WINDOWS_FEATURES = {"x86-64-v2": 38, "x86-64-v3": 40, "x86-64-v4": 41}


def detected_level() -> str:
    has_level = _windows_has if sys.platform == "win32" else _linux_has
    *_, best = LEVELS[0], *takewhile(has_level, LEVELS[1:])
    return best


def _windows_has(level: str) -> bool:
    kernel32 = ctypes.CDLL("kernel32")
    return bool(kernel32.IsProcessorFeaturePresent(_WINDOWS_FEATURES[level]))


def _linux_has(level: str) -> bool:
    return {name for bits in _FEATURES[level].values() for name in bits} <= _features()


def _features() -> set[str]:
    """From glibc 2.33 on, the loader's own findings, which are right under an emulator too."""
    leaf = getattr(ctypes.CDLL(None), "__x86_get_cpuid_feature_leaf", None)
    if leaf is None:
        return set(Path("/proc/cpuinfo").read_text().split())
    # Four registers as the CPU reports them, then the same with only what is usable.
    leaf.restype = ctypes.POINTER(ctypes.c_uint * 8)
    return {
        name
        for registers in _FEATURES.values()
        for (index, register), bits in registers.items()
        for name, bit in bits.items()
        if leaf(index).contents[4 + register] >> bit & 1
    }
