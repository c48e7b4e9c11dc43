"""What a destination has already."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from kernelyard.model.formats import Identity, identity


@dataclass(frozen=True)
class PublishedFile:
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


def predecessor(location: str, present: Iterable[PublishedFile]) -> PublishedFile | None:
    """The file that an upgrade to `location` would replace."""
    new = identity(location)
    earlier = (
        each
        for each in present
        if each.identity.series == new.series and each.identity.order <= new.order
        if not each.yanked
    )
    return max(earlier, key=lambda each: each.identity.order, default=None)
