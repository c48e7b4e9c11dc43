"""The platforms that targets are built for, and each tool's name for them."""

import platform
import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class Platform:
    name: str
    system: str
    machine: str
    subdir: str
    """conda's name."""
    runner: str
    """The hosted runner that is this kind of machine."""

    @property
    def is_linux(self) -> bool:
        return self.system == "linux"

    @property
    def marker(self) -> str:
        return f"sys_platform == '{self.system}' and platform_machine == '{self.machine}'"


PLATFORMS = {
    each.name: each
    for each in (
        Platform("linux-x86_64", "linux", "x86_64", "linux-64", "ubuntu-24.04"),
        Platform("linux-aarch64", "linux", "aarch64", "linux-aarch64", "ubuntu-24.04-arm"),
        Platform("macos-arm64", "darwin", "arm64", "osx-arm64", "macos-15"),
    )
}


def host_platform() -> Platform:
    """This machine, which need not be one of `PLATFORMS`."""
    system, machine = sys.platform, platform.machine()
    known = (p for p in PLATFORMS.values() if (p.system, p.machine) == (system, machine))
    return next(known, Platform(f"{system}-{machine}", system, machine, "unknown", "none"))


def can_build(host: Platform, target: Platform) -> bool:
    """Whether compilers exist that run on `host` and emit code for `target`."""
    return host == target or (host.name == "linux-x86_64" and target.is_linux)
