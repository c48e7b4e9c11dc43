"""The page's questions, and the table in which its script finds the answer to each choice."""

import json
from collections.abc import Iterable, Mapping
from itertools import groupby

from packaging.version import Version

from kernelyard.site.pages.catalogue import hardware
from kernelyard.site.pages.catalogue.answers import OTHER_TORCH, UNANSWERED, Shelf
from kernelyard.site.pages.catalogue.markup import tag


def parts(shelves: Mapping[str, Shelf]) -> dict[str, str]:
    """By their names in `choices.html`."""
    cards = hardware.options(build for shelf in shelves.values() for build in shelf.builds)
    cards.insert(0, hardware.HardwareOption("", "Choose yours", "", UNANSWERED))
    devices = list(dict.fromkeys(card.device for card in cards))
    torches = {torch for shelf in shelves.values() for torch in shelf.torches}
    listed = [(torch, torch) for torch in sorted(torches, key=Version, reverse=True)]
    model = {
        "libraries": {name: shelf.table(devices) for name, shelf in shelves.items()},
        "devices": {card.key: devices.index(card.device) for card in cards},
        "drivers": list(map(str, hardware.DRIVERS)),
        "otherTorch": OTHER_TORCH,
    }
    # The page opens with a library that can be installed.
    names = sorted(shelves, key=lambda name: not shelves[name].builds)
    return {
        "libraries": _options((name, name) for name in names),
        "hardware": _grouped(cards),
        "drivers": _options((str(d), hardware.driver_label(d)) for d in hardware.DRIVERS),
        "torches": _options([("", "None yet"), *listed, (OTHER_TORCH, "Another")]),
        "cpus": _options(hardware.CPUS.items()),
        "platforms": _options(hardware.PLATFORMS.items()),
        # With no "<" in it, nothing can end the element early.
        "model": json.dumps(model, separators=(",", ":")).replace("<", "\\u003c"),
    }


def _options(entries: Iterable[tuple[str, str]]) -> str:
    return "".join(tag("option", label, value=value) for value, label in entries)


def _grouped(cards: Iterable[hardware.HardwareOption]) -> str:
    written: list[str] = []
    for group, own in groupby(cards, lambda card: card.group):
        options = [tag("option", card.label, value=card.key) for card in own]
        written += [tag("optgroup", *options, label=group)] if group else options
    return "".join(written)
