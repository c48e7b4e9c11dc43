"""What the tool says of this machine. The runtime detects it."""

from kernelyard.errors import InputError
from kernelyard.runtime.host import ThisHost


def hardware_name(kind: str) -> str:
    """What people call a kind of hardware."""
    return {"cuda": "NVIDIA", "hip": "AMD"}.get(kind, kind.title())


def glibc() -> str | None:
    return ThisHost().glibc() or None


def cpu_level() -> str | None:
    """The x86-64 level, lowered to the override if that is set; None on other machines."""
    try:
        return ThisHost().cpu_level()
    except ValueError as error:
        raise InputError(str(error), "Correct it, or unset it.") from error
