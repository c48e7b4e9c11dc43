"""Choosing among a library's installed targets, for its front package."""

from __future__ import annotations

import os
import sys

from .installed import Binary, Installed, LoadError, read_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pathlib import Path


class Library:
    """A library, as described by the `library.json` beside its front's `__init__.py`."""

    def __init__(self, front_file: str) -> None:
        description = read_json(os.path.join(os.path.dirname(front_file), "library.json"))
        self.name: str = description["name"]
        self.version: str = description["version"]
        self.targets = {each["name"]: each for each in description["targets"]}
        self.verdicts: dict[str, str] = {}
        """What the last choice found about each target, best first."""
        self._loaded: Binary | None = None

    def installed(self) -> list[Installed]:
        """The installed targets, in order of preference."""
        return [found for name in self.targets if (found := Installed.find(name))]

    def load(self) -> Binary:
        """The best installed binary that this host can run. Later calls return the same one."""
        if self._loaded is None:
            self._loaded = self._choose()
        return self._loaded

    def prefix(self) -> Path:
        """The folder that holds a target's `include/` and `lib/`, found without loading it."""
        if self._loaded:
            return self._loaded.package.prefix
        for package in self.installed():
            return package.prefix
        raise LoadError(f"no binary of {self.name} is installed.\n{self._remedy()}")

    def explain(self) -> str:
        """The choice and its reasons. Raises `LoadError`, with those, if there is none."""
        return f"{self.name} {self.version}: {self.load().path}\n{self._reasons()}"

    def main(self) -> int:
        """What `python -m <front>` does."""
        try:
            print(self.explain())
        except LoadError as error:
            print(error, file=sys.stderr)
            return 1
        return 0

    def _choose(self) -> Binary:
        self.verdicts = dict.fromkeys(self.targets, "not installed")
        chosen = None
        for package in self.installed():
            if chosen:
                self.verdicts[package.target] = f"installed, but {chosen.target} is preferred"
                continue
            try:
                chosen = self._open(package)
            except (LoadError, OSError, ValueError) as error:
                self.verdicts[package.target] = f"cannot be used: {error}"
            else:
                level = f", built for {chosen.cpu_level}" if chosen.cpu_level else ""
                self.verdicts[package.target] = f"chosen{level}"
        if chosen is None:
            raise LoadError(
                f"no binary of {self.name} can be used here.\n{self._reasons()}\n{self._remedy()}"
            )
        return chosen

    def _open(self, package: Installed) -> Binary:
        version = package.manifest["version"]
        if version != self.version:
            raise LoadError(f"it is version {version}, and the front is for {self.version}")
        return package.load()

    def _reasons(self) -> str:
        return "\n".join(f"  {target}: {verdict}" for target, verdict in self.verdicts.items())

    def _remedy(self) -> str:
        target = list(self.targets.values())[-1]
        command = f"pip install 'kernelyard-{self.name}[{target['extra']}]'"
        if os.path.isdir(os.path.join(sys.prefix, "conda-meta")):
            command += f" (or conda install '{target['conda']}')"
        return f"Install one: {command}"
