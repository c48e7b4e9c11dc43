"""The environments that a target is built with, and their place in its recipe's lock."""

from collections.abc import Iterable
from pathlib import Path

from kernelyard.model.platforms import PLATFORMS, Platform, can_build, host_platform
from kernelyard.recipe import Library, Target
from kernelyard.toolchain.lock import Request, read_lock
from kernelyard.toolchain.tools import tool_version

_BUILD_TOOLS = ("cmake", "ninja", "ccache")


def lock_path(library: Library) -> Path:
    return library.recipe_dir / "toolchain.lock"


def requests(target: Target, machine: Platform) -> tuple[Request, ...]:
    """What to solve to build `target` on `machine`: the build, host and Python environments."""
    chosen, subdir = target.recipe.toolchain, target.platform.subdir
    build, host = list(_BUILD_TOOLS), target.libraries
    if target.platform.is_linux:  # macOS builds use Xcode's compilers.
        gcc = [f"{compiler}_{subdir} {chosen.gcc}.*" for compiler in ("gcc", "gxx")]
        build = [*gcc, f"sysroot_{subdir} {chosen.glibc}.*", *build]
        host = ["libgcc", "libstdcxx", *host]
    if target.cuda:
        build += [f"cuda-nvcc_{subdir}", f"cuda-version {target.cuda}.*"]
    build += [spec.replace("{subdir}", subdir) for spec in target.settings.tools]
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


def requests_here(targets: Iterable[Target]) -> list[Request]:
    """What this machine builds with, for those of the targets that it has compilers for."""
    machine = host_platform()
    buildable = (target for target in targets if can_build(machine, target.platform))
    return [request for target in buildable for request in requests(target, machine)]


def all_requests(library: Library) -> list[Request]:
    """Every entry that the library's lock may hold, from whichever machine."""
    return [
        request
        for target in library.targets()
        for machine in PLATFORMS.values()
        for request in requests(target, machine)
    ]


def is_locked(target: Target, machine: Platform) -> bool:
    lock = read_lock(lock_path(target.library))
    return all(lock.pins(request) is not None for request in requests(target, machine))
