"""Devices' names, and which code runs on which. The runtime and the audit both judge by this."""

from __future__ import annotations

import re

NAME = r"sm_[0-9]{2,3}[af]?|gfx[0-9a-f]{3,4}|ascend[0-9][\w-]*"
"""What a flag may call a device."""
CODE = rf"{NAME}|compute_[0-9]{{2,3}}[af]?|gfx[0-9]{{1,2}}(-[0-9])?-generic"
"""What a recipe may compile for: a device, PTX, or a family of AMD GPUs."""

_CUDA = re.compile(r"(sm|compute)_([0-9]{1,3})([0-9])([af]?)")
# Jetsons, which run only their own machine code: Xavier, Orin, and Thor as CUDA 12 numbers it.
_TEGRA = {(7, 2), (8, 7), (10, 1)}
_HIP_GENERIC = {
    "gfx9-generic": r"gfx90[02469c]",
    "gfx9-4-generic": r"gfx9(42|50)",
    "gfx10-1-generic": r"gfx101.",
    "gfx10-3-generic": r"gfx103.",
    "gfx11-generic": r"gfx11[05].",
    "gfx12-generic": r"gfx120.",
}
# SoCs with the same AI core. Plain Ascend910B is an older chip, so A2 and A3 are spelled out.
_ASCEND_FAMILIES = {
    "910": r"ascend910(a|b|proa|prob|premiuma)",
    "A2 and A3": r"ascend910(b(1|2|2c|3|4|4[-_]1)|_93(62|63|72|81|82|91|92)?)",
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
        if built[4] == "a" or (built[1] == "sm" and not _TEGRA.isdisjoint((ours, theirs))):
            return ours == theirs
        # Only plain PTX serves a later major version.
        crosses_families = built[1] == "compute" and not built[4]
        return ours <= theirs and (crosses_families or ours[0] == theirs[0])
    if code in _HIP_GENERIC:
        return code == device or bool(re.fullmatch(_HIP_GENERIC[code], device))
    return family(code) == family(device)


def serves(codes: list[str], device: str) -> bool:
    return any(runs_on(code, device) for code in codes)


def holds(codes: list[str], promised: str) -> bool:
    """Whether `codes` keep a manifest's promise. No other code stands for PTX, or for sm_120a."""
    parts = _CUDA.fullmatch(promised)
    if parts and (parts[1] == "compute" or parts[4] == "a"):
        return promised in codes
    return serves(codes, promised)


def named_in(text: str) -> list[str]:
    """The devices in a list as people type it: in any case, with commas or spaces, and as sm90.

    Between commas, a card may also have the name that it is sold under.
    """
    if text:
        from .cards import architecture

        text = " ".join(architecture(part) or part for part in text.split(","))
    return [re.sub(r"^sm(?=[0-9])", "sm_", word) for word in text.lower().split()]
