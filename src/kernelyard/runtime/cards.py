"""The names that devices are sold under. `devices` says which code runs on each."""

from __future__ import annotations

import re

# By kind of hardware and architecture. A series is named by what its models' names start with.
CARDS = {
    "cuda": {
        "sm_60": ["P100"],
        "sm_61": ["GTX 10 series", "P40"],
        "sm_70": ["V100"],
        "sm_75": ["GTX 16 series", "RTX 20 series", "T4"],
        "sm_80": ["A30", "A100"],
        "sm_86": ["RTX 30 series", "RTX A series", "A10", "A10G", "A40"],
        "sm_87": ["Jetson Orin"],
        "sm_89": ["RTX 40 series", "RTX Ada series", "L4", "L40", "L40S"],
        "sm_90": ["H20", "H100", "H200", "GH200"],
        "sm_100": ["B200", "GB200"],
        "sm_103": ["B300", "GB300"],
        "sm_110": ["Jetson Thor"],
        "sm_120": ["RTX 50 series", "RTX PRO Blackwell"],
        "sm_121": ["DGX Spark"],
    },
    "hip": {
        "gfx90a": ["MI210", "MI250"],
        "gfx942": ["MI300X"],
        "gfx1010": ["RX 5700"],
        "gfx1030": ["RX 6800", "RX 6900", "RX 6950", "PRO W6800"],
        "gfx1031": ["RX 6700", "RX 6750"],
        "gfx1032": ["RX 6600", "RX 6650"],
        "gfx1100": ["RX 7900", "PRO W7800", "PRO W7900"],
        "gfx1101": ["RX 7700", "RX 7800"],
        "gfx1102": ["RX 7600"],
        "gfx1103": ["Radeon 780M"],
        "gfx1150": ["Radeon 890M"],
        "gfx1151": ["Ryzen AI Max"],
        "gfx1200": ["RX 9060"],
        "gfx1201": ["RX 9070", "AI PRO R9700"],
    },
    "ascend": {
        "ascend310p3": ["Atlas 300I Duo"],
        "ascend910b3": ["Atlas A2"],
        "ascend910_9392": ["Atlas A3"],
        "ascend950": ["Atlas 950"],
    },
}
_BRANDS = r"(nvidia|geforce|tesla|amd|radeon(?= rx| pro| ai)|instinct) "


def architecture(name: str) -> str | None:
    """That of a card as people type its name, such as "H100" or "GeForce RTX 4090 Ti"."""
    typed = re.sub(_BRANDS, "", " ".join(name.lower().split()))
    # "RTX 4000 Ada" and "Quadro RTX 5000" are of other generations than their numbers suggest.
    typed = re.sub(r"^([gr]tx) ?(\d\d)[5-9]0( ti)?( super)?$", r"\1 \2 series", typed)
    typed = re.sub(r" (xtx?|gre)$", "", typed)
    known = (
        arch
        for table in CARDS.values()
        for arch, names in table.items()
        if typed in map(str.lower, names)
    )
    return next(known, None)
