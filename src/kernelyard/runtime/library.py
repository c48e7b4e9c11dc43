"""Choosing among a library's installed targets, for its front package."""

from __future__ import annotations

import os
import sys
from importlib import import_module

from . import hardware
from .installed import Binary, Installed, LoadError, read_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from pathlib import Path
    from typing import Any


class _NoDeviceError(LoadError):
    """The binary is sound, but this host has no device for it."""


class Library:
    """A library, as described by the `library.json` beside its front's `__init__.py`.

    Give `finds_device` for a library whose every target can also compute on the CPU. It is a
    module's own function that says whether a loaded binary sees its device. Device targets are then
    tried in a child process first, and one with no device is still used if nothing better is.
    """

    def __init__(
        self, front_file: str, *, finds_device: Callable[[Binary], bool] | None = None
    ) -> None:
        description = read_json(os.path.join(os.path.dirname(front_file), "library.json"))
        self.name: str = description["name"]
        self.version: str = description["version"]
        self.targets: dict[str, Any] = {each["name"]: each for each in description["targets"]}
        self.override = f"KERNELYARD_{self.name.upper().replace('-', '_')}_TARGET"
        """The variable that names the target to load, whatever devices the host has."""
        self.verdicts: dict[str, str] = {}
        """What the last choice found about each target, best first."""
        self._finds_device = finds_device
        self._choices: dict[str | None, tuple[Binary, dict[str, str]]] = {}

    def installed(self) -> list[Installed]:
        """The installed targets, in order of preference."""
        return [found for name in self.targets if (found := Installed.find(name))]

    def load(self, target: str | None = None) -> Binary:
        """The best installed binary that this host can run, or the named target's.

        Later calls with the same argument return the same one.
        """
        if target not in self._choices:
            binary = self._choose(target or os.environ.get(self.override))
            self._choices[target] = binary, self.verdicts
        binary, self.verdicts = self._choices[target]
        return binary

    def prefix(self) -> Path:
        """The folder with `include/` and `lib/` of the target that `load()` gives."""
        installed = self.installed()
        return installed[0].prefix if len(installed) == 1 else self.load().package.prefix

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

    def _choose(self, wanted: str | None) -> Binary:
        self.verdicts = dict.fromkeys(self.targets, "not installed")
        wanted = wanted and self._full_name(wanted)
        chosen, deviceless = None, []
        for package in self.installed():
            name = package.target
            if chosen or (wanted and name != wanted):
                self.verdicts[name] = f"installed, but {wanted or 'a better one'} was taken"
                continue
            try:
                chosen = self._open(package, needs_device=not wanted)
            except (LoadError, OSError, ValueError) as error:
                self.verdicts[name] = f"cannot be used: {error}"
                if isinstance(error, _NoDeviceError) and self._finds_device:
                    deviceless.append((package, f"chosen for its CPU code, since {error}"))
            else:
                level = f", built for {chosen.cpu_level}" if chosen.cpu_level else ""
                self.verdicts[name] = f"chosen{level}"
        for package, verdict in deviceless:
            if chosen is None:
                try:
                    chosen = self._open(package, needs_device=False)
                except (LoadError, OSError, ValueError) as error:
                    verdict = f"cannot be used: {error}"
                self.verdicts[package.target] = verdict
        if chosen is None:
            remedy = self._remedy(wanted)
            raise LoadError(
                f"no binary of {self.name} can be used here.\n{self._reasons()}\n{remedy}"
            )
        return chosen

    def _full_name(self, word: str) -> str:
        for name, target in self.targets.items():
            if word.strip().lower().replace("_", "") in (name, target["extra"]):
                return name
        known = ", ".join(target["extra"] for target in self.targets.values())
        raise LoadError(f"{self.name} has no target {word!r}; its targets are {known}")

    def _open(self, package: Installed, *, needs_device: bool) -> Binary:
        manifest = package.manifest
        if manifest["version"] != self.version:
            raise LoadError(
                f"it is version {manifest['version']}, and the front is for {self.version}"
            )
        best = package.runnable()[0]
        if needs_device and (
            reason := hardware.misfit(manifest | {"devices": best["device_code"]})
        ):
            raise _NoDeviceError(reason)
        if self._finds_device and manifest["hardware"] != "cpu":
            from . import child

            check = self._finds_device
            try:
                found = child.ask(_trial, package.locator, check.__module__, check.__name__)
            except child.ChildError as error:
                raise LoadError(f"a trial load {error}") from None
            if needs_device and not found:
                raise _NoDeviceError("it finds no device that it can use")
        return package.load()

    def _reasons(self) -> str:
        return "\n".join(f"  {target}: {verdict}" for target, verdict in self.verdicts.items())

    def _remedy(self, wanted: str | None) -> str:
        """The command that installs a target that would work, else what stands in the way."""
        machine = f"{sys.platform}-{os.uname().machine}".replace("darwin", "macos")
        misfits = []
        for name, target in self.targets.items():
            if machine not in target["platforms"] or wanted not in (None, name):
                continue
            if not wanted and (reason := hardware.misfit(target)):
                misfits.append(reason)
                if self.verdicts[name] == "not installed":
                    self.verdicts[name] += f", and would not fit: {reason}"
                continue
            command = f"pip install 'kernelyard-{self.name}[{target['extra']}]'"
            if os.path.isdir(os.path.join(sys.prefix, "conda-meta")):
                command += f" (or conda install '{target['conda']}')"
            if self.verdicts[name] == "not installed":
                return f"Install the one that fits: {command}"
            return f"Mend what is said of {name} above, or install it again: {command}"
        if not misfits:
            return f"{wanted or self.name} is not built for {machine}."
        return (
            f"No one target of {self.name} serves this host's devices. "
            f"To load one regardless, install it and name it in {self.override}."
        )


def _trial(locator: list[str], module: str, function: str) -> bool:
    return bool(getattr(import_module(module), function)(Installed(*locator).load()))
