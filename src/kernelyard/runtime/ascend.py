"""Huawei Ascend NPUs, as CANN reports them."""

from __future__ import annotations

import ctypes
import functools
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import child, hardware
from .cann import Toolkit
from .fit import Devices, Needs
from .installed import LoadError

PCI = Path("/sys/bus/pci/devices")
_CARDS = {"0xd802": "A2", "0xd803": "A3", "0xd806": "950"}


def detected_soc() -> str:
    """CANN's name for this host's NPUs, such as Ascend910B3. Raises `LoadError` if it has none."""
    toolkit = Toolkit.find()
    soc: str | None = _answer(toolkit.home)["soc"]
    if not soc:
        raise LoadError(
            f"the CANN in {toolkit.home} finds no NPU: check `npu-smi info` and, in a container, "
            "that /dev/davinci* are mounted"
        )
    return soc


def device_count() -> int:
    """How many NPUs this process may use."""
    return int(_answer(Toolkit.find().home)["count"])


def describe() -> str:
    try:
        toolkit = Toolkit.find()
        version = (
            f"{toolkit.version or 'of unknown version'}{' (a stand-in)' * toolkit.is_stand_in}"
        )
        return f"{device_count()} x {detected_soc()}, CANN {version} in {toolkit.home}"
    except LoadError as error:
        cards = ", ".join(f"{count} x {name}" for name, count in _cards().items())
        return f"{cards} on the PCI bus, but {error}" if cards else f"no Ascend NPU; {error}"


def is_present() -> bool:
    named = hardware.named("ascend")
    return bool(_cards() if named is None else named)


def survey() -> Devices:
    named = hardware.named("ascend")
    try:
        socs = [detected_soc()] if named is None else named
    except LoadError as error:
        return Devices({}, str(error))
    description = ", ".join(socs) or f"{hardware.OVERRIDE} names no Ascend NPU"
    return Devices({soc: soc for soc in socs}, description)


def missing_software(needs: Needs) -> str | None:
    """A package needs the CANN that built it, or a later one."""
    if hardware.named("ascend") is not None:  # The machine that it is for may be another.
        return None
    try:
        Toolkit.find().require(needs.host_requires.get("cann"))
    except LoadError as error:
        return str(error)
    return None


def prepare(manifest: Mapping[str, Any]) -> None:
    """Load the libraries that the package takes from CANN, and say where CANN is to CANN itself."""
    toolkit = Toolkit.find()
    toolkit.require(manifest["host_requires"].get("cann"))
    for name, value in toolkit.variables().items():
        os.environ.setdefault(name, value)
    for soname in manifest["external"]:
        if soname not in manifest["optional"] and set("*?").isdisjoint(soname):
            toolkit.load(soname)


@functools.cache
def _answer(home: str) -> dict[str, Any]:
    try:
        answer: dict[str, Any] = child.ask(_probe, home)
    except child.ChildError as error:
        raise LoadError(f"CANN, asked for its NPUs, {error}: check `npu-smi info`") from None
    if "error" in answer:
        raise LoadError(answer["error"])
    return answer


def _probe(home: str) -> dict[str, Any]:
    try:
        Toolkit(home).load("libascendcl.so")
    except LoadError as error:
        return {"error": str(error)}
    acl, count = ctypes.CDLL("libascendcl.so"), ctypes.c_uint32()
    acl.aclrtGetSocName.restype = ctypes.c_char_p
    failed = acl.aclrtGetDeviceCount(ctypes.byref(count))
    return {"soc": (acl.aclrtGetSocName() or b"").decode(), "count": 0 if failed else count.value}


def _cards() -> Counter[str]:
    ours = (path for path in PCI.glob("*/vendor") if path.read_text().strip() == "0x19e5")
    models = (path.with_name("device").read_text().strip() for path in ours)
    return Counter(_CARDS[model] for model in models if model in _CARDS)
