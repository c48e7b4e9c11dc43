"""This host's hardware of each kind.

Each kind of hardware has a module here, imported only when it is asked about, with the
functions below: `describe`, `is_present` and `survey`, and perhaps `missing_software`,
`is_exclusive` and `prepare`.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from .fit import Devices, Needs

OVERRIDE = "KERNELYARD_DEVICE"
"""Names the hardware in place of detecting it: `sm_90`, `gfx1100`, `vulkan`, `cpu`, or several."""

MODULES = {
    "cuda": ".cuda",
    "hip": ".hip",
    "vulkan": ".vulkan",
    "metal": ".metal",
    "ascend": ".ascend",
}


def named(prefix: str) -> list[str] | None:
    """The devices of one kind that the override names, or None if it is not set."""
    from .devices import named_in

    words = named_in(os.environ.get(OVERRIDE, ""))
    return [word for word in words if word.startswith(prefix)] if words else None


def describe(kind: str) -> str:
    """This host's hardware of one kind, or why there is none."""
    return str(_module(kind).describe())


def is_present(kind: str) -> bool:
    """Whether this host has such hardware, or a driver for it that fails, and has not hidden it."""
    return kind != "cpu" and bool(_module(kind).is_present())


def is_exclusive(kind: str) -> bool:
    """Whether a device serves one process at a time, so that a child may be refused it."""
    return kind != "cpu" and bool(getattr(_module(kind), "is_exclusive", bool)())


def survey(kind: str) -> Devices:
    """The devices of one kind that a program would see."""
    devices: Devices = _module(kind).survey()
    return devices


def missing_software(needs: Needs) -> str | None:
    missing: str | None = getattr(_module(needs.hardware), "missing_software", lambda _: None)(
        needs
    )
    return missing


def prepare(manifest: Mapping[str, Any]) -> None:
    """Load the vendor's libraries that the loader would not find, if the kind's module has any."""
    if (kind := manifest["hardware"]) != "cpu":
        getattr(_module(kind), "prepare", lambda _: None)(manifest)


def _module(kind: str) -> Any:
    from importlib import import_module

    return import_module(MODULES[kind], __package__)
