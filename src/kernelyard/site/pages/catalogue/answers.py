"""What the page says to each machine that a reader can describe. Its script only looks that up."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from kernelyard.model.axes import AND_LATER
from kernelyard.runtime.cpu import LEVELS
from kernelyard.runtime.fit import Needs, OldDriver, OldSystem, WrongTorch, fits, rank
from kernelyard.site.pages.catalogue import hardware
from kernelyard.site.pages.catalogue.hardware import DescribedHost, Device, platform_label
from kernelyard.site.pages.catalogue.rows import Row

CARD = "$CARD"
"""Stands for the name of the reader's card."""
UNANSWERED = Device("cpu", "")
OTHER_TORCH = "another"
_INSTALLERS = {"pip": "pip or uv", "conda": "conda"}


@dataclass(frozen=True)
class Recommendation:
    fitting: tuple[str, ...]
    """The builds that fit and can be installed, best first."""
    notice: str


class Shelf:
    """One library's builds that can be installed."""

    def __init__(self, library: str, rows: Sequence[Row]) -> None:
        self._library = library
        self._builds = {
            installer: [row.needs(installer) for row in rows if installer in row.commands]
            for installer in _INSTALLERS
        }
        self._targets = {row.id: row.target for row in rows}
        self.builds = [build for own in self._builds.values() for build in own]
        floors = {build.oldest_torch for build in self.builds}
        self.torches = sorted(filter(None, floors), key=Version, reverse=True)
        has_floor = any(build.cpu_level not in (None, LEVELS[0]) for build in self.builds)
        self._levels = LEVELS if has_floor else LEVELS[:1]

    def table(self, devices: Sequence[Device]) -> dict[str, object]:
        """Each answer once, and its number for each choice that the reader can make."""
        numbers: dict[Recommendation, int] = {}

        def for_drivers(host: DescribedHost, installer: str) -> list[int]:
            drivers = hardware.DRIVERS if host.device.kind == "cuda" else hardware.DRIVERS[:1]
            found = (self.answer(replace(host, driver=driver), installer) for driver in drivers)
            return [numbers.setdefault(answer, len(numbers)) for answer in found]

        torches = ["", *self.torches, OTHER_TORCH] if self.torches else [""]
        lookup = {
            f"{platform} {installer} {level} {torch}": [
                for_drivers(
                    DescribedHost(platform, device, level=level, torch_version=torch), installer
                )
                for device in devices
            ]
            for platform in hardware.PLATFORMS
            for installer in _INSTALLERS
            for level in self._levels
            for torch in torches
        }
        return {
            "levels": self._levels,
            "torches": self.torches,
            "lookup": lookup,
            "answers": list(map(vars, numbers)),
        }

    def answer(self, host: DescribedHost, installer: str) -> Recommendation:
        fitting = self._fitting(host, installer)
        return Recommendation(
            tuple(b.name for b in fitting), self._notice(host, installer, fitting)
        )

    def _fitting(self, host: DescribedHost, installer: str) -> list[Needs]:
        return rank((build for build in self._builds[installer] if not fits(build, host)), host)

    def _notice(self, host: DescribedHost, installer: str, fitting: list[Needs]) -> str:
        """It names only what can be installed."""
        kind = host.device.kind
        if not self.builds:
            return f"Every build of {self._library} is yanked."
        if host.device == UNANSWERED and any(self._is_for_a_device(b, host) for b in self.builds):
            ask = "Choose your hardware"
            return f"{ask}, for a faster build." if fitting else f"{self._wants()} {ask}."
        if fitting and (kind == "cpu" or any(build.hardware == kind for build in fitting)):
            return ""
        said = self._obstacle(host, installer)
        if fitting:
            lack = f"{self._library} has no build for {CARD} on {platform_label(host.system)}."
            return f"{said or lack} {self._targets[fitting[0].name]} runs there instead."
        return said or self._wants()

    def _obstacle(self, host: DescribedHost, installer: str) -> str | None:
        """The one thing that keeps the reader from a build for their device, if one thing does."""
        library, kind = self._library, host.device.kind
        serves_it = bool(self._fitting(host, installer))

        def is_wanted(build: Needs) -> bool:
            return build.hardware == kind or not serves_it

        own = [build for build in self._builds[installer] if is_wanted(build)]
        misfits = [(build, fits(build, host)) for build in own]
        if cudas := [b.cuda for b, misfit in misfits if isinstance(misfit, OldDriver) and b.cuda]:
            driver = hardware.first_driver(min(cudas))
            return f"For {library} to use {CARD}, update the driver to {driver} or later."
        if torches := {str(b.torch) for b, misfit in misfits if isinstance(misfit, WrongTorch)}:
            named = " and ".join(sorted(torches, key=lambda name: Version(name.rstrip(AND_LATER))))
            return f"{library} has no build for your torch. It has one for torch {named}."
        newest = replace(host, level=LEVELS[-1])
        if floors := [
            str(b.cpu_level)
            for b, misfit in misfits
            if isinstance(misfit, OldSystem) and not fits(b, newest)
        ]:
            return f"{library} has a build for this machine if its CPU is {min(floors)} or later."
        for other, title in _INSTALLERS.items():
            if any(map(is_wanted, self._fitting(host, other))):
                return f"For this machine, {library} is published only for {title}."
        if kind == "cpu":
            return None
        elsewhere = [
            platform_label(platform)
            for platform in hardware.PLATFORMS
            for there in [self._fitting(replace(host, system=platform), installer)]
            if any(build.hardware == kind for build in there)
        ]
        lack = f"{library} has no build for {CARD} on {platform_label(host.system)}."
        if elsewhere:
            return f"{lack} It has one for {' and for '.join(elsewhere)}."
        if serves_it:
            return None
        here = (build for build in own if host.system in (build.platforms or ()))
        if code := dict.fromkeys(d for b in here if b.hardware == kind for d in b.devices):
            return f"{lack} It has code for {', '.join(code)}."
        return f"{lack} {self._wants()}"

    def _wants(self) -> str:
        """All that it is published for, as "an NVIDIA GPU on Linux, x86-64"."""
        platforms: dict[str, dict[str, None]] = {}
        for build in self.builds:
            for platform in build.platforms or ():
                platforms.setdefault(build.hardware, {})[platform_label(platform)] = None
        machines = []
        for kind, labels in platforms.items():
            where = " or ".join(labels)
            article = "a" if kind == "vulkan" else "an"
            device = f"{article} {hardware.KINDS.get(kind, kind)}"
            machines.append(where if kind == "cpu" else f"{device} on {where}")
        return f"{self._library} needs {'; or '.join(machines)}."

    @staticmethod
    def _is_for_a_device(build: Needs, host: DescribedHost) -> bool:
        """Whether the reader's hardware could make a difference on their platform."""
        return build.hardware not in ("cpu", "metal") and host.system in (build.platforms or ())
