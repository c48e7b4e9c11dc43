"""What a front package offers: the best of its library's installed targets."""

from __future__ import annotations

import os
import sys

from .choice import Choice
from .installed import Binary, Installed, LoadError, read_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from pathlib import Path
    from typing import Any


def target_named(word: str, targets: Iterable[dict[str, Any]]) -> dict[str, Any] | None:
    """The one of a `library.json`'s targets that a user means by `sm90`, `SM_90` or its name."""
    plain = word.strip().lower().replace("_", "")
    return next((each for each in targets if plain in (each["name"], each["extra"])), None)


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
        self.faults: dict[str, Exception] = {}
        """Why it could not use those that it tried."""
        self._finds_device = finds_device
        self._choices: dict[str | None, Choice] = {}

    def installed(self) -> list[Installed]:
        """The installed targets, in order of preference."""
        found = {name: package for name in self.targets if (package := Installed.find(name))}
        # Most hosts have one, and are spared a look at their other packages.
        return [
            found[name] for name in (self._ranked() if len(found) > 1 else found) if name in found
        ]

    def _ranked(self) -> dict[str, Any]:
        from .frameworks import in_order

        return {each["name"]: each for each in in_order(self.targets.values())}

    def load(self, target: str | None = None) -> Binary:
        """The best installed binary that this host can run, or the named target's.

        Later calls with the same argument return the same one.
        """
        wanted, choice = None, self._choices.get(target)
        if choice is None:
            wanted = self._full_name(target or os.environ.get(self.override))
            choice = Choice(self.version, self.targets, self._finds_device)
            choice.make(self.installed(), wanted)
        self.verdicts, self.faults = choice.verdicts, choice.faults
        if choice.binary is None:
            raise self._refusal(wanted)
        self._choices[target] = choice
        return choice.binary

    def prefix(self) -> Path:
        """The folder with `include/` and `lib/` of the target that `load()` gives."""
        installed = self.installed()
        return installed[0].prefix if len(installed) == 1 else self.load().package.prefix

    def explain(self) -> str:
        """The choice and its reasons. Raises `LoadError`, with those, if there is none."""
        return f"{self.name} {self.version}: {self.load().path}\n{self._reasons()}"

    def main(self, load: Callable[[], Binary] | None = None) -> int:
        """What `python -m <front>` does. Give the front's own `load` if that checks more."""
        try:
            (load or self.load)()
            print(self.explain())
        except LoadError as error:
            print(error, file=sys.stderr)
            return 1
        return 0

    def _full_name(self, word: str | None) -> str | None:
        if not word:
            return None
        if target := target_named(word, self.targets.values()):
            return str(target["name"])
        known = ", ".join(target["extra"] for target in self.targets.values())
        raise LoadError(f"{self.name} has no target {word!r}; its targets are {known}")

    def _reasons(self) -> str:
        return "\n".join(f"  {target}: {verdict}" for target, verdict in self.verdicts.items())

    def _refusal(self, wanted: str | None) -> LoadError:
        from .advice import advise

        remedy = advise(self.name, self._ranked(), self.verdicts, wanted) or (
            f"No one target of {self.name} serves this host's devices. "
            f"To load one regardless, install it and name it in {self.override}."
        )
        return LoadError(f"no binary of {self.name} can be used here.\n{self._reasons()}\n{remedy}")
