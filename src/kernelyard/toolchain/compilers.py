"""The two environments that a target is built with, and their place in its recipe's lock."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from kernelyard.platforms import PLATFORMS, Platform, can_build, host_platform
from kernelyard.recipe import Library, Target
from kernelyard.recipe.model import Vendor
from kernelyard.toolchain.lock import Pin, Request, locked, read_lock

BUILD_TOOLS = ("cmake", "ninja", "ccache")


@dataclass(frozen=True)
class Toolchain:
    build: list[Pin]
    """Compilers and tools, which run on this machine."""
    host: list[Pin]
    """Libraries for the target's platform, to link against."""
    vendor: str | None = None
    """The version or the image of a vendor's compiler."""


def lock_path(library: Library) -> Path:
    return library.recipe_dir / "toolchain.lock"


def requests(target: Target, machine: Platform) -> tuple[Request, Request]:
    """What to solve to build `target` on `machine`: the build and the host environment."""
    chosen, subdir = target.recipe.toolchain, target.platform.subdir
    build, host = list(BUILD_TOOLS), []
    if target.platform.is_linux:  # macOS builds use Xcode's compilers.
        gcc = [f"{compiler}_{subdir} {chosen.gcc}.*" for compiler in ("gcc", "gxx")]
        build = [*gcc, f"sysroot_{subdir} {chosen.glibc}.*", *build]
        host = ["libgcc", "libstdcxx"]
    if target.cuda:
        build += [f"cuda-nvcc_{subdir}", f"cuda-version {target.cuda}.*"]
        host += ["cuda-cudart-dev", f"cuda-version {target.cuda}.*"]
    build += [spec.replace("{subdir}", subdir) for spec in target.settings.tools]
    host += target.settings.libraries
    name = f"{target.name} {target.platform.name}"
    return (
        Request(f"{name} build", machine.subdir, tuple(build)),
        Request(f"{name} host", subdir, tuple(host)),
    )


def all_requests(library: Library) -> list[Request]:
    """Every entry that the library's lock may hold, from whichever machine."""
    return [
        request
        for target in library.targets()
        for machine in PLATFORMS.values()
        for request in requests(target, machine)
    ]


def toolchain(target: Target, *, in_image: bool = False) -> Toolchain:
    """The locked packages. With `in_image`, a vendor's compiler is the one in its image."""
    path = lock_path(target.library)
    build, host = (locked(path, request) for request in requests(target, host_platform()))
    return Toolchain(build, host, _vendor_identity(target.settings.vendor, in_image))


def vendor_variables(target: Target) -> dict[str, str]:
    names = target.settings.vendor.variables if target.settings.vendor else []
    return {name: os.environ[name] for name in names if name in os.environ}


def _vendor_identity(vendor: Vendor | None, in_image: bool) -> str | None:
    if vendor is None:
        return None
    if vendor.image and (in_image or not shutil.which(vendor.program)):
        return vendor.image
    said = subprocess.run([vendor.program, "--version"], capture_output=True, text=True).stdout
    return "; ".join(line.strip() for line in said.splitlines() if "version" in line.lower())


def why_unbuildable(target: Target, *, in_image: bool = False) -> str | None:
    """What stops this machine from building the target, if anything."""
    machine, vendor = host_platform(), target.settings.vendor
    if not can_build(machine, target.platform):
        return f"it needs a {target.platform.name} machine"
    if vendor and not (in_image and vendor.image) and not shutil.which(vendor.program):
        return f"{vendor.program} is not on PATH. {vendor.remedy}"
    lock = read_lock(lock_path(target.library))
    if any(lock.pins(request) is None for request in requests(target, machine)):
        return (
            f"its toolchain is not locked for {machine.name}: "
            f"run `kernelyard lock {target.name} --platform {target.platform.name}`"
        )
    return None
