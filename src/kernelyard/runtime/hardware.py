"""Whether this host has the hardware that a target is for.

Each kind of hardware has a module here, imported only when it is asked about, with the
functions below: `describe`, `is_present` and `incompatibility`, and perhaps `is_exclusive` and
`prepare`.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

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


def incompatibility(promise: Mapping[str, Any]) -> str | None:
    """Why this host's devices do not suit a target, or None if they do.

    `promise` has `hardware`, `devices` (the architectures that it has code for) and `cuda`, and
    may have `host_requires` and `picks_devices`, as a manifest does.
    """
    if promise["hardware"] == "cpu":
        return None
    reason: str | None = _module(promise["hardware"]).incompatibility(promise)
    return reason


def prepare(manifest: Mapping[str, Any]) -> None:
    """Load the vendor's libraries that the loader would not find, if the kind's module has any."""
    if (kind := manifest["hardware"]) != "cpu":
        getattr(_module(kind), "prepare", lambda _: None)(manifest)


misfit = incompatibility  # Its name in runtime 1.0.


def _module(kind: str) -> Any:
    from importlib import import_module

    return import_module(MODULES[kind], __package__)
