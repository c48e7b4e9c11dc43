"""How one cell of the matrix is built and tested. The answer is the same on every machine."""

from dataclasses import dataclass

from kernelyard.ci import runners
from kernelyard.ci.runners import Runner, Runners
from kernelyard.model.platforms import PLATFORMS, WINDOWS, Platform
from kernelyard.model.receipt import Depth
from kernelyard.model.toolchain import Builder
from kernelyard.recipe import Cell
from kernelyard.smoke.image import image_of
from kernelyard.toolchain.requests import is_locked, is_stale
from kernelyard.toolchain.tools import locked_tools

_REPACKAGER = PLATFORMS["linux-x86_64"]


@dataclass(frozen=True)
class Build:
    machine: Platform
    runner: str
    builder: Builder
    packages: list[str]
    """What to install on the runner first."""
    image: str | None = None
    """The vendor's image that it pulls."""
    compiles: bool = True


@dataclass(frozen=True)
class Job:
    cell: Cell
    build: Build | None = None
    hosted: Runner | None = None
    """GitHub's runner, which loads it, and computes if that needs no device."""
    hardware: Runner | None = None
    """The maintainer's runner, which must have its device."""
    gap: str | None = None
    """Why it is not released."""
    for_front: bool = False
    """Whether the site has its binaries, which serve to test a new front or runtime."""

    @property
    def depth(self) -> Depth:
        """What its runners can show."""
        if self.hardware or (self.hosted and self.cell.settings.hardware == "cpu"):
            return "computed"
        return "loaded" if self.hosted else "unrun"

    @property
    def test_image(self) -> str | None:
        """Where the hosted runner finds the vendor's libraries, if not in packages."""
        return None if self.build and self.build.packages else image_of(self.cell)


def job(cell: Cell, machines: Runners, *, fork: bool = False) -> Job:
    own, settings = machines.own(cell), cell.settings
    # Our own build replaces upstream's binaries only where it can be tested on its hardware.
    if settings.upstream_wheels and not (settings.vendor and own):
        runner = machines.label(_REPACKAGER)
        build: Build | str = Build(_REPACKAGER, runner, "native", [], compiles=False)
    else:
        build = _build(cell, machines)
    if isinstance(build, str):
        return Job(cell, gap=build)
    own = None if fork else own
    # A CPU target may have a runner because GitHub's lack its level. A kit holds only wheels.
    is_replaced = own and settings.hardware == "cpu" and own.kit is None
    return Job(cell, build, None if is_replaced else machines.hosted_for(cell), own)


def _build(cell: Cell, machines: Runners) -> Build | str:
    """On a machine that is locked for it, else on its own platform; or why neither is possible."""
    vendor = cell.settings.vendor
    packages = machines.compilers.get(vendor.program) if vendor else []
    if vendor and packages is None and not vendor.image:
        return f"{vendor.program} has no image, and is not under [compilers] in {runners.FILE}"
    others = [] if vendor else [p for p in PLATFORMS.values() if cell.is_built_on(p)]
    able = [each for each in (cell.platform, *others) if each.system is not WINDOWS]
    machine = next((each for each in able if _is_locked(cell, each)), able[0])
    stale = [each.name for each in able if is_stale(cell, each)]
    if stale and not _is_locked(cell, machine):
        return f"its lock is out of date: run `kernelyard lock {cell.name} --machine {stale[0]}`"
    builder: Builder = "cibuildwheel" if machine == cell.platform and not packages else "native"
    image = vendor.image if vendor and packages is None else None
    return Build(machine, machines.label(machine), builder, packages or [], image)


def _is_locked(cell: Cell, machine: Platform) -> bool:
    return locked_tools(cell.library.root, machine) is not None and is_locked(cell, machine)
