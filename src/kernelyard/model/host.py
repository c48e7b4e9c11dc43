"""This machine's CPU level and glibc, and whether a target fits it, with nothing installed."""

import ctypes
import platform
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any

from kernelyard.errors import InputError
from kernelyard.model.platforms import host_platform
from kernelyard.runtime import cpu, hardware
from kernelyard.runtime.versions import is_below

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


def hardware_name(kind: str) -> str:
    """What people call a kind of hardware."""
    return {"cuda": "NVIDIA", "hip": "AMD"}.get(kind, kind.title())


def glibc() -> str | None:
    name, version = platform.libc_ver() if host_platform().has_glibc else ("", "")
    return version if name == "glibc" else None


def cpu_level() -> str | None:
    """The x86-64 level, lowered to the override if that is set; None on other machines."""
    name = host_platform().name
    if name not in ("linux-x86_64", "windows-x86_64"):
        return None
    has_level = _windows_has if name == "windows-x86_64" else _linux_has
    *_, best = cpu.LEVELS[0], *takewhile(has_level, cpu.LEVELS[1:])
    try:
        return cpu.capped(best)
    except ValueError as error:
        raise InputError(str(error), "Correct it, or unset it.") from error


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


def incompatibility(target: Mapping[str, Any]) -> str | None:
    """Why a target of a front's `library.json` does not fit this machine, or None if it does."""
    here = host_platform()
    if here.name not in target["platforms"]:
        return f"it is built for {', '.join(target['platforms'])}, and this is {here.name}"
    if here.has_glibc:
        if (have := glibc()) is None:
            return "it needs glibc, and this system has another C library"
        if is_below(have, target.get("glibc") or "0"):
            return f"it needs glibc {target['glibc']}, and this host has {have}"
    floor, level = target.get("cpu_level"), cpu_level()
    if floor and level and (reason := cpu.incompatibility(floor, level)):
        return reason
    if target["hardware"] not in ("cpu", *hardware.MODULES):
        return f"this kernelyard cannot detect {target['hardware']} hardware; upgrade it"
    return hardware.incompatibility(target)
