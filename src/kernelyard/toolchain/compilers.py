"""The two environments that a target is built with, and their place in its recipe's lock."""

from dataclasses import dataclass
from pathlib import Path

from kernelyard.platforms import PLATFORMS, Platform, can_build, host_platform
from kernelyard.recipe import Library, Target
from kernelyard.toolchain.lock import Pin, Request, locked, read_lock

BUILD_TOOLS = ("cmake", "ninja", "ccache")


@dataclass(frozen=True)
class Toolchain:
    build: list[Pin]
    """Compilers and tools, which run on this machine."""
    host: list[Pin]
    """Libraries for the target's platform, to link against."""


def lock_path(library: Library) -> Path:
    return library.recipe_dir / "toolchain.lock"


def requests(target: Target, machine: Platform) -> tuple[Request, Request]:
    """What to solve to build `target` on `machine`: the build and the host environment."""
    chosen, subdir = target.recipe.toolchain, target.platform.subdir
    build = (
        f"gcc_{subdir} {chosen.gcc}.*",
        f"gxx_{subdir} {chosen.gcc}.*",
        f"sysroot_{subdir} {chosen.glibc}.*",
        *BUILD_TOOLS,
        *(spec.replace("{subdir}", subdir) for spec in target.settings.tools),
    )
    host = ("libgcc", "libstdcxx", *target.settings.libraries)
    name = f"{target.name} {target.platform.name}"
    return Request(f"{name} build", machine.subdir, build), Request(f"{name} host", subdir, host)


def all_requests(library: Library) -> list[Request]:
    """Every entry that the library's lock may hold, from whichever machine."""
    return [
        request
        for target in library.targets()
        for machine in PLATFORMS.values()
        for request in requests(target, machine)
    ]


def toolchain(target: Target) -> Toolchain:
    path = lock_path(target.library)
    return Toolchain(*(locked(path, request) for request in requests(target, host_platform())))


def why_unbuildable(target: Target) -> str | None:
    """What stops this machine from building the target, if anything."""
    machine = host_platform()
    if not can_build(machine, target.platform):
        return f"it needs a {target.platform.name} machine"
    lock = read_lock(lock_path(target.library))
    if any(lock.pins(request) is None for request in requests(target, machine)):
        return (
            f"its toolchain is not locked for {machine.name}: "
            f"run `kernelyard lock {target.name} --platform {target.platform.name}`"
        )
    return None
