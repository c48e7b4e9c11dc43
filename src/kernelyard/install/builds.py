"""Choosing among a project's builds. It has no front, so their manifests are all there is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Generic, TypeVar

from packaging.version import Version

from kernelyard.errors import InputError, KernelyardError
from kernelyard.install import yanks
from kernelyard.install.choose import Wanted, nothing_fits
from kernelyard.install.site import IndexFile, Site
from kernelyard.install.torches import TorchKeeper
from kernelyard.model import host
from kernelyard.model.manifest import Manifest
from kernelyard.model.names import project_target
from kernelyard.plumbing import strict
from kernelyard.plumbing.cache import Cache
from kernelyard.runtime import cpu, frameworks

T = TypeVar("T")
_KINDS = ("cpu", "vulkan", "cuda")


@dataclass(frozen=True)
class BuildSearch(Generic[T]):
    """For one format, whose packages are of type `T`."""

    cache: Cache
    site: Site
    wanted: Wanted
    keeper: TorchKeeper
    file: Callable[[T], IndexFile]
    torch_conflict: Callable[[T], str | None]
    """What a package's own requirements have against the environment's torch."""

    def best(self, packages: Sequence[T]) -> tuple[T, Manifest, dict[str, str]]:
        """From the newest release that has one that fits, with what was passed over for it.

        `packages` are those for the environment's platform and Python.
        """
        reasons: dict[str, str] = {}
        other_torch: list[str] = []
        seen: list[Manifest] = []
        for number, builds in enumerate(self._releases(packages)):
            described = self._described(builds)
            seen += [manifest for _, manifest in described]
            for package, manifest in described:
                name = f"{manifest.target} {manifest.version}" if number else manifest.target
                if self.wanted.target and self.wanted.target not in _names(manifest):
                    continue
                reason = None if self.wanted.target else host.incompatibility(manifest.needs())
                if reason is None:
                    reason = self.keeper.conflict(manifest.needs()) or self.torch_conflict(package)
                    if reason is None:
                        return package, manifest, reasons
                    other_torch.append(name)
                if not number or other_torch == [name]:  # Older releases would bury the answer.
                    reasons[name] = reason
        if not reasons and (word := self.wanted.target):
            known = sorted({_names(each)[0] for each in seen})
            raise InputError(
                f"{self.wanted.library} has no target `{word}`{strict.near_miss(word, known)}",
                f"Its targets are {', '.join(known)}.",
            )
        raise nothing_fits(self.wanted, reasons, other_torch)

    def _releases(self, packages: Sequence[T]) -> list[list[T]]:
        """Newest first, as is each one's list. Pre-releases count only if there is no other."""

        def version(package: T) -> Version:
            return Version(self.file(package).version)

        def release(package: T) -> Version:
            return self.site.release(self.file(package))

        if wanted := self.wanted.version:
            named = self.site.of_version(Version(wanted), list(map(self.file, packages)))
            found = [each for each in packages if self.file(each) in named]
        else:
            found = [each for each in packages if not version(each).is_prerelease] or [*packages]
        if not found:
            raise self._absent(sorted({release(each) for each in packages}))
        found.sort(key=lambda each: Version(version(each).public), reverse=True)
        return [list(own) for _, own in groupby(found, release)]

    def _absent(self, versions: list[Version]) -> KernelyardError:
        name, wanted = self.wanted.library, self.wanted.version
        for each in reversed(yanks.of(self.site, [name])):
            if each.identity.name == name and each.is_of(wanted):
                return KernelyardError(
                    str(each), "Choose another version, or wait for a fixed one."
                )
        if versions:
            has = ", ".join(map(str, versions[-20:]))
            return InputError(f"{self.site} has no {name} {wanted}", f"It has {has}.")
        return KernelyardError(
            f"{self.site} has no build of {name} for this environment's Python and platform",
            "The site's page lists the Pythons that it has. Make an environment with one of those.",
        )

    def _described(self, packages: Sequence[T]) -> list[tuple[T, Manifest]]:
        """The newest build of each target, best first."""
        newest: dict[str, tuple[T, Manifest]] = {}
        for package in packages:
            manifest = self.file(package).manifest(self.cache, self.site)
            if manifest is None or manifest.project is None:
                raise InputError(
                    f"{self.file(package).filename} was not built by kernelyard",
                    "Check --index, or install it with your usual installer.",
                )
            earlier = newest.get(manifest.target)
            if earlier is None or manifest.build_number > earlier[1].build_number:
                newest[manifest.target] = package, manifest
        where = self.keeper.environment
        in_use = frameworks.cuda_major(where.path, str(where.prefix))
        return sorted(newest.values(), key=lambda each: _merit(each[1], in_use), reverse=True)


def _merit(manifest: Manifest, in_use: int | None) -> tuple[object, ...]:
    """`in_use` is the CUDA that the environment has. Code for a later SM runs on fewer GPUs."""
    cuda, promise = Version(manifest.cuda or "0").major, manifest.binaries[0]
    sms = [int(each[3:].rstrip("af")) for each in promise.device_code if each.startswith("sm_")]
    return (
        _KINDS.index(manifest.hardware),
        Version(manifest.torch or "0"),
        cuda == in_use,
        cuda,
        min(sms, default=0),
        cpu.LEVELS.index(promise.cpu_level or cpu.LEVELS[0]),
    )


def _names(manifest: Manifest) -> list[str]:
    """What --target may call it: its key in the recipe, its cell's name or its combination."""
    own = manifest.target.removeprefix(f"{manifest.library}-")
    return [project_target(own), own, manifest.target, manifest.combination or own]
