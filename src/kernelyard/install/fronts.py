"""A library's candidates: the targets that its published fronts lead to."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import PurePath

from packaging.version import Version

from kernelyard.errors import InputError, KernelyardError
from kernelyard.install import yanks
from kernelyard.install.search import Candidate, Wanted
from kernelyard.install.site import REPUBLISH, IndexFile, Site
from kernelyard.model.artifact import Artifact
from kernelyard.model.formats import WHEEL, Format, format_of, identity
from kernelyard.model.names import OURS
from kernelyard.model.platforms import host_platform
from kernelyard.plumbing.cache import Cache
from kernelyard.runtime.fit import Needs, listed_needs

_UPGRADE = "Upgrade kernelyard."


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


def targets_of(cache: Cache, front: IndexFile) -> list[Needs]:
    """The targets that the front can load."""
    with cache.scratch("front") as folder:
        saved = Artifact(front.save(cache, folder))
        content = saved.member(r"(site-packages/)?kernelyard_\w+/library\.json")
    with suppress(ValueError, LookupError, TypeError):
        description = json.loads(content or b"")
        if description["format"] > 1:
            raise InputError(f"{front.filename} is newer than this tool", _UPGRADE)
        return listed_needs(description["targets"])
    raise KernelyardError(
        f"{front.filename} is not a library's front",
        f"Name the library, and a target of it with --target. {REPUBLISH}",
    )


def candidates(
    cache: Cache,
    site: Site,
    wanted: Wanted,
    fronts: Sequence[IndexFile],
    find: Callable[[IndexFile, Needs], IndexFile | None],
) -> list[Candidate[tuple[IndexFile, IndexFile]]]:
    """Each target of the newest front, with a front and the binary package that it leads to.

    `find` gives the newest unyanked package of a target that a front allows.
    """
    targets, form = targets_of(cache, fronts[0]), format_of(fronts[0].filename)
    every_yank = yanks.of(site, (OURS + target.name for target in targets))

    def candidate(target: Needs) -> Candidate[tuple[IndexFile, IndexFile]]:
        names = [target.facts["extra"], target.name]
        own = [y for y in every_yank if y.is_of(wanted.version) and _is_of(y, target, form)]
        # An older front is of use only to get round a yank.
        for front in fronts if own else fronts[:1]:
            if file := find(front, target):
                # The front says what its recipe intended, and the file's manifest what it holds.
                manifest = site.manifest(file.sha256)
                needs = target.but(**manifest.needs()) if manifest else target
                order = identity(form.location(PurePath(file.filename))).order
                newer = {PurePath(y.location).name: str(y) for y in own if y.identity.order > order}
                return Candidate(needs, names, (front, file), yanks=newer)
        absence = str(own[-1]) if own else "the index has no build of it for this environment"
        return Candidate(target, names, None, absence)

    return list(map(candidate, targets))


def _is_of(yank: yanks.Withdrawal, target: Needs, form: Format) -> bool:
    named = yank.identity
    if (named.format, named.platform) != (form, host_platform()):
        return False
    if form is WHEEL:
        return named.name == OURS + target.name
    package, _, builds = target.facts["conda"].partition("=*=")
    return named.name == package and fnmatchcase(named.series[-1], builds)
