"""The packaging tools, locked once for all recipes."""

from collections.abc import Iterator
from pathlib import Path

from kernelyard.model.platforms import PLATFORMS, Platform, host_platform
from kernelyard.model.toolchain import Pin, Request
from kernelyard.plumbing.cache import Cache
from kernelyard.recipe.folders import bundled_root
from kernelyard.toolchain.install import environment
from kernelyard.toolchain.lock import locked, read_lock

BACKEND = "scikit-build-core==1.1.1"
"""The rendered projects ask for exactly this, so every machine's lock must have it."""

_EVERYWHERE = (
    "python 3.12.*",
    "conda-build",
    "conda-index",
    "pip",
    "python-build",
    "python-installer",
    "rattler-build",
    BACKEND.replace("==", " =="),
    "wheel",
)


def tools_lock(root: Path) -> Path:
    """A repository's own, which needs entries only for the machines that the tool's lacks."""
    return root / "recipes/tools.lock"


def tools_request(machine: Platform) -> Request:
    return Request("tools", machine.subdir, _EVERYWHERE + machine.system.repair_tools)


def all_tools_requests() -> list[Request]:
    return [tools_request(each) for each in PLATFORMS.values() if each.system.builds]


def locked_tools(root: Path | None, machine: Platform) -> list[Pin] | None:
    return next(_pins_in([*([root] if root else []), bundled_root()], machine), None)


def _pins_in(roots: list[Path], machine: Platform) -> Iterator[list[Pin]]:
    found = (read_lock(tools_lock(root)).pins(tools_request(machine)) for root in roots)
    return (pins for pins in found if pins is not None)


def tools_pins(cache: Cache) -> list[Pin]:
    """With no repository to keep them in, a machine that has no lock keeps its own in the cache."""
    machine = host_platform()
    if (pins := locked_tools(cache.repository, machine)) is not None:
        return pins
    from kernelyard.toolchain.solve import update_lock

    path, request = cache.root / "tools.lock", tools_request(machine)
    update_lock(cache, path, [request], all_tools_requests())
    return locked(path, request)


def tools(cache: Cache) -> Path:
    """The prefix that holds scikit-build-core, auditwheel, the conda builders and conda-index."""
    return environment(cache, "the packaging tools", host_platform().subdir, tools_pins(cache))
