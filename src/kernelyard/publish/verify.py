"""Checking a site against its record, and mending it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from kernelyard.errors import KernelyardError
from kernelyard.model.artifact import Artifact
from kernelyard.model.formats import CONDA, identity
from kernelyard.model.receipt import Receipt
from kernelyard.plumbing import files
from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.steps import step
from kernelyard.publish import channel, contents, describe, drift, front, ledger, variants
from kernelyard.publish.gate import Admitted
from kernelyard.publish.ledger import Ledger, SiteFile, VariantFile
from kernelyard.publish.published import PublishedFile
from kernelyard.publish.reading import SiteReader
from kernelyard.publish.site import commit, existing, pages
from kernelyard.repository import Repository


@dataclass(frozen=True)
class SiteFault:
    place: str
    problem: str
    mended: bool = False


def verify(
    cache: Cache, site: Path, repository: Repository, copies: Sequence[Artifact], *, repair: bool
) -> list[SiteFault]:
    """With `repair`, a lost file is restored from `copies` if one of them has its digest."""
    with (
        existing(site) as record,
        step(cache, f"Verify {site}"),
        cache.scratch("verify") as scratch,
    ):
        record, faults = _with_lost_entries(cache, site, record, repository, scratch)
        for entry in record.entries:
            faults += _check(cache, site, record, entry, copies if repair else (), scratch, repair)
        for variant in record.variants:
            faults += _check_variant(
                site, SiteReader(cache, site, record), variant, scratch, repair
            )
        stale = [place for place, content in pages(record) if not _holds(site / place, content)]
        # The page for people changes with the tool, and is no fault.
        faults += [SiteFault(p, "it differs from the record", True) for p in stale if "/" in p]
        if repair:
            commit(site, record)
    return faults if repair else [SiteFault(each.place, each.problem) for each in faults]


def _holds(path: Path, content: bytes) -> bool:
    # Another version of zstd packs the same page differently.
    if path.suffix == ".zst" and path.is_file():
        from kernelyard.plumbing.compression import zstd

        try:
            return zstd.decompress(path.read_bytes()) == zstd.decompress(content)
        except zstd.ZstdError:
            return False
    return path.is_file() and path.read_bytes() == content


def _check(
    cache: Cache,
    site: Path,
    record: Ledger,
    entry: SiteFile,
    copies: Sequence[Artifact],
    scratch: Path,
    repair: bool,
) -> Iterator[SiteFault]:
    place = record.place(entry)
    spares = [*copies, *_refitted(copies, entry, scratch)] if repair else []
    wanted = [(place, entry.sha256, [each.path for each in spares])]
    if entry.debug_sha256:
        archives = [each.debug_archive for each in copies if each.debug_archive.exists()]
        wanted.append((record.debug_place(entry), entry.debug_sha256, archives))
    is_whole = True
    for where, sha256, candidates in wanted:
        if problem := _problem(cache, site, record, where, sha256):
            good = next((p for p in candidates if files.sha256_file(p) == sha256), None)
            if good:
                files.copy(good, site / where)
            is_whole &= bool(good) or where != place
            yield SiteFault(where, problem, bool(good))
    beside = f"{place}.metadata"
    if entry.metadata_sha256 and (
        problem := _problem(cache, site, record, beside, entry.metadata_sha256)
    ):
        if repair and is_whole:
            whole = _published(cache, site, record, entry).opened(scratch)
            files.write(site / beside, contents.core_metadata(whole))
        yield SiteFault(beside, problem, is_whole)
    for where in (entry.report, *map(record.source_place, entry.sources)):
        if not (site / where).exists() and not drift.is_deployed(site, where):
            yield SiteFault(where, "it is missing")


def _check_variant(
    site: Path, reader: SiteReader, variant: VariantFile, scratch: Path, repair: bool
) -> Iterator[SiteFault]:
    """It is made again from the wheel that it is a copy of."""
    place = reader.record.variant_place(variant)
    for where, sha256 in ((place, variant.sha256), (f"{place}.metadata", variant.metadata_sha256)):
        if problem := _problem(reader.cache, site, reader.record, where, sha256):
            made = scratch / "variants" / where
            with suppress(KernelyardError):
                variants.write(scratch / "variants", reader, variant, scratch)
            if is_mended := repair and made.exists() and files.sha256_file(made) == sha256:
                files.copy(made, site / where)
            yield SiteFault(where, problem, is_mended)


def _problem(cache: Cache, site: Path, record: Ledger, place: str, sha256: str) -> str | None:
    try:
        path = SiteReader(cache, site, record).obtain(place, sha256)
    except KernelyardError as error:
        return error.cause
    if not path.is_file():
        return "it is missing"
    return None if files.sha256_file(path) == sha256 else "it has other bytes than were published"


def _published(cache: Cache, site: Path, record: Ledger, entry: SiteFile) -> PublishedFile:
    place = record.place(entry)
    return PublishedFile(
        entry.location,
        entry.sha256,
        lambda: SiteReader(cache, site, record).obtain(place, entry.sha256),
    )


def _refitted(copies: Sequence[Artifact], entry: SiteFile, scratch: Path) -> Iterator[Artifact]:
    """A fitted front is in no dist folder, but its record says how to make it again."""
    for each in copies:
        if (
            each.identity.series == entry.identity.series
            and front.is_front(each)
            and not entry.record
        ):
            yield front.remade(each, entry.identity.version, entry.requires, scratch / each.sha256)


def _with_lost_entries(
    cache: Cache, site: Path, record: Ledger, repository: Repository, scratch: Path
) -> tuple[Ledger, list[SiteFault]]:
    """The ledger, with what the site's pages and evidence show to have happened since."""
    entries, libraries, faults = {e.location: e for e in record.entries}, dict(record.libraries), []
    shown = {each.location: each for each in drift.listed(site)}
    pending = drift.unfinished(site)
    known = {each.report for each in record.entries}
    for path in sorted(site.glob("evidence/*.json")):
        if f"evidence/{path.name}" in known:
            continue
        try:
            entry = _entry(cache, site, record, path, scratch)
        except (ValueError, LookupError, TypeError, OSError, KernelyardError):
            continue  # If a page lists its file, that is reported below.
        place = record.place(entry)
        was_served = entry.location in shown or (place not in pending and (site / place).exists())
        is_its_own = not _problem(cache, site, record, place, entry.sha256)
        if (
            entry.location not in entries
            and was_served
            and (is_its_own or not (site / place).exists())
        ):
            entries[entry.location] = entry
            faults.append(SiteFault(place, f"{ledger.NAME} lacks it", True))
            for library in repository.libraries:
                if entry.promise and entry.promise.library == library.name:
                    libraries[library.name] = describe.about(library, libraries.get(library.name))
    if lost := sorted(shown.keys() - entries.keys()):
        raise KernelyardError(
            f"the site's pages list {lost[0]}, and neither {ledger.NAME} nor evidence/ has it",
            "Restore both from the site's history.",
        )
    if drift.ahead_of_ledger(site, record):
        for each in shown.values():
            if each.yanked and not entries[each.location].yanked:
                entries[each.location] = entries[each.location].model_copy(
                    update={"yanked": each.yanked}
                )
                faults.append(SiteFault(each.location, f"{ledger.NAME} lacks its yank", True))
    changes = {"entries": list(entries.values()), "libraries": libraries}
    return record.model_copy(update=changes), faults


def _entry(cache: Cache, site: Path, record: Ledger, path: Path, scratch: Path) -> SiteFile:
    report = json.loads(path.read_bytes())
    if "entry" in report:
        return SiteFile.model_validate(report["entry"])
    # The first release's evidence has no entry, so the file is described again.
    location, sha256 = report["artifact"], report["sha256"]
    area, rest = identity(location).format.site_place(location)
    place = f"{ledger.ASSETS if record.assets_url and report['manifest'] else area}/{rest}"
    found = PublishedFile(
        location, sha256, lambda: SiteReader(cache, site, record).obtain(place, sha256)
    )
    artifact, repodata, content = found.opened(scratch), None, None
    if artifact.format is CONDA:
        with step(cache, f"Index {location}") as current:
            repodata = channel.records(cache, current, [artifact])[location]
        content = contents.content_digest(artifact)
    receipts = [Receipt.model_validate(each) for each in report["receipts"]]
    admitted = Admitted(artifact, None, receipts, report["waiver"], content, audit=report["audit"])
    when = datetime.fromtimestamp(path.stat().st_mtime, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return describe.entry(admitted, when, repodata, [])
