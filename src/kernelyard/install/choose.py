"""Choosing a published release, and the target of it that fits this machine."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from packaging.version import Version

from kernelyard.errors import InputError, KernelyardError
from kernelyard.install.site import REPUBLISH, IndexFile, Site
from kernelyard.model import host
from kernelyard.model.artifact import Artifact
from kernelyard.model.names import OURS, covers
from kernelyard.plumbing import strict
from kernelyard.plumbing.cache import Cache
from kernelyard.runtime.library import target_named

_UPGRADE = "Upgrade kernelyard."
T = TypeVar("T")


@dataclass(frozen=True)
class Wanted:
    library: str
    target: str | None = None
    """A target to take whatever the machine has."""
    version: str | None = None

    @property
    def front(self) -> str:
        return OURS + self.library


@dataclass(frozen=True)
class Plan:
    target: str
    version: str
    passed_over: dict[str, str]
    """The targets that would have been preferred, each with why it was not taken."""
    commands: list[list[str]]
    variables: dict[str, str] = field(default_factory=dict)


def release(site: Site, wanted: Wanted, fronts: Sequence[IndexFile]) -> IndexFile:
    """The front of the wanted version, else the newest; a pre-release only if there is no other."""
    if not fronts:
        raise InputError(
            f"{site} has no {wanted.front}",
            "Check the library's name and --index, and that the index accepts your login.",
        )
    if wanted.version is None:
        return next((f for f in fronts if not Version(f.version).is_prerelease), fronts[0])
    for front in fronts:
        if covers(Version(wanted.version), Version(front.version)):
            return front
    versions = ", ".join(list(dict.fromkeys(front.version for front in fronts))[:20])
    raise InputError(f"{site} has no {wanted.front} {wanted.version}", f"It has {versions}.")


def targets_of(cache: Cache, front: IndexFile) -> list[dict[str, Any]]:
    """The targets that the front can load, best first."""
    with cache.scratch("front") as folder:
        saved = Artifact(front.save(cache, folder))
        content = saved.member(r"(site-packages/)?kernelyard_\w+/library\.json")
    with suppress(ValueError, LookupError, TypeError):
        description = json.loads(content or b"")
        if description["format"] > 1:
            raise InputError(f"{front.filename} is newer than this tool", _UPGRADE)
        return list(description["targets"])
    raise KernelyardError(
        f"{front.filename} is not a library's front",
        f"Name the library, and a target of it with --target. {REPUBLISH}",
    )


def best(
    site: Site,
    wanted: Wanted,
    targets: Sequence[dict[str, Any]],
    find: Callable[[dict[str, Any]], T | None],
    sha256: Callable[[T], str],
) -> tuple[dict[str, Any], T, dict[str, str]]:
    """The first target that fits and that `find` finds published, and why not those before it."""
    if wanted.target:
        if (named := target_named(wanted.target, targets)) is None:
            extras = [each["extra"] for each in targets]
            hint = strict.near_miss(wanted.target, extras)
            raise InputError(
                f"{wanted.library} has no target `{wanted.target}`{hint}",
                f"Its targets are {', '.join(extras)}.",
            )
        targets = [named]
    reasons: dict[str, str] = {}
    for target in targets:
        # The front says what its recipe intended, and the file's manifest what it holds.
        found = find(target)
        manifest = None if found is None or wanted.target else site.manifest(sha256(found))
        reason = None if wanted.target else host.misfit(manifest.needs() if manifest else target)
        if reason is None and found is not None:
            return target, found, reasons
        reasons[target["name"]] = reason or "the index has no build of it for this environment"
    raise KernelyardError(
        f"no published target of {wanted.library} fits this machine:\n"
        + "\n".join(f"  {name}: {reason}" for name, reason in reasons.items()),
        "To install for hardware that is not here, name it, as in --hardware sm_90.",
    )
