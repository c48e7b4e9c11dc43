"""The page's unit: one target on one platform, with its files."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from kernelyard.model.names import OURS
from kernelyard.publish.catalogue import hardware
from kernelyard.publish.catalogue.commands import INSTALLERS, install_command
from kernelyard.publish.ledger import About, Ledger, Offer, SiteFile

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
        return newest, [each for each in own if not any(each is shown for shown in newest)]

    def fronts_for(self, installer: str) -> list[SiteFile]:
        return [each for each in self.fronts if each.identity.format is INSTALLERS[installer]]

    @cached_property
    def commands(self) -> dict[str, str]:
        """By installer, where there is one."""
        found = {
            name: install_command(name, newest, self.offer, self.fronts_for(name))
            for name in INSTALLERS
            for newest in self.files(name)[0][:1]
        }
        return {name: command for name, command in found.items() if command}


def rows_of(ledger: Ledger) -> tuple[list[Row], dict[str, list[SiteFile]]]:
    """Every row, and the pure packages' files by name."""
    binaries: dict[tuple[str, str], list[SiteFile]] = defaultdict(list)
    pure: dict[str, list[SiteFile]] = defaultdict(list)
    for entry in sorted(ledger.entries, key=lambda each: each.identity.order, reverse=True):
        own = entry.promise
        (binaries[own.target, own.platform] if own else pure[entry.identity.name]).append(entry)
    rows = [
        Row(name, about, target, offer, platform, binaries[target, platform], pure[OURS + name])
        for name, about in sorted(ledger.libraries.items())
        for target, offer in about.targets.items()
        for platform in dict.fromkeys([*offer.runners, *(k[1] for k in binaries if k[0] == target)])
    ]
    return rows, pure
