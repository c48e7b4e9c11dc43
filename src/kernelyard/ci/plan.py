"""How one cell of the matrix is built and tested. The answer is the same on every machine."""

from dataclasses import dataclass

from kernelyard.build import Builder
from kernelyard.ci import runners
from kernelyard.ci.runners import Runner, Runners
from kernelyard.model.formats import WHEEL, Format
from kernelyard.model.platforms import PLATFORMS, Platform, can_build
from kernelyard.recipe import Cell
from kernelyard.toolchain.requests import is_locked
from kernelyard.toolchain.tools import locked_tools

_REPACKAGER = PLATFORMS["linux-x86_64"].runner


@dataclass(frozen=True)
class Build:
    runner: str
    builder: Builder
    only: Format | None
    """The one format that can be built there, if not both."""
    packages: list[str]
    """What to install on the runner first."""


@dataclass(frozen=True)
class Job:
    cell: Cell
    build: Build | None
    tester: Runner | None
    gap: str | None
    """Why it is not built, or not tested."""

    @property
    def is_released(self) -> bool:
        return bool(self.build and (self.tester or self.cell.settings.waiver))


def job(cell: Cell, machines: Runners, *, fork: bool = False) -> Job:
    tester, settings = machines.tester(cell), cell.settings
    # Our own build replaces upstream's binaries only where it can be tested on its hardware.
    compiles = not settings.upstream_wheels or (settings.vendor and tester and tester.self_hosted)
    build = _build(cell, machines) if compiles else Build(_REPACKAGER, "native", None, [])
    if isinstance(build, str):
        return Job(cell, None, None, build)
    if tester is None:
        return Job(cell, build, None, f"no runner for {cell.runner} in {runners.FILE}")
    if fork and tester.self_hosted:
        return Job(cell, build, None, "a fork's code does not run on self-hosted runners")
    return Job(cell, build, tester, None)


def _build(cell: Cell, machines: Runners) -> Build | str:
    """On its own platform if that is locked, else cross-compiled; or why neither is possible."""
    vendor = cell.settings.vendor
    packages = machines.compilers.get(vendor.program) if vendor else []
    if vendor and packages is None and not vendor.image:
        return f"{vendor.program} has no image, and is not under [compilers] in {runners.FILE}"
    others = [] if vendor else [p for p in PLATFORMS.values() if can_build(p, cell.platform)]
    machine = next((each for each in (cell.platform, *others) if _is_locked(cell, each)), None)
    if machine is None:
        return (
            f"not locked: on {cell.platform.name}, run `kernelyard lock --tools` "
            f"and `kernelyard lock {cell.name}`"
        )
    # conda-build runs outside the container, where a compiler that is only in an image is not.
    only = WHEEL if packages is None else None
    in_container = machine == cell.platform and not packages
    builder: Builder = "cibuildwheel" if in_container else "native"
    runner = machines.hosted.get(machine.runner, machine.runner)
    return Build(runner, builder, only, packages or [])


def _is_locked(cell: Cell, machine: Platform) -> bool:
    has_tools = locked_tools(cell.library.root, machine) is not None
    return has_tools and is_locked(cell, machine)
