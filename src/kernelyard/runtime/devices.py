"""Devices' names, and which code runs on which. The runtime and the audit both judge by this."""

from __future__ import annotations

import re

NAME = r"sm_[0-9]{2,3}[af]?|gfx[0-9a-f]{3,4}|ascend[0-9][\w-]*"
"""What a recipe or a flag may call a device."""

_CUDA = re.compile(r"(sm|compute)_([0-9]{1,3})([0-9])([af]?)")
_HIP_GENERIC = {
    "gfx9-generic": r"gfx90[02469c]",
    "gfx9-4-generic": r"gfx9(42|50)",
    "gfx10-1-generic": r"gfx101.",
    "gfx10-3-generic": r"gfx103.",
    "gfx11-generic": r"gfx11[05].",
    "gfx12-generic": r"gfx120.",
}
# SoCs with the same AI core. A2's and A3's kernels look the name up as they load, and crash on one
# that they lack, so that family is spelled out. Plain Ascend910B is an older chip.
_ASCEND_FAMILIES = {
    "910": r"ascend910(a|b|proa|prob|premiuma)",
    "A2 and A3": r"ascend910(b(1|2|2c|3|4|4[-_]1)|_93(62|72|81|82|91|92)?)",
    "310P": r"ascend310p.*",
    "310B": r"ascend310b.*",
    "950": r"ascend(950|910_95).*",
}


def family(device: str) -> str:
    """The name of an Ascend SoC's family. Any other device is a family of its own."""
    device = device.lower()
    found = (name for name, members in _ASCEND_FAMILIES.items() if re.fullmatch(members, device))
    return next(found, device)


def runs_on(code: str, device: str) -> bool:
    """Whether code for one architecture, such as sm_80 or compute_80, runs on a device."""
    built, actual = _CUDA.fullmatch(code), _CUDA.fullmatch(device)
    if built and actual:
        ours, theirs = (int(built[2]), int(built[3])), (int(actual[2]), int(actual[3]))
        if built[4] == "a":
            return ours == theirs
        # Only plain PTX serves a later major version.
        crosses_families = built[1] == "compute" and not built[4]
        return ours <= theirs and (crosses_families or ours[0] == theirs[0])
    if code in _HIP_GENERIC:
        return bool(re.fullmatch(_HIP_GENERIC[code], device))
    return family(code) == family(device)


def serves(codes: list[str], device: str) -> bool:
    return any(runs_on(code, device) for code in codes)


def named_in(text: str) -> list[str]:
    """The devices in a list as people type it: in any case, with commas or spaces, and as sm90."""
    return [re.sub(r"^sm(?=[0-9])", "sm_", word) for word in text.lower().replace(",", " ").split()]
