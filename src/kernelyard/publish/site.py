"""The static site: `simple/` for pip and uv, `conda/` for conda, `index.html` for people.

A change writes a journal, the new files, the ledger and then the pages, each in one step. So
whenever it stops, every page lists only whole files, and running it again finishes the job.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from kernelyard.errors import InputError, KernelyardError, listing
from kernelyard.model.formats import CONDA, WHEEL
from kernelyard.plumbing import files
from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.steps import Step, step
from kernelyard.publish import (
    catalogue,
    channel,
    contents,
    describe,
    drift,
    later,
    ledger,
    privacy,
    simple,
    sources,
    variants,
)
from kernelyard.publish.batch import Batch
from kernelyard.publish.gate import Admitted, Gate, Outcome
from kernelyard.publish.ledger import Ledger, SiteFile
from kernelyard.publish.published import PublishedFile
from kernelyard.publish.reading import SiteReader
from kernelyard.recipe import Cell

ASSET_LIMIT = (2 << 30) - 1
"""The largest file that a GitHub release takes."""
_INDEXERS = {WHEEL: simple.pages, CONDA: channel.pages}


class SiteFolder:
    """A destination."""

    def __init__(self, cache: Cache, path: Path, assets_url: str | None = None) -> None:
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is not a folder", "Give --to the site's folder.")
        self._cache, self._path, self._assets_url = cache, path, assets_url
        self.addresses: list[str] = []

    def published(self, _names: object, _scratch: Path) -> list[PublishedFile]:
        if not self._path.exists():
            return []
        with locked(self._path):
            return self._published(self._open())

    def require_publishable(self, cells: Sequence[Cell]) -> None:
        for library in {cell.library.name: cell.library for cell in cells}.values():
            for source in library.recipe.sources:
                privacy.require_public(library, source)

    def publish(self, batch: Batch, size_limit: int | None) -> Outcome:
        """Add the batch: all of it, or none."""
        cache, site = self._cache, self._path
        site.mkdir(parents=True, exist_ok=True)
        with (
            step(cache, f"Publish to {site}") as current,
            locked(site),
            cache.scratch("publish") as scratch,
        ):
            before = self._open()
            limit = size_limit or (ASSET_LIMIT if before.assets_url else None)
            present = self._published(before)
            outcome = Gate(cache, batch, present, scratch, limit).admit()
            self.require_publishable([each.cell for each in outcome.added if each.cell])
            # "Already published" must be true of the bytes, and not only of the record.
            kept = {each.location for each in outcome.kept}
            for each in before.entries:
                path = site / before.place(each)
                if each.location in kept and path.exists():
                    is_whole = files.sha256_file(path) == each.sha256
                    drift.require_none(site, [] if is_whole else [f"{path} is damaged"])
            for leftover in site.rglob(".*.partial"):
                leftover.unlink()
            now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            stored = _store(cache, current, site, before, outcome.added, now)
            reader, libraries = SiteReader(cache, site, stored), batch.repository.libraries
            stored = variants.with_variants(site, reader, libraries, now, scratch)
            after, retested = later.with_receipts(site, stored, batch)
            commit(site, after)
        self.addresses = _addresses(site, after)
        return replace(outcome, retested={each.location: each.failures for each in retested})

    def _open(self) -> Ledger:
        record = open_ledger(self._path, self._assets_url)
        require_agreement(self._path, record)
        drift.require_none(self._path, drift.lost_files(self._path, record))
        return record

    def _published(self, record: Ledger) -> list[PublishedFile]:
        return SiteReader(self._cache, self._path, record).published()


def _addresses(site: Path, record: Ledger) -> list[str]:
    """A project's users take it from the index of their combination, and never from `simple/`."""
    own = {each.promise and each.promise.combination for each in record.entries}
    named = sorted(name for name in (*own, *{each.index for each in record.variants}) if name)
    indexes = ["simple"] * (None in own or not own) + [f"whl/{name}" for name in named]
    lines = [f"pip index:     {site.as_uri()}/{each}" for each in indexes]
    return [*lines, f"conda channel: {site.as_uri()}/conda"]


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
        yield open_ledger(site, None)


def require_agreement(site: Path, record: Ledger) -> None:
    """Pages are written from the ledger, so one that is out of date would undo later releases."""
    drift.require_none(site, drift.ahead_of_ledger(site, record))


def pages(record: Ledger) -> Iterator[tuple[str, bytes]]:
    for index in _INDEXERS.values():
        yield from index(record)
    yield "index.html", catalogue.page(record)
    yield ".nojekyll", b""


def commit(site: Path, record: Ledger) -> None:
    drift.begin(site, [])
    ledger.save(site, record)
    for place, content in pages(record):
        files.write(site / place, content)
    drift.end(site)


def open_ledger(site: Path, assets_url: str | None) -> Ledger:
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


def _store(
    cache: Cache, current: Step, site: Path, before: Ledger, new: list[Admitted], now: str
) -> Ledger:
    """Put the files in place, unlisted, and return the ledger that lists them."""
    packages = [each.artifact for each in new if each.artifact.format is CONDA]
    records = channel.records(cache, current, packages)
    planned = []
    for each in new:
        cell, manifest = each.cell, each.artifact.manifest
        archives = sources.archives(manifest, cell) if cell and manifest else {}
        entry = describe.entry(each, now, records.get(each.artifact.location), list(archives))
        planned.append((each, entry, archives))
    _require_free(site, before, [entry for _, entry, _ in planned])
    ledger.save(site, before)
    drift.begin(site, [before.place(entry) for _, entry, _ in planned])

    libraries = dict(before.libraries)
    archived = {name for entry in before.entries for name in entry.sources}
    for admitted, entry, archives in planned:
        artifact, place = admitted.artifact, before.place(entry)
        if admitted.cell:
            library = admitted.cell.library
            libraries[library.name] = describe.about(library, libraries.get(library.name))
            for name in archives.keys() - archived:
                sources.write(cache, library, archives[name], site / before.source_place(name))
            archived |= archives.keys()
            sources.keep_lock(admitted.cell, site)
        files.copy(artifact.path, site / place)
        if entry.debug_sha256:
            files.copy(artifact.debug_archive, site / before.debug_place(entry))
        if entry.metadata_sha256:
            files.write(site / f"{place}.metadata", contents.core_metadata(artifact))
        files.write(site / entry.report, describe.report(admitted, entry))
        current.note(f"{entry.sha256}  {place}")
    entries = [*before.entries, *(entry for _, entry, _ in planned)]
    return before.model_copy(update={"entries": entries, "libraries": libraries})


def _require_free(site: Path, record: Ledger, entries: list[SiteFile]) -> None:
    """A file that nothing lists may still have been served, unless a killed run left it."""
    taken = [
        place
        for each in entries
        if (site / (place := record.place(each))).exists()
        and place not in drift.unfinished(site)
        and files.sha256_file(site / place) != each.sha256
    ]
    if taken:
        raise KernelyardError(
            listing(f"{site} has other bytes under these names, outside {ledger.NAME}:", taken),
            f"`kernelyard verify {site} --repair` lists them again. Then raise `build-number`.",
        )
