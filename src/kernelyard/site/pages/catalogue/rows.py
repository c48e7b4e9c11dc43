"""The page's unit: one target on one platform, with its files."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from kernelyard.model.names import OURS
from kernelyard.runtime.fit import Needs
from kernelyard.site.ledger import About, Ledger, Offer, SiteFile
from kernelyard.site.pages.catalogue.commands import INSTALLERS, install_command


@dataclass(frozen=True)
class Row:
    library: str
    about: About
    target: str
    offer: Offer
    platform: str
    entries: list[SiteFile]
    """Newest first, as are its library's fronts."""
    fronts: list[SiteFile]
    serves_folders: bool

    @property
    def id(self) -> str:
        return f"{self.target}.{self.platform}"

    def needs(self, installer: str | None = None) -> Needs:
        """Of the newest file that the installer can take, or else of the newest of all."""
        newest = self.files(installer)[0] if installer else []
        promise, offer = (newest or self.entries)[0].promise, self.offer
        assert promise is not None
        facts = {
            "name": self.id,
            "platforms": [self.platform],
            "hardware": offer.hardware,
            "devices": promise.binaries[0].device_code,
            "cpu_level": promise.binaries[0].cpu_level,
            "cuda": promise.cuda,
            "torch": promise.torch,
        }
        return Needs(facts).but(priority=offer.priority, is_default=offer.is_default)

    def files(self, installer: str) -> tuple[list[SiteFile], list[SiteFile]]:
        """The newest release's, and the others."""
        own = [each for each in self.entries if each.identity.format is INSTALLERS[installer]]
        top = next((each.identity.order for each in own if not each.yanked), None)
        newest = [each for each in own if not each.yanked and each.identity.order == top]
        return newest, [each for each in own if each.yanked or each.identity.order != top]

    def fronts_for(self, installer: str) -> list[SiteFile]:
        return [each for each in self.fronts if each.identity.format is INSTALLERS[installer]]

    @cached_property
    def commands(self) -> dict[str, str]:
        """By installer, where there is one."""
        found = {
            name: install_command(
                name, newest, self.offer, self.fronts_for(name), self.serves_folders
            )
            for name in INSTALLERS
            for newest in self.files(name)[0][:1]
        }
        return {name: command for name, command in found.items() if command}


def rows_of(ledger: Ledger, serves_folders: bool) -> tuple[list[Row], dict[str, list[SiteFile]]]:
    """A row for each target and platform that has files, and the pure packages' files by name."""
    binaries: dict[str, dict[str, list[SiteFile]]] = defaultdict(dict)
    pure: dict[str, list[SiteFile]] = defaultdict(list)
    for entry in sorted(ledger.entries, key=lambda each: each.identity.order, reverse=True):
        if own := entry.promise:
            binaries[own.target].setdefault(own.platform, []).append(entry)
        else:
            pure[entry.identity.name].append(entry)
    rows = []
    for name, about in sorted(ledger.libraries.items()):
        for target, offer in about.targets.items():
            for platform in binaries[target]:
                entries, fronts = binaries[target][platform], pure[OURS + name]
                row = Row(name, about, target, offer, platform, entries, fronts, serves_folders)
                rows.append(row)
    return rows, pure
