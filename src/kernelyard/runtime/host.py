"""This machine and a Python environment on it. Each fact is detected when it is asked for."""

from __future__ import annotations

import os
import sys

from . import cpu, hardware
from .fit import Devices, HostFacts, Needs, TorchFacts, fits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any


class ThisHost(HostFacts):
    """With the running Python's `sys.path` and prefix, or with those of another environment.

    `probe` is an installed package's library that asks the CPU for its level.
    """

    def __init__(
        self, path: Sequence[str] | None = None, prefix: str | None = None, probe: str | None = None
    ) -> None:
        self._path = sys.path if path is None else path
        self._prefix, self._probe = prefix or sys.prefix, probe
        self._probed: str | None = None

    def platform(self) -> str:
        if sys.platform == "win32":  # That of this Python, which an Arm machine may be emulating.
            import sysconfig

            return sysconfig.get_platform().replace("win-", "windows-").replace("amd64", "x86_64")
        return f"{sys.platform}-{os.uname().machine}".replace("darwin", "macos")

    def glibc(self) -> str | None:
        if sys.platform != "linux":
            return None
        try:
            return (os.confstr("CS_GNU_LIBC_VERSION") or "").rpartition(" ")[2]
        except (OSError, ValueError):
            return ""

    def cpu_level(self) -> str | None:
        if self._probe:
            # It is asked about each of a package's CPU levels, and each probe opens a library.
            self._probed = self._probed or cpu.cpu_level(self._probe)
            return self._probed
        if self.platform() not in ("linux-x86_64", "windows-x86_64"):
            return None
        from .cpu_features import detected_level

        return cpu.capped(detected_level())

    def devices(self, kind: str) -> Devices:
        return hardware.survey(kind)

    def missing_software(self, needs: Needs) -> str | None:
        return hardware.missing_software(needs)

    def torch(self) -> TorchFacts | None:
        from .frameworks import InstalledTorch

        return InstalledTorch.find(self._path)

    def cuda_in_use(self) -> int | None:
        from .frameworks import cuda_major

        return cuda_major(self._path, self._prefix)


def device_fault(facts: Mapping[str, Any]) -> str | None:
    """Why this machine's devices cannot run a build with these needs, or None if they can."""
    misfit = fits(Needs(facts).of_devices(), ThisHost())
    return str(misfit) if misfit else None
