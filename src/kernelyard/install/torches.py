"""Keeping an environment's torch. It is gigabytes, and the user's other packages depend on it."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kernelyard.errors import InputError
from kernelyard.install.environment import Environment
from kernelyard.runtime.frameworks import InstalledTorch

REPLACE = "--replace-torch"


@dataclass(frozen=True)
class TorchKeeper:
    environment: Environment
    may_replace: bool

    @property
    def kept(self) -> InstalledTorch | None:
        return None if self.may_replace else self.environment.torch

    def wheel_conflict(self, requires: Iterable[Requirement]) -> str | None:
        if self.kept is None:
            return None
        markers = self.environment.markers | {"extra": ""}
        for each in (each for each in requires if canonicalize_name(each.name) == "torch"):
            applies = not each.marker or each.marker.evaluate(markers)
            if applies and not each.specifier.contains(self.kept.version, prereleases=True):
                return f"it needs torch{each.specifier}, and this environment has {self.kept}"
        return None

    def conda_conflict(self, depends: Iterable[str]) -> str | None:
        from rattler import MatchSpec, PackageRecord

        specs = [spec for spec in depends if spec.split()[0] == "pytorch"]
        if not (specs and self.kept):
            return None
        if (own := self._conda_record()) is None:
            raise InputError(
                f"this environment's {self.kept}, is pip's, and conda would put its own over it",
                f"Pass --installer pip, or {REPLACE}.",
            )
        record = PackageRecord("pytorch", own["version"], own["build"], 0, own["subdir"])
        unmet = [spec for spec in specs if not MatchSpec(spec).matches(record)]
        return f"it needs {unmet[0]}, and this environment has {self.kept}" if unmet else None

    def wheel_pin(self) -> list[str]:
        """With this on its command line, the installer fails before it touches torch."""
        found = self.kept and self.environment.distribution("torch")
        return [f"torch=={found.version}"] if found else []

    def conda_pin(self) -> list[str]:
        own = self.kept and self._conda_record()
        return [f"pytorch=={own['version']}={own['build']}"] if own else []

    def _conda_record(self) -> dict[str, Any] | None:
        paths = self.environment.prefix.glob("conda-meta/pytorch-[0-9]*.json")
        return next((json.loads(path.read_bytes()) for path in paths), None)
