"""The page's unit: one target on one platform, with its files."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from kernelyard.model.names import OURS
from kernelyard.site.ledger import About, Ledger, Offer, SiteFile
from kernelyard.site.pages.catalogue import hardware
from kernelyard.site.pages.catalogue.commands import INSTALLERS, install_command

_PLATFORMS = {
    "linux-x86_64": "Linux, x86-64",
    "linux-aarch64": "Linux, Arm",
    "macos-arm64": "macOS, Apple silicon",
    "windows-x86_64": "Windows, x86-64",
}


def platform_label(name: str) -> str:
    return _PLATFORMS.get(name, name)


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

    @property
    def code(self) -> list[str]:
        """What was built, or else what the recipe means to build."""
        promise = self.entries[0].promise if self.entries else None
        return promise.binaries[0].device_code if promise else self.offer.devices

    @property
    def cuda(self) -> str | None:
        promise = self.entries[0].promise if self.entries else None
        return promise.cuda if promise else self.offer.cuda

    @property
    def order(self) -> tuple[int, int]:
        return hardware.rank(self.offer.hardware), -int((self.cuda or "0").partition(".")[0])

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


class Shelf:
    """One library's rows, and the hardware that a reader may choose for it."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.best_first = sorted(rows, key=lambda row: row.order)
        self.choices = hardware.choices([(row.offer.hardware, row.code) for row in rows])
        self.served = {row.id: self._served(row.offer.hardware, row.code) for row in rows}
        """The keys of the choices that each row serves."""

    def _served(self, kind: str, code: list[str]) -> list[str]:
        return [each.key for each in self.choices if hardware.is_served(each, kind, code)]


def shelves_of(rows: Sequence[Row]) -> dict[str, Shelf]:
    """`rows` come library by library, as `rows_of` gives them."""
    return {name: Shelf(list(own)) for name, own in groupby(rows, lambda row: row.library)}


def rows_of(ledger: Ledger, serves_folders: bool) -> tuple[list[Row], dict[str, list[SiteFile]]]:
    """Every row, and the pure packages' files by name."""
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
            for platform in dict.fromkeys([*offer.runners, *binaries[target]]):
                entries, fronts = binaries[target].get(platform, []), pure[OURS + name]
                row = Row(name, about, target, offer, platform, entries, fronts, serves_folders)
                rows.append(row)
    return rows, pure
