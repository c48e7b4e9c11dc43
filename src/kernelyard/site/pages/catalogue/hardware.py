"""The page's list of hardware, and which target serves each entry, as the runtime judges that."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kernelyard.runtime.cards import CARDS
from kernelyard.runtime.cuda import FIRST_DRIVERS
from kernelyard.runtime.devices import serves

# Best first, as a front ranks them.
KINDS = {
    "cuda": "NVIDIA GPU",
    "hip": "AMD GPU",
    "ascend": "Ascend NPU",
    "metal": "Apple GPU",
    "vulkan": "Any Vulkan GPU",
    "cpu": "CPU",
}


@dataclass(frozen=True)
class HardwareOption:
    key: str
    label: str
    group: str
    kind: str
    architecture: str | None = None


def rank(kind: str) -> int:
    return list(KINDS).index(kind) if kind in KINDS else 0


def choices(targets: Sequence[tuple[str, list[str]]]) -> list[HardwareOption]:
    """For a library's targets, each a kind and its device code. Cards that none serves are listed
    too, so that their owners are told so."""
    kinds = dict.fromkeys(kind for kind, _ in targets)
    plain = [
        HardwareOption(k, KINDS.get(k, k), "", k)
        for k in sorted(kinds, key=rank)[::-1]
        if k not in CARDS
    ]
    with_vulkan = ("cuda", "hip") if "vulkan" in kinds else ()
    cards = [each for kind in CARDS if kind in (*kinds, *with_vulkan) for each in _cards(kind)]
    for kind, code in targets:
        if kind in CARDS and not any(c.kind == kind and is_served(c, kind, code) for c in cards):
            name = code[0] if code else kind
            cards.append(HardwareOption(name, name, KINDS[kind], kind, name))
    return plain + cards


def _cards(kind: str) -> Iterator[HardwareOption]:
    named = ((name, arch) for arch, names in CARDS[kind].items() for name in names)
    # By name, with numbers in their order, since that is what a reader looks for.
    for name, arch in sorted(named, key=lambda e: re.sub(r"\d+", lambda n: n[0].zfill(5), e[0])):
        yield HardwareOption(
            name.lower().replace(" ", "-"), f"{name} ({arch})", KINDS[kind], kind, arch
        )


def is_served(choice: HardwareOption, kind: str, code: list[str]) -> bool:
    if kind == choice.kind:
        return not (choice.architecture and code) or serves(code, choice.architecture or "")
    # AMD's data-centre GPUs have no Vulkan driver.
    has_vulkan = choice.kind in ("cuda", "hip") and not choice.key.startswith("mi")
    return kind == "cpu" or (kind == "vulkan" and has_vulkan)


def cards_of(kind: str, code: list[str]) -> list[str]:
    table = CARDS.get(kind, {})
    return [name for arch, names in table.items() if serves(code, arch) for name in names]


def first_driver(cuda: str) -> int | None:
    """The oldest NVIDIA driver that supports a CUDA."""
    major = int(cuda.partition(".")[0])
    return next((driver for driver, own in FIRST_DRIVERS.items() if own == major), None)
