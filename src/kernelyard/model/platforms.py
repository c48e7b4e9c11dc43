"""The platforms that targets are built for, and all that differs from one to the next."""

import platform
import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class System:
    """An operating system. With the defaults, one that nothing is built for."""

    name: str
    """As in `sys.platform`."""
    library_suffix: str = ""
    libc: str | None = None
    """The C library whose version is a package's floor."""
    wheel_family: str = ""
    """What its wheels' platform tags start with."""
    conda_selector: str = ""
    repair_tools: tuple[str, ...] = ()
    has_locked_compilers: bool = False
    """Whether its compilers are conda-forge's. If not, cibuildwheel uses the machine's own."""
    has_emulator: bool = False
    """Whether qemu-user runs its programs."""


LINUX = System(
    "linux",
    library_suffix=".so",
    libc="glibc",
    wheel_family="manylinux",
    conda_selector="linux",
    repair_tools=("auditwheel", "patchelf"),
    has_locked_compilers=True,
    has_emulator=True,
)
MACOS = System(
    "darwin",
    library_suffix=".dylib",
    wheel_family="macosx",
    conda_selector="osx",
    repair_tools=("delocate",),
)


@dataclass(frozen=True)
class Platform:
    name: str
    system: System
    machine: str
    subdir: str
    """conda's name."""
    runner: str
    """The hosted runner that is this kind of machine."""
    cross_compiles: tuple[str, ...] = ()
    """The other platforms for which conda-forge has compilers that run on this one."""

    @property
    def has_glibc(self) -> bool:
        return self.system.libc == "glibc"

    @property
    def marker(self) -> str:
        return f"sys_platform == '{self.system.name}' and platform_machine == '{self.machine}'"


PLATFORMS = {
    each.name: each
    for each in (
        Platform("linux-x86_64", LINUX, "x86_64", "linux-64", "ubuntu-24.04", ("linux-aarch64",)),
        Platform("linux-aarch64", LINUX, "aarch64", "linux-aarch64", "ubuntu-24.04-arm"),
        Platform("macos-arm64", MACOS, "arm64", "osx-arm64", "macos-15"),
    )
}


def host_platform() -> Platform:
    """This machine, which need not be one of `PLATFORMS`."""
    systems = {each.system.name: each.system for each in PLATFORMS.values()}
    system, machine = systems.get(sys.platform, System(sys.platform)), platform.machine()
    known = (p for p in PLATFORMS.values() if (p.system, p.machine) == (system, machine))
    return next(known, Platform(f"{system.name}-{machine}", system, machine, "unknown", "none"))


def platform_of_tag(tag: str) -> Platform | None:
    """The platform that a wheel's platform tag is for."""
    for each in PLATFORMS.values():
        if tag.startswith(each.system.wheel_family) and tag.endswith(f"_{each.machine}"):
            return each
    return None


def can_build(host: Platform, target: Platform) -> bool:
    """Whether compilers exist that run on `host` and emit code for `target`."""
    return host == target or target.name in host.cross_compiles
