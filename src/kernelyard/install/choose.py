"""Choosing a published release, and the target of it that fits this machine."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import PurePath
from typing import Any, Generic, TypeVar

from packaging.version import Version

from kernelyard.errors import InputError, KernelyardError
from kernelyard.install import yanks
from kernelyard.install.site import REPUBLISH, IndexFile, Site
from kernelyard.install.torches import REPLACE
from kernelyard.model import host
from kernelyard.model.artifact import Artifact
from kernelyard.model.formats import WHEEL, Format, identity
from kernelyard.model.names import OURS
from kernelyard.model.platforms import host_platform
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
    replace_torch: bool = False

    @property
    def front(self) -> str:
        return OURS + self.library


@dataclass(frozen=True)
class Plan:
    target: str
    version: str
    """Upstream's, with the build number."""
    passed_over: dict[str, str]
    """The targets and files that would have been preferred, each with why it was not taken."""
    commands: list[list[str]]
    variables: dict[str, str] = field(default_factory=dict)


def releases(
    site: Site, wanted: Wanted, fronts: Sequence[IndexFile], form: Format
) -> list[IndexFile]:
    """The fronts to try, newest first. A pre-release is among them only if there is no other."""
    if wanted.version is None:
        found = [each for each in fronts if not Version(each.version).is_prerelease] or [*fronts]
    else:
        found = site.of_version(Version(wanted.version), fronts)
    if found:
        return found
    for each in reversed(yanks.of(site, [wanted.front])):
        is_meant = each.is_of(wanted.version)
        if (each.identity.format, each.identity.name) == (form, wanted.front) and is_meant:
            raise KernelyardError(str(each), "Choose another version, or wait for a fixed one.")
    if not fronts:
        raise InputError(
            f"{site} has no {wanted.front}, and no project {wanted.library}",
            "Check the library's name and --index, and that the index accepts your login.",
        )
    versions = ", ".join(list(dict.fromkeys(str(site.release(front)) for front in fronts))[:20])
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


def nothing_fits(
    wanted: Wanted, reasons: dict[str, str], other_torch: list[str]
) -> KernelyardError:
    """`other_torch` has the targets that only the environment's torch stands in the way of."""
    remedy = "To install for hardware that is not here, name it, as in --hardware sm_90."
    if other_torch:
        remedy = (
            f"With the torch that it names, {other_torch[0]} would fit. Install that torch "
            f"yourself, or pass {REPLACE}."
        )
    lines = "\n".join(f"  {name}: {reason}" for name, reason in reasons.items())
    heading = f"no published target of {wanted.library} fits this machine"
    return KernelyardError(f"{heading}:\n{lines}", remedy)


@dataclass(frozen=True)
class Search(Generic[T]):
    """For one format, whose binary packages are of type `T`."""

    site: Site
    wanted: Wanted
    form: Format
    fronts: Sequence[IndexFile]
    find: Callable[[IndexFile, dict[str, Any]], T | None]
    """The newest unyanked package of a target that a front leads to."""
    file: Callable[[T], IndexFile]
    torch_conflict: Callable[[T, dict[str, Any]], str | None]
    """Why a package, with these needs, would replace the environment's torch or fail with it."""

    def best(
        self, targets: Sequence[dict[str, Any]]
    ) -> tuple[dict[str, Any], IndexFile, T, dict[str, str]]:
        """The first target that fits and is published, and what was passed over for it."""
        wanted, targets = self.wanted, self._named(targets)
        every = yanks.of(self.site, (OURS + each["name"] for each in targets))
        reasons: dict[str, str] = {}
        other_torch = []
        for target in targets:
            withdrawn = [each for each in every if self._is_of(each, target)]
            # An older front is of use only to get round a yank.
            fronts = self.fronts if withdrawn else self.fronts[:1]
            pairs = ((front, self.find(front, target)) for front in fronts)
            front, found = next((pair for pair in pairs if pair[1]), (fronts[0], None))
            file = None if found is None else self.file(found)
            # The front says what its recipe intended, and the file's manifest what it holds.
            manifest = self.site.manifest(file.sha256) if file and not wanted.target else None
            needs = manifest.needs() if manifest else target
            reason = None if wanted.target else host.incompatibility(needs)
            if reason is None and found and (reason := self.torch_conflict(found, needs)):
                other_torch.append(target["name"])
            if reason is None and file and found:
                chosen = identity(self.form.location(PurePath(file.filename))).order
                newer = (each for each in withdrawn if each.identity.order > chosen)
                reasons |= {each.location.rpartition("/")[2]: str(each) for each in newer}
                return target, front, found, reasons
            absent = (
                withdrawn[-1] if withdrawn else "the index has no build of it for this environment"
            )
            reasons[target["name"]] = reason or str(absent)
        raise nothing_fits(wanted, reasons, other_torch)

    def _named(self, targets: Sequence[dict[str, Any]]) -> Sequence[dict[str, Any]]:
        if not (word := self.wanted.target):
            return targets
        if (named := target_named(word, targets)) is None:
            extras = [each["extra"] for each in targets]
            raise InputError(
                f"{self.wanted.library} has no target `{word}`{strict.near_miss(word, extras)}",
                f"Its targets are {', '.join(extras)}.",
            )
        return [named]

    def _is_of(self, yank: yanks.Withdrawal, target: dict[str, Any]) -> bool:
        named = yank.identity
        package, _, builds = target["conda"].partition("=*=")
        return (
            (named.format, named.platform) == (self.form, host_platform())
            and yank.is_of(self.wanted.version)
            and (
                named.name == OURS + target["name"]
                if self.form is WHEEL
                else named.name == package and fnmatchcase(named.series[-1], builds)
            )
        )
