"""The static site: `simple/` for pip and uv, `conda/` for conda, `index.html` for people.

A change writes the new files, then the ledger, then the pages, each in one step. So whenever it
stops, every page lists only files that are whole, and running it again finishes the job.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from kernelyard.errors import InputError
from kernelyard.fetch.download import download
from kernelyard.model.artifact import Artifact
from kernelyard.model.formats import CONDA, WHEEL
from kernelyard.model.receipt import Receipt
from kernelyard.plumbing import files
from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.steps import Step, step
from kernelyard.publish import catalogue, channel, contents, describe, ledger, simple, sources
from kernelyard.publish.gate import Admitted, Gate, Outcome
from kernelyard.publish.ledger import Ledger, SiteFile
from kernelyard.publish.published import PublishedFile
from kernelyard.recipe import Repository

ASSET_LIMIT = (2 << 30) - 1
"""The largest file that a GitHub release takes."""


def publish_site(
    cache: Cache,
    repository: Repository,
    artifacts: Sequence[Artifact],
    receipts: list[Receipt],
    site: Path,
    *,
    assets_url: str | None = None,
    size_limit: int | None = None,
) -> Outcome:
    """Add the artifacts to `site`: all of them, or none."""
    if site.exists() and not site.is_dir():
        raise InputError(f"{site} is not a folder", "Give --to the site's folder.")
    site.mkdir(parents=True, exist_ok=True)
    with (
        step(cache, f"Publish to {site}") as current,
        locked(site),
        cache.scratch("publish") as scratch,
    ):
        before = _open(site, assets_url)
        limit = size_limit or (ASSET_LIMIT if before.assets_url else None)
        present = [_held(cache, site, before, entry) for entry in before.entries]
        outcome = Gate(repository, receipts, scratch, limit).admit(artifacts, present)
        for leftover in site.rglob(".*.partial"):
            leftover.unlink()
        ledger.save(site, before)
        commit(site, _store(cache, current, site, before, outcome.added))
    return outcome


@contextmanager
def locked(site: Path) -> Iterator[None]:
    """The lock is on the folder itself, so it holds between users and leaves no file behind."""
    import fcntl  # Windows has none, and must still import this module.

    descriptor = os.open(site, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def existing(site: Path) -> Iterator[Ledger]:
    """The ledger of a site that has been published to, under the site's lock."""
    if not (site / ledger.NAME).is_file():
        raise InputError(f"{site} is not a site", "Name the folder that `publish --to` wrote.")
    with locked(site):
        yield _open(site, None)


def commit(site: Path, record: Ledger) -> None:
    ledger.save(site, record)
    for place, content in (*simple.pages(record), *channel.pages(record)):
        files.write(site / place, content)
    files.write(site / "index.html", catalogue.page(record))
    files.write(site / ".nojekyll", b"")


def _open(site: Path, assets_url: str | None) -> Ledger:
    found = ledger.read(site)
    if found is None:
        if taken := [name for name in ("index.html", "simple", "conda") if (site / name).exists()]:
            raise InputError(
                f"{site} has {taken[0]} but no {ledger.NAME}, and publishing would overwrite it",
                f"Restore {ledger.NAME}, or choose another folder.",
            )
        return Ledger(format=1, assets_url=assets_url)
    if assets_url not in (None, found.assets_url):
        raise InputError(
            f"{site} serves its binaries from {found.assets_url or 'its own folder'}",
            f"Leave out --assets-url. If the assets have moved, edit it in {ledger.NAME}.",
        )
    return found


def _held(cache: Cache, site: Path, record: Ledger, entry: SiteFile) -> PublishedFile:
    obtain = partial(_obtain, cache, site, record, entry)
    return PublishedFile(
        entry.location, entry.sha256, obtain, bool(entry.yanked), entry.content, entry.abi_break
    )


def _obtain(cache: Cache, site: Path, record: Ledger, entry: SiteFile) -> Path:
    place = record.place(entry)
    if record.assets_url and not (site / place).exists():
        return download(cache, entry.sha256, lambda: record.url(place))
    return site / place


def _store(cache: Cache, current: Step, site: Path, before: Ledger, new: list[Admitted]) -> Ledger:
    """Put the files in place, unlisted, and return the ledger that lists them."""
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    packages = [each.artifact for each in new if each.artifact.format is CONDA]
    records = channel.records(cache, current, packages)
    entries, libraries = list(before.entries), dict(before.libraries)
    archived = {name for entry in entries for name in entry.sources}
    for admitted in new:
        artifact, target = admitted.artifact, admitted.cell
        archives = {}
        if target and artifact.manifest:
            library, archives = target.library, sources.archives(artifact.manifest, target)
            libraries[library.name] = describe.about(library, libraries.get(library.name))
            for name in archives.keys() - archived:
                sources.write(cache, library, archives[name], site / before.source_place(name))
            archived |= archives.keys()
        entry = describe.entry(admitted, now, records.get(artifact.location), list(archives))
        place = before.place(entry)
        files.copy(artifact.path, site / place)
        if artifact.format is WHEEL:
            files.write(site / f"{place}.metadata", contents.core_metadata(artifact))
        files.write(site / entry.report, describe.report(admitted))
        current.note(f"{entry.sha256}  {place}")
        entries.append(entry)
    return before.model_copy(update={"entries": entries, "libraries": libraries})
