"""The `[build]` and `[targets]` tables that a new recipe starts with."""

from collections.abc import Sequence
from typing import Any

Tables = tuple[dict[str, Any], dict[str, dict[str, Any]]]


def cpu(name: str, levels: Sequence[str], platforms: Sequence[str]) -> Tables:
    """One target. A level may be given by its end alone, as v3."""
    spelled = [level.lower().replace("_", "-") for level in levels]
    full = [level if level.startswith("x86") else f"x86-64-{level}" for level in spelled]
    named = [level.removesuffix("-v1") for level in full]
    return {"library": f"{_stem(name)}.so"}, {
        "cpu": {"platforms": list(platforms), "cpu-levels": named}
    }


def per_sm(name: str, sms: Sequence[str], platforms: Sequence[str], link: Sequence[str]) -> Tables:
    """A CUDA target for each SM, given as 90, 9.0, sm90 or sm_90."""
    wheels = {"nvidia-cuda-runtime": ["cudart"]}
    if any(spec.startswith("libcublas") for spec in link):
        wheels["nvidia-cublas"] = ["cublasLt", "cublas"]
    sonames = [f"lib{each}.so.{{cuda}}" for libraries in wheels.values() for each in libraries]
    build = {
        "hardware": "cuda",
        "wheel-requires": [f"{wheel} >={{cuda}}.0,<{{cuda+1}}" for wheel in wheels],
        "from-dependencies": dict.fromkeys(sonames, "nvidia/cu{cuda}/lib"),
    }
    numbers = [sm.lower().removeprefix("sm").removeprefix("_").replace(".", "") for sm in sms]
    # Code for a later minor version is the better fit on a GPU that runs both.
    ordered = sorted(set(numbers), key=lambda number: (len(number.rstrip("af")), number))
    targets = {
        f"sm{number}": {
            "platforms": list(platforms),
            "devices": [f"sm_{number}"],
            "library": f"{_stem(name)}_sm{number}.so",
            "priority": rank,
        }
        for rank, number in enumerate(ordered)
    }
    return build, targets


def _stem(name: str) -> str:
    return f"lib{name.removeprefix('lib')}"
