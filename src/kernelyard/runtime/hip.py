"""AMD GPUs, as the kernel's compute driver lists them."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import devices, hardware

TOPOLOGY = Path("/sys/class/kfd/kfd/topology/nodes")


def gpus() -> list[str]:
    """Each GPU's architecture, such as gfx1100."""
    named = hardware.named("gfx")
    if named is not None:
        return named
    found = []
    for node in sorted(TOPOLOGY.glob("*/properties")):
        try:
            properties = dict(line.split() for line in node.read_text().splitlines())
        except OSError:  # A container is refused the nodes of GPUs that it was not given.
            continue
        if version := int(properties.get("gfx_target_version", 0)):
            found.append(f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}")
    return found


def describe() -> str:
    return ", ".join(gpus()) or "there is no AMD GPU"


def misfit(promise: Mapping[str, Any]) -> str | None:
    found = gpus()
    if not found:
        return describe()
    if not any(devices.serves(promise["devices"], gpu) for gpu in found):
        return f"it has code for {', '.join(promise['devices'])}, and this host has {describe()}"
    return None


def prepare(_manifest: Mapping[str, Any]) -> None:
    """ROCm installs its runtime outside the loader's path."""
    runtime = Path(os.environ.get("ROCM_PATH") or "/opt/rocm", "lib/libamdhip64.so")
    if runtime.exists():
        ctypes.CDLL(str(runtime))
