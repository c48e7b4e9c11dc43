"""An audit that fetches dependencies only for the packages that it cannot decide without them."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from kernelyard.audit import Report, audit
from kernelyard.audit.dependencies import Fetched
from kernelyard.audit.read.package import Distribution
from kernelyard.model.names import OURS
from kernelyard.plumbing.cache import Cache


def settled_audit(cache: Cache, paths: Sequence[Path], size_limit: int | None) -> Report:
    """Against the oldest releases that each admits, since those have the fewest symbols."""
    report = audit(paths, size_limit=size_limit) if paths else Report([])
    open_to_doubt = {
        each.path
        for each in report.artifacts
        if any(found.undecided and found.rule == "needed-unresolved" for found in each.findings)
    }
    if not (open_to_doubt and report.ok):
        return report
    from kernelyard.resolve.fetcher import fetching

    with fetching(cache, lowest=True, is_private=lambda name: name.startswith(OURS)) as fetcher:

        def fetch(
            of: Distribution, beside: Sequence[Distribution], extras: Sequence[str]
        ) -> Fetched:
            is_wanted = of.path in open_to_doubt and not _needs_the_host(of)
            return fetcher.dependencies(of, beside, extras) if is_wanted else Fetched([], set())

        return audit(paths, size_limit=size_limit, fetch=fetch)


def _needs_the_host(package: Distribution) -> bool:
    """A library of the host may define any symbol, so no download would settle this one."""
    globs = package.manifest.external if package.manifest else []
    needed = {name for _, binary in package.binaries() for name in binary.needed}
    return any(fnmatchcase(name, glob) for name in needed for glob in globs)
