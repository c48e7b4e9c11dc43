"""Where a site's folder and its ledger disagree."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelyard.errors import KernelyardError, listing
from kernelyard.plumbing import files
from kernelyard.publish.ledger import ASSETS, NAME, Ledger

# It exists while a change is under way, and names the files that the change adds.
_JOURNAL = ".unfinished"


@dataclass(frozen=True)
class PageEntry:
    """A file, as the site's pages show it to installers."""

    location: str
    yanked: str | None


def begin(site: Path, places: Sequence[str]) -> None:
    files.write(site / _JOURNAL, "\n".join(sorted({*unfinished(site), *places})).encode())


def end(site: Path) -> None:
    (site / _JOURNAL).unlink()


def unfinished(site: Path) -> list[str]:
    return (site / _JOURNAL).read_text().split() if (site / _JOURNAL).exists() else []


def is_deployed(site: Path, place: str) -> bool:
    """`deploy` removes assets once it has uploaded them."""
    return place.startswith(f"{ASSETS}/") and not (site / place).exists()


def listed(site: Path) -> Iterator[PageEntry]:
    """A damaged page lists nothing here, and is written again from the ledger."""
    for page in (*site.glob("simple/*/index.json"), *site.glob("conda/*/repodata.json")):
        try:
            found = json.loads(page.read_bytes())
            wheels = [PageEntry(e["filename"], e["yanked"] or None) for e in found.get("files", ())]
        except (ValueError, LookupError, TypeError, AttributeError):
            continue
        yield from wheels
        for key, yanked in (("packages.conda", None), ("removed", "No reason is on record.")):
            yield from (
                PageEntry(f"conda/{page.parent.name}/{n}", yanked) for n in found.get(key, ())
            )


def ahead_of_ledger(site: Path, record: Ledger) -> list[str]:
    entries, said = {each.location: each for each in record.entries}, []
    # After a killed run it is the pages that are behind.
    pages_may_lag = (site / _JOURNAL).exists()
    for each in listed(site):
        if each.location not in entries:
            said.append(f"{each.location} is on the site's pages, and not in {NAME}")
        elif each.yanked and not entries[each.location].yanked and not pages_may_lag:
            said.append(f"{each.location} is yanked on the site's pages, and not in {NAME}")
    return said


def lost_files(site: Path, record: Ledger) -> list[str]:
    """By their sizes alone, so that adding to a large site stays quick. `verify` hashes them."""
    return [
        f"{place} is missing or damaged"
        for each in record.entries
        if not is_deployed(site, place := record.place(each))
        and not ((site / place).is_file() and (site / place).stat().st_size == each.size)
    ]


def require_none(site: Path, faults: list[str]) -> None:
    if faults:
        raise KernelyardError(
            listing(f"{site} does not match its record:", faults, 6),
            f"Run `kernelyard verify {site} --repair`.",
        )
