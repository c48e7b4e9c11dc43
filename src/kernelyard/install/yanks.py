"""What an index has withdrawn, and why."""

from collections.abc import Iterable
from dataclasses import dataclass

from packaging.version import Version

from kernelyard.install.site import Site
from kernelyard.model.formats import Identity, identity
from kernelyard.model.versions import described, family


@dataclass(frozen=True)
class Withdrawal:
    location: str
    reason: str
    release: Version
    """Upstream's version."""

    @property
    def identity(self) -> Identity:
        return identity(self.location)

    def is_of(self, wanted: str | None) -> bool:
        """Whether it is of this version, as upstream or its name spells it. None is any."""
        spelled = self.identity.version
        return not wanted or Version(wanted) in (self.release, spelled, Version(spelled.public))

    def __str__(self) -> str:
        named = self.identity
        title = described(self.release, None if named.is_pure else named.build)
        return f"{named.name} {title} is yanked: {self.reason}"


def on_site(site: Site) -> list[Withdrawal]:
    """From a site's ledger, since a conda channel has no place for a reason."""
    files = (*site.ledger.entries, *site.ledger.deleted) if site.ledger else ()
    return [Withdrawal(file.location, file.yanked, file.release) for file in files if file.yanked]


def of(site: Site, projects: Iterable[str]) -> list[Withdrawal]:
    """At least those of the named projects."""
    if site.ledger:
        return on_site(site)
    return [
        Withdrawal(
            each.link.filename,
            each.link.yank_reason or "No reason was given.",
            family(Version(each.version or "0")),
        )
        for project in projects
        for url in site.candidates("simple")
        for each in site.listed(project, url, yanked=True)
        if each.link.is_wheel and each.link.is_yanked
    ]
