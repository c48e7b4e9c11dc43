"""The two environments that a target is built with, and their place in its recipe's lock."""

import os
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from kernelyard.platforms import PLATFORMS, Platform, can_build, host_platform
from kernelyard.recipe import Library, Target
from kernelyard.runtime.cann import HOME
from kernelyard.toolchain import cann
from kernelyard.toolchain.lock import Pin, Request, locked, read_lock
from kernelyard.toolchain.tools import tool_version

BUILD_TOOLS = ("cmake", "ninja", "ccache")


@dataclass(frozen=True)
class Toolchain:
    build: list[Pin]
    """Compilers and tools, which run on this machine."""
    host: list[Pin]
    """Libraries for the target's platform, to link against."""
    vendor: str | None = None
    """The version or the image of a vendor's compiler."""
    pythons: dict[str, list[Pin]] = field(default_factory=dict)
    """For each of the recipe's `pythons`, the environment that its extension is built with."""
    glibc: str | None = None
    """The floor of what it makes, where that is not the recipe's."""
    stand_in: bool = False


def lock_path(library: Library) -> Path:
    return library.recipe_dir / "toolchain.lock"


def requests(target: Target, machine: Platform) -> tuple[Request, ...]:
    """What to solve to build `target` on `machine`: the build, host and Python environments."""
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
        *(
            Request(f"{name} python{python}", subdir, _python_specs(target, python))
            for python in target.settings.pythons
            if target.platform == machine
        ),
    )


def _python_specs(target: Target, python: str) -> tuple[str, ...]:
    backend = f"scikit-build-core =={tool_version('scikit-build-core')}"
    return (f"python {python}.*", "python-build", backend, *target.settings.python_libraries)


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
    build, host, *pythons = (locked(path, each) for each in requests(target, host_platform()))
    toolkit = cann.toolkit(target)
    return Toolchain(
        build,
        host,
        _vendor_identity(target, in_image),
        dict(zip(target.settings.pythons, pythons, strict=False)),
        glibc=cann.host_glibc() if toolkit and not in_image else None,
        stand_in=bool(toolkit and toolkit.is_stand_in),
    )


def vendor_variables(target: Target) -> dict[str, str]:
    names = target.settings.vendor.variables if target.settings.vendor else []
    found = {HOME: toolkit.home} if (toolkit := cann.toolkit(target)) else {}
    return {name: os.environ[name] for name in names if name in os.environ} | found


def _vendor_identity(target: Target, in_image: bool) -> str | None:
    if (vendor := target.settings.vendor) is None:
        return None
    program = cann.compiler(target, vendor.program) or shutil.which(vendor.program)
    if program is None or (vendor.image and in_image):
        return vendor.image
    said = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    if toolkit := cann.toolkit(target):
        said = f"CANN version {toolkit.version or 'unknown'}\n{said}"
    return "; ".join(line.strip() for line in said.splitlines() if "version" in line.lower())


def _why_no_vendor(target: Target, in_image: bool) -> str | None:
    if (vendor := target.settings.vendor) is None:
        return None
    if target.uses_cann and target.platform != host_platform():
        return f"it needs a {target.platform.name} machine with CANN. {vendor.remedy}"
    if in_image and vendor.image:
        return None
    if target.uses_cann:
        reason = cann.why_missing(target, vendor.program)
        return reason and f"{reason}. {vendor.remedy}"
    return (
        None
        if shutil.which(vendor.program)
        else f"{vendor.program} is not on PATH. {vendor.remedy}"
    )


def repackages(target: Target, *, in_image: bool = False) -> bool:
    """Whether this machine makes the target's packages from upstream's own wheels."""
    if not (target.settings.upstream_wheels and host_platform().is_linux):
        return False
    return target.settings.vendor is None or _why_no_vendor(target, in_image) is not None


def why_unbuildable(target: Target, *, in_image: bool = False) -> str | None:
    """What stops this machine from building the target, if anything."""
    if repackages(target, in_image=in_image):
        return None
    machine = host_platform()
    if not can_build(machine, target.platform):
        return f"it needs a {target.platform.name} machine"
    if reason := _why_no_vendor(target, in_image):
        return reason
    lock = read_lock(lock_path(target.library))
    if any(lock.pins(request) is None for request in requests(target, machine)):
        return (
            f"its toolchain is not locked for {machine.name}: "
            f"run `kernelyard lock {target.name} --platform {target.platform.name}`"
        )
    return None
