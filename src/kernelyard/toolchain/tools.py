"""The packaging tools, locked once for all recipes."""

from pathlib import Path

from kernelyard.model.platforms import PLATFORMS, Platform, host_platform
from kernelyard.plumbing.cache import Cache
from kernelyard.toolchain.install import environment
from kernelyard.toolchain.lock import Pin, Request, locked

TOOLS_LOCK = Path(__file__).with_name("tools.lock")

_EVERYWHERE = (
    "python 3.12.*",
    "conda-build",
    "conda-index",
    "pip",
    "python-build",
    "scikit-build-core",
    "wheel",
)


def tools_request(host: Platform) -> Request:
    return Request("tools", host.subdir, _EVERYWHERE + host.system.repair_tools)


def tools_pins() -> list[Pin]:
    return locked(TOOLS_LOCK, tools_request(host_platform()))


def tools(cache: Cache) -> Path:
    """The prefix that holds scikit-build-core, auditwheel, conda-build and conda-index."""
    return environment(cache, "the packaging tools", host_platform().subdir, tools_pins())


def tool_version(name: str) -> str:
    """The locked version of a tool, the same whichever machine asks."""
    pins = locked(TOOLS_LOCK, tools_request(PLATFORMS["linux-x86_64"]))
    return next(pin.parts[1] for pin in pins if pin.parts[0] == name)
