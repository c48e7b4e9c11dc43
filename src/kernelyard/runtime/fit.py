"""Which builds fit a machine, and which of those is best.

`load()`, `install`, `doctor` and the catalogue all decide by `fits` and `rank`. Every `load()`
imports this, so it does without `dataclasses`, `enum` and `re`, which are slow to import.
"""

from __future__ import annotations

from .cpu import LEVELS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence
    from typing import Any

HARDWARE = ("cpu", "vulkan", "metal", "ascend", "hip", "cuda")
"""Among builds of one priority, a later kind is preferred."""


class Needs:
    """What one build asks of a machine, and how its recipe ranks it.

    `facts` are spelled as in a front's `library.json`. What they leave out is not asked for.
    """

    def __init__(self, facts: Mapping[str, Any]) -> None:
        self.facts = facts
        self.name: str = facts.get("name", "")
        self.platforms: list[str] | None = facts.get("platforms")
        self.glibc: str | None = facts.get("glibc")
        self.cpu_level: str | None = facts.get("cpu_level")
        self.hardware: str = facts.get("hardware", "cpu")
        self.devices: list[str] = facts.get("devices", [])
        self.picks_devices: bool = facts.get("picks_devices", False)
        self.cuda: int | None = int(facts["cuda"].partition(".")[0]) if facts.get("cuda") else None
        self.host_requires: dict[str, str] = facts.get("host_requires", {})
        self.torch: str | None = facts.get("torch")
        self.priority: int = facts.get("priority", 0)
        self.is_default: bool = facts.get("is_default", False)

    def but(self, **changes: object) -> Needs:
        return Needs({**self.facts, **changes})

    def of_devices(self) -> Needs:
        return self.but(platforms=None, glibc=None, cpu_level=None, torch=None)

    def of_torch(self) -> Needs:
        return self.but(platforms=None, glibc=None, cpu_level=None, hardware="cpu")

    @property
    def oldest_torch(self) -> str | None:
        """A build on torch's stable ABI has a torch such as 2.13+, and takes any later one."""
        return self.torch and self.torch.rstrip("+")

    @property
    def torch_title(self) -> str:
        title = f"torch {self.torch}".replace("+", " or later")
        return f"{title} for CUDA {self.cuda}" if self.cuda else title


def listed_needs(targets: Sequence[Mapping[str, Any]]) -> list[Needs]:
    """Of a `library.json`'s targets. Before runtime 1.3, only their order gave their priorities."""
    keys = [_without_axes(target["name"]) for target in targets]
    return [
        Needs({"priority": -keys.index(key), **target})
        for key, target in zip(keys, targets, strict=True)
    ]


def _without_axes(name: str) -> list[str]:
    """The words of a name such as a-sm90-cu12, less those for a CUDA or a torch."""
    return [
        word
        for word in name.split("-")
        if word.removesuffix("plus").rstrip("0123456789") not in ("cu", "torch")
    ]


class Devices:
    """A machine's devices of one kind."""

    def __init__(
        self,
        found: Mapping[str, str],
        description: str,
        *,
        cuda: int | None = None,
        selector: str | None = None,
    ) -> None:
        self.found = found
        """The architecture of each, by the name that `selector` takes for it."""
        self.description = description
        """What they are or, if there are none, why."""
        self.cuda = cuda
        """The newest that NVIDIA's driver supports, if that is known."""
        self.selector = selector
        """How to hide some of them from a program, with {} for the others' names."""


class TorchFacts:
    """A torch, as `fits` sees it. `cuda` is 0 if it is for no CUDA, and None if that is unknown."""

    def __init__(self, version: str, cuda: int | None) -> None:
        self.version, self.cuda = version, cuda

    def __str__(self) -> str:
        return f"torch {self.version}"


class HostFacts:
    """A machine with its Python environment. What it answers with None is held against no build."""

    def platform(self) -> str | None:
        return None

    def glibc(self) -> str | None:
        """Empty on a Linux that has another C library."""
        return None

    def cpu_level(self) -> str | None:
        return None

    def devices(self, kind: str) -> Devices:
        return Devices({}, "there is no such device")

    def missing_software(self, needs: Needs) -> str | None:
        """What a build takes from the device's vendor, and is not installed, with the remedy."""
        return None

    def torch(self) -> TorchFacts | None:
        return None

    def cuda_in_use(self) -> int | None:
        return None


