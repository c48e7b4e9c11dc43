"""AMD GPUs, as the kernel's compute driver lists them and ROCm would show them."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from . import child, hardware
from .fit import Devices, Needs

TOPOLOGY = Path("/sys/class/kfd/kfd/topology/nodes")
OPT = Path("/opt")
_OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
_RUNTIME = "libamdhip64.so"
_FROM_PIP = "_rocm_sdk_core"


def gpus() -> dict[int, str]:
    """The architecture of each GPU that HIP would use, by its number in HIP_VISIBLE_DEVICES."""
    named = hardware.named("gfx")
    if named is not None:
        return dict(enumerate(named))
    # ROCm filters twice, and HIP counts among the GPUs that the first filter leaves.
    nodes = _nodes()
    if (listed := os.environ.get("ROCR_VISIBLE_DEVICES")) is not None:
        nodes = list(_chosen(nodes, listed).values())
    listed = os.environ.get("HIP_VISIBLE_DEVICES") or os.environ.get("CUDA_VISIBLE_DEVICES")
    shown = _chosen(nodes, listed) if listed else dict(enumerate(nodes))
    return {index: arch for index, (arch, _) in shown.items()}


def describe() -> str:
    if os.name == "nt" and hardware.named("gfx") is None:
        return "AMD GPUs are detected only on Linux"
    hidden = "ROCm's variables hide every AMD GPU" if _nodes() else "there is no AMD GPU"
    return ", ".join(gpus().values()) or hidden


def is_present() -> bool:
    return bool(gpus())


def survey() -> Devices:
    found = {str(number): arch for number, arch in gpus().items()}
    return Devices(found, describe(), selector="set HIP_VISIBLE_DEVICES={}")


def missing_software(needs: Needs) -> str | None:
    """The kernel lists a Radeon whether or not ROCm is installed."""
    major = _major(needs.facts)
    if hardware.named("gfx") is None and not (_in_rocm(major) or _on_loader_path(major)):
        return (
            f"it needs ROCm{f' {major}' if major else ''}, whose {_RUNTIME} is neither in "
            f"{OPT / 'rocm'}, nor in this Python's packages, nor on the loader's path: "
            "install ROCm, or set ROCM_PATH"
        )
    return None


def prepare(manifest: Mapping[str, Any]) -> None:
    """ROCm installs its runtime outside the loader's path."""
    if runtime := _in_rocm(_major(manifest)):
        ctypes.CDLL(str(runtime))


def _nodes() -> list[tuple[str, str]]:
    """Each GPU's architecture and UUID, in ROCm's order."""
    found = []
    for node in sorted(TOPOLOGY.glob("[0-9]*"), key=lambda each: int(each.name)):
        try:
            properties = dict(map(str.split, (node / "properties").read_text().splitlines()))
        except OSError:  # A container is refused the nodes of GPUs that it was not given.
            continue
        if not (version := int(properties.get("gfx_target_version", 0))):
            continue
        numbers = [version // 10000, version // 100 % 100, version % 100]
        claimed = os.environ.get(f"{_OVERRIDE}_{node.name}") or os.environ.get(_OVERRIDE, "")
        if parts := re.match(r"([0-9]+)\.([0-9]+)\.([0-9]+)", claimed):
            numbers = list(map(int, parts.groups()))
        uuid = f"gpu-{int(properties.get('unique_id', 0)):016x}"
        found.append(("gfx{}{:x}{:x}".format(*numbers), uuid))
    return found


def _chosen(nodes: list[tuple[str, str]], listed: str) -> dict[int, tuple[str, str]]:
    """Those that a variable names by number or UUID, up to its first word that names none."""
    chosen = {}
    for word in listed.lower().replace(" ", "").split(","):
        matches = [
            index
            for index, (_, uuid) in enumerate(nodes)
            if word == str(index) or (word.startswith("gpu-") and uuid.startswith(word))
        ]
        if len(matches) != 1:
            break
        chosen[matches[0]] = nodes[matches[0]]
    return chosen


def _major(promise: Mapping[str, Any]) -> str:
    """The runtime's soname carries ROCm's major version, so no other one serves."""
    return str(promise.get("host_requires", {}).get("rocm", "")).partition(".")[0]


def _in_rocm(major: str) -> Path | None:
    """The runtime in the ROCm that is named, or else in the first that is found."""
    if named := os.environ.get("ROCM_PATH"):
        roots = [Path(named)]
    else:
        # A process can use only one runtime, and a torch beside a ROCm from pip loads that one.
        roots = [Path(folder, _FROM_PIP) for folder in sys.path]
        roots += [OPT / "rocm", *sorted(OPT.glob("rocm-*"), reverse=True)]
    found = (path for root in roots for path in root.glob(f"lib/{_RUNTIME}.{major or '[0-9]'}"))
    return next(found, None)


@cache
def _on_loader_path(major: str) -> bool:
    try:
        return bool(child.ask(_loads, [major] if major else list("98765")))
    except child.ChildError:
        return False


def _loads(majors: list[str]) -> bool:
    for major in majors:
        try:
            return bool(ctypes.CDLL(f"{_RUNTIME}.{major}"))
        except OSError:
            continue
    return False
