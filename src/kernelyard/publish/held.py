"""What a destination already holds, and what a file's name says about its place in history."""

import functools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import parse_wheel_filename
from packaging.version import InvalidVersion, Version

from kernelyard.errors import InputError
from kernelyard.model.artifact import Format


@dataclass(frozen=True)
class Identity:
    format: Format
    name: str
    version: Version
    build: int
    series: tuple[str, ...]
    """What the files that succeed one another share: a target, a platform and a Python."""

    @property
    def order(self) -> tuple[Version, int]:
        return self.version, self.build


@functools.cache
def identity(location: str) -> Identity:
    """`location` is a file's place in a dist folder."""
    if location.endswith(".whl"):
        name, version, build, tags = parse_wheel_filename(location)
        tag = min(tags, key=str)
        machine = re.sub(r"manylinux\d+|_\d+_\d+|many", "", tag.platform).removeprefix("linux")
        return Identity("wheel", name, version, build[0] if build else 0, (name, tag.abi, machine))
    found = re.fullmatch(r"conda/(.+)/(.+)-([^-]+)-([^-]*?)(\d*)\.conda", location)
    try:
        if found:
            subdir, package, release, variant, number = found.groups()
            series = (package, subdir, variant)
            return Identity("conda", package, Version(release), int(number or 0), series)
    except InvalidVersion:
        pass
    raise InputError(f"{location} is not named like one of our packages", "Remove it.")


@dataclass(frozen=True)
class Held:
    location: str
    sha256: str
    obtain: Callable[[], Path]
    """Gives its bytes, under any name."""
    yanked: bool = False
    content: str | None = None
    """For a conda package, the digest of what it installs."""
    abi_break: str | None = None
    """What its recipe said about breaking the ABI."""

    @property
    def identity(self) -> Identity:
        return identity(self.location)


def predecessor(location: str, held: Iterable[Held]) -> Held | None:
    """The file that an upgrade to `location` would replace."""
    new = identity(location)
    earlier = (
        each
        for each in held
        if each.identity.series == new.series and each.identity.order <= new.order
        if not each.yanked
    )
    return max(earlier, key=lambda each: each.identity.order, default=None)
