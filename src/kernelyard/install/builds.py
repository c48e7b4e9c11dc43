"""A project's candidates. It has no front, so its builds' manifests are all there is."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import TypeVar

from packaging.version import Version

from kernelyard.errors import InputError, KernelyardError
from kernelyard.install import yanks
from kernelyard.install.search import Candidate, Wanted
from kernelyard.install.site import IndexFile, Site
from kernelyard.model.manifest import Manifest
from kernelyard.model.names import project_target
from kernelyard.plumbing.cache import Cache
from kernelyard.runtime.fit import Needs

T = TypeVar("T")


def candidates(
    cache: Cache, site: Site, wanted: Wanted, packages: Sequence[T], file: Callable[[T], IndexFile]
) -> Iterator[list[Candidate[tuple[T, Manifest]]]]:
    """The newest build of each target, for each release, newest first.

    `packages` are those for the environment's platform and Python.
    """
    by_file = {file(package): package for package in packages}
    about = site.ledger.libraries.get(wanted.library) if site.ledger else None
    # Of builds that rank alike, the recipe's first is taken, as on the site's page.
    as_in_recipe = list(about.targets) if about else []
    for release in _releases(site, wanted, list(by_file)):
        newest: dict[str, tuple[T, Manifest]] = {}
        for built in release:
            manifest = built.manifest(cache, site)
            if manifest is None or manifest.project is None:
                raise InputError(
                    f"{built.filename} was not built by kernelyard",
                    "Check --index, or install it with your usual installer.",
                )
            earlier = newest.get(manifest.target)
            if earlier is None or manifest.build_number > earlier[1].build_number:
                newest[manifest.target] = by_file[built], manifest
        targets = dict.fromkeys([*as_in_recipe, *newest])
        yield [_candidate(*newest[target]) for target in targets if target in newest]


def _candidate(package: T, manifest: Manifest) -> Candidate[tuple[T, Manifest]]:
    """--target may give its key in the recipe, its cell's name or its combination."""
    own = manifest.target.removeprefix(f"{manifest.library}-")
    names = [project_target(own), own, manifest.target, manifest.combination or own]
    needs = Needs(manifest.needs()).but(name=manifest.target, version=manifest.version)
    return Candidate(needs, names, (package, manifest))


def _releases(site: Site, wanted: Wanted, files: list[IndexFile]) -> list[list[IndexFile]]:
    """Newest first, as is each one's list. Pre-releases count only if there is no other."""
    if wanted.version:
        found = site.of_version(Version(wanted.version), files)
    else:
        found = [file for file in files if not Version(file.version).is_prerelease] or files
    if not found:
        raise _absent(site, wanted, sorted(set(map(site.release, files))))
    found = sorted(found, key=lambda file: Version(Version(file.version).public), reverse=True)
    return [list(own) for _, own in groupby(found, site.release)]


def _absent(site: Site, wanted: Wanted, versions: list[Version]) -> KernelyardError:
    name = wanted.library
    for yank in reversed(yanks.of(site, [name])):
        if yank.identity.name == name and yank.is_of(wanted.version):
            return KernelyardError(str(yank), "Choose another version, or wait for a fixed one.")
    if versions:
        has = ", ".join(map(str, versions[-20:]))
        return InputError(f"{site} has no {name} {wanted.version}", f"It has {has}.")
    return KernelyardError(
        f"{site} has no build of {name} for this environment's Python and platform",
        "The site's page lists the Pythons that it has. Make an environment with one of those.",
    )
