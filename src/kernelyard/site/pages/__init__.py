"""The pages that follow from a site's ledger: for pip and uv, for conda, and for people."""

from collections.abc import Iterator, Sequence

from kernelyard.site.ledger import Ledger, SiteFile
from kernelyard.site.pages import catalogue, channel, simple


def pages(
    ledger: Ledger, changed: Sequence[SiteFile] | None = None, *, serves_folders: bool = True
) -> Iterator[tuple[str, bytes]]:
    """Each page by its place, after those that it leads to: all, or those that show `changed`."""
    yield from for_installers(ledger, changed)
    yield from catalogue.pages(ledger, changed, serves_folders=serves_folders)
    yield ".nojekyll", b""


def for_installers(
    ledger: Ledger, changed: Sequence[SiteFile] | None = None
) -> Iterator[tuple[str, bytes]]:
    yield from simple.pages(ledger, changed)
    yield from channel.pages(ledger, changed)


def of_deleted(ledger: Ledger) -> set[str]:
    """The places of the pages that only deleted files had."""
    whole = ledger.model_copy(
        update={
            "entries": [*ledger.entries, *ledger.deleted],
            "variants": [*ledger.variants, *ledger.deleted_variants],
        }
    )
    then, now = (
        {place for place, _ in for_installers(each, ledger.deleted)} for each in (whole, ledger)
    )
    return then - now
