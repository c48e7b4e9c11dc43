"""Finding a target's installed binary package, and loading its best file."""

from __future__ import annotations

import ctypes
import json
import os
import sys
from pathlib import Path

from .cpu import LEVELS, cpu_level

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MANIFEST_FORMAT = 1


class LoadError(ImportError):
    """No installed binary can be used. The message says why, and what to do."""


class Binary:
    """A loaded library."""

    def __init__(self, package: Installed, entry: dict[str, Any]) -> None:
        self.target: str = package.target
        self.prefix: Path = package.prefix
        self.path: Path = package.prefix / entry["file"]
        self.cpu_level: str | None = entry["cpu_level"]
        self.cdll = ctypes.CDLL(str(self.path))

    def __repr__(self) -> str:
        return f"<Binary {self.target} at {self.path}>"


class Installed:
    """A binary package on this machine. Its manifest's paths are relative to `prefix`."""

    def __init__(self, target: str, prefix: Path, manifest: Path) -> None:
        self.target = target
        self.prefix = prefix
        self._manifest = manifest

    @classmethod
    def find(cls, target: str) -> Installed | None:
        """The target's wheel, from the first `sys.path` entry with it, else its conda package."""
        folder = f"kernelyard-{target}".replace("-", "_")
        wheels = [(os.path.join(entry, folder), "manifest.json") for entry in sys.path]
        in_conda = f"share/kernelyard/{target}/manifest.json"
        for prefix, name in (*wheels, (sys.prefix, in_conda), (sys.base_prefix, in_conda)):
            if os.path.isfile(os.path.join(prefix, name)):
                return cls(target, Path(prefix).absolute(), Path(prefix, name).absolute())
        return None

    @property
    def manifest(self) -> dict[str, Any]:
        manifest: dict[str, Any] = json.loads(self._manifest.read_bytes())
        if manifest["format"] > MANIFEST_FORMAT:
            raise LoadError("its manifest is newer than this kernelyard-runtime; upgrade that")
        return manifest

    def runnable(self) -> list[dict[str, Any]]:
        """The manifest's binaries that this CPU can run, best first."""
        manifest = self.manifest
        binaries: list[dict[str, Any]] = manifest["binaries"]
        if not manifest["cpu_probe"]:
            return binaries
        level = cpu_level(str(self.prefix / manifest["cpu_probe"]))
        allowed = LEVELS[: LEVELS.index(level) + 1]
        fitting = [entry for entry in binaries if entry["cpu_level"] in allowed]
        if not fitting:
            raise LoadError(f"it needs a {binaries[0]['cpu_level']} CPU, and this one is {level}")
        return sorted(fitting, key=lambda entry: -LEVELS.index(entry["cpu_level"]))

    def load(self) -> Binary:
        return Binary(self, self.runnable()[0])
