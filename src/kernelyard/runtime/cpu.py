"""The x86-64 level of this CPU."""

import ctypes
import os

LEVELS = ("x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4")
OVERRIDE = "KERNELYARD_CPU_LEVEL"


def cpu_level(probe: str) -> str:
    """The highest level that the CPU runs, lowered to the override if that is set.

    `probe` is the small library that asks the CPU itself. /proc/cpuinfo would describe the wrong
    machine under an emulator.
    """
    return capped(LEVELS[ctypes.CDLL(probe).kernelyard_cpu_level()])


def capped(level: str) -> str:
    """`level`, or the override if that is lower. Raises `ValueError` for one that is no level."""
    cap = os.environ.get(OVERRIDE) or level
    if cap not in LEVELS:
        raise ValueError(f"{OVERRIDE} is {cap!r}; set it to one of {', '.join(LEVELS)}")
    return min(level, cap, key=LEVELS.index)
