"""The other projects' wheels that a kit carries, and those that it leaves to the node."""

import sysconfig
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from kernelyard.errors import InputError
from kernelyard.model.artifact import Artifact
from kernelyard.plumbing.steps import Step
from kernelyard.recipe import Cell
from kernelyard.smoke import environments

# A node may have no pip. The last three are pytest's on Python 3.10, and pip would leave them out:
# it judges markers by its own Python, whatever --python-version says.
_TOOLS = ("pip", "pytest", "exceptiongroup", "tomli", "typing-extensions")
_REMEDY = "Check the network and the index, and that each has a wheel for that Python and platform."


class Downloader:
    def __init__(self, step: Step, folder: Path, without: Sequence[str]) -> None:
        self._step, self._folder = step, folder
        self._patterns = {each: canonicalize_name(each) for each in without}
        self._seen: set[str] = set()

    def dependencies(self, cell: Cell, wheel: Artifact, pythons: Sequence[str]) -> dict[str, Any]:
        """Download them. A run's `wheels` has their files by Python, and `left_out` the others."""
        assert wheel.manifest is not None
        always = [*wheel.manifest.requires, *cell.settings.smoke_requires]
        on_device = cell.settings.device_requires
        wanted = [each for each in (*always, *on_device) if not self._is_left_out(_name(each))]
        options = [*_platforms(cell, wheel), *environments.device_index(cell)]
        carried, dropped = {}, set()
        for python in pythons or [sysconfig.get_python_version()]:
            found = self._download([*options, "--python-version", python, *_TOOLS, *wanted])
            dropped |= {each.name for each in found if self._is_left_out(each.name)}
            kept = [each.path for each in found if each.name not in dropped]
            carried[python] = [each.replace(self._folder / each.name).name for each in kept]
            for each in found:
                each.path.unlink(missing_ok=True)
        (self._folder / "new").rmdir()
        needs = [{*map(_name, each)} - {*map(_name, wanted)} for each in (always, on_device)]
        left_out = {"always": needs[0], "on_device": needs[1] - needs[0], "indirectly": dropped}
        return {"wheels": carried, "left_out": {k: sorted(v) for k, v in left_out.items()}}

    def require_each_pattern_used(self) -> None:
        for typed, pattern in self._patterns.items():
            if not any(fnmatchcase(name, pattern) for name in self._seen):
                raise InputError(
                    f"--without {typed} matches no dependency",
                    f"Give it one of {', '.join(sorted(self._seen))}, or a glob of those.",
                )

    def _is_left_out(self, name: str) -> bool:
        if name in _TOOLS:
            return False
        self._seen.add(name)
        return any(fnmatchcase(name, pattern) for pattern in self._patterns.values())

    def _download(self, arguments: list[str]) -> list[Artifact]:
        folder = self._folder / "new"
        command = [*environments.PIP, "download", "--only-binary=:all:", "--dest", str(folder)]
        self._step.run([*command, *arguments], remedy=_REMEDY)
        return [Artifact(path) for path in sorted(folder.glob("*.whl"))]


def _name(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def _platforms(cell: Cell, wheel: Artifact) -> list[str]:
    """Any node that can load our wheel can load the rest, however new this machine's glibc is."""
    machine = cell.platform.machine
    if not cell.platform.has_glibc:
        return [f"--platform={wheel.path.stem.rpartition('-')[2]}"]
    own = wheel.manifest.glibc if wheel.manifest else None
    newest = max(Version(each).minor for each in (cell.glibc, own) if each)
    tags = [*(f"manylinux_2_{minor}" for minor in range(newest, 4, -1)), "manylinux2014"]
    return [f"--platform={tag}_{machine}" for tag in tags]
