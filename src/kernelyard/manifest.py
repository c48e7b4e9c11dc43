"""`manifest.json`: where a binary package came from, and what each of its binaries promises."""

from typing import Literal

from pydantic import Field

from kernelyard.strict import Model

FORMAT = 1


class BinaryPromise(Model):
    file: str
    """Relative to the wheel's own folder, or to the conda prefix."""
    cpu_level: str | None
    device_code: list[str] = Field(default=[])


class ToolchainPackage(Model):
    name: str
    version: str
    build: str
    sha256: str


class Manifest(Model):
    format: Literal[1]
    library: str
    target: str
    platform: str
    version: str
    """Upstream's."""
    build_number: int
    source: dict[str, str | list[str]]
    """The recipe's `[source]`."""
    toolchain: list[ToolchainPackage]
    glibc: str | None
    external: list[str]
    """Sonames that the host must provide."""
    binaries: list[BinaryPromise]
    cpu_probe: str | None
    """The library that reports the CPU's level, on x86-64."""