class Misfit:
    """Why a build does not fit. Its class says what would have to change."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def __str__(self) -> str:
        return self._reason


class WrongPlatform(Misfit):
    pass


class OldSystem(Misfit):
    """The C library or the CPU."""


class NoDevice(Misfit):
    """There is no device of its kind that it has code for, or none that can be used."""


class OldDriver(NoDevice):
    """It has code for the devices, and a newer driver would run it."""


class WrongTorch(Misfit):
    """All else fits."""


def fits(needs: Needs, host: HostFacts) -> Misfit | None:
    """None if the build fits the host, and otherwise the first reason why not."""
    return _system(needs, host) or _devices(needs, host) or _torch(needs, host)


def rank(builds: Iterable[Needs], host: HostFacts, *, are_installed: bool = False) -> list[Needs]:
    """Best first. Equals keep their order.

    A front brings its default target to everyone, so any other that is installed was asked for.
    """
    builds = list(builds)
    # Finding it takes a look at the environment's packages, which most hosts are spared.
    in_use = host.cuda_in_use() if len({build.cuda for build in builds} - {None}) > 1 else None

    def merit(build: Needs) -> tuple[object, ...]:
        # Code for a later SM runs on fewer GPUs, and is made for them.
        sms = [int(code[3:].rstrip("af")) for code in build.devices if code.startswith("sm_")]
        return (
            not (are_installed and build.is_default),
            build.priority,
            HARDWARE.index(build.hardware) if build.hardware in HARDWARE else -1,
            _numbers(build.oldest_torch or "0"),
            build.cuda == in_use,
            build.cuda or 0,
            min(sms, default=0),
            build.is_default,
            LEVELS.index(build.cpu_level or LEVELS[0]),
        )

    return sorted(builds, key=merit, reverse=True)


def _system(needs: Needs, host: HostFacts) -> Misfit | None:
    if needs.platforms and (here := host.platform()) and here not in needs.platforms:
        return WrongPlatform(f"it is built for {', '.join(needs.platforms)}, and this is {here}")
    if needs.glibc and (glibc := host.glibc()) is not None:
        if not glibc:
            return OldSystem("it needs glibc, and this system has another C library")
        if _numbers(glibc) < _numbers(needs.glibc):
            return OldSystem(f"it needs glibc {needs.glibc}, and this host has {glibc}")
    level = host.cpu_level() if needs.cpu_level else None
    if needs.cpu_level and level and LEVELS.index(level) < LEVELS.index(needs.cpu_level):
        return OldSystem(f"it needs a {needs.cpu_level} CPU, and this one is {level}")
    return None


def _devices(needs: Needs, host: HostFacts) -> Misfit | None:
    if needs.hardware == "cpu":
        return None
    if needs.hardware not in HARDWARE:
        return NoDevice(f"this kernelyard cannot detect {needs.hardware} hardware; upgrade it")
    devices = host.devices(needs.hardware)
    if not devices.found:
        return NoDevice(devices.description)
    if misfit := _code(needs, devices):
        return misfit
    if needs.cuda and devices.cuda and devices.cuda < needs.cuda:
        lack = f"it needs a driver for CUDA {needs.cuda}"
        return OldDriver(f"{lack}, and this host has {devices.description}; upgrade it")
    missing = host.missing_software(needs)
    return NoDevice(missing) if missing else None


def _code(needs: Needs, devices: Devices) -> Misfit | None:
    from .devices import family, serves

    served = [name for name, arch in devices.found.items() if serves(needs.devices, arch)]
    # HIP loads a library's code onto every GPU that it sees, and fails if one has none.
    may_pick = needs.hardware == "ascend" or (needs.picks_devices and needs.hardware != "hip")
    if not needs.devices or len(served) == len(devices.found) or (served and may_pick):
        return None
    code = ", ".join(dict.fromkeys(map(family, needs.devices)))
    if needs.hardware == "ascend":
        code = f"Ascend {code}"
    reason = f"it has code for {code}, and this host has {devices.description}"
    if served and devices.selector:
        reason += f". To use it, {devices.selector.format(','.join(served))}"
    return NoDevice(reason)


def _torch(needs: Needs, host: HostFacts) -> Misfit | None:
    """Each minor release has its own C++ ABI."""
    if not needs.torch or (torch := host.torch()) is None:
        return None
    is_same_cuda = needs.cuda is None or torch.cuda in (None, needs.cuda)
    if needs.oldest_torch == needs.torch:
        is_suitable = f"{torch.version}.".startswith(f"{needs.torch}.")
    else:
        is_suitable = _numbers(torch.version) >= _numbers(needs.torch.rstrip("+"))
    if is_same_cuda and is_suitable:
        return None
    return WrongTorch(f"it needs {needs.torch_title}, and this environment has {torch}")


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".") if part.isdigit()]
