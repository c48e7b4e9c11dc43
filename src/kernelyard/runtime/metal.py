"""Metal, which every Mac with Apple silicon has."""

from __future__ import annotations

import sys

from . import hardware
from .fit import Devices


def is_present() -> bool:
    named = hardware.named("metal")
    return sys.platform == "darwin" if named is None else bool(named)


def is_paravirtual() -> bool:
    """Whether this is a virtual Mac, as GitHub's are. Its GPU lacks features of every real one."""
    import subprocess

    try:
        said = subprocess.run(["sysctl", "-n", "kern.hv_vmm_present"], capture_output=True)
    except OSError:
        return False
    return said.stdout.strip() == b"1"


def describe() -> str:
    return "Apple GPU" if is_present() else "there is no Metal outside macOS"


def survey() -> Devices:
    return Devices({"Apple GPU": "metal"} if is_present() else {}, describe())
