"""`index.html`: the whole catalogue in one static page. Its script only filters it."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template

from kernelyard.model.formats import FORMATS, Format
from kernelyard.model.names import OURS, RUNTIME
from kernelyard.publish.catalogue.cards import badge, card, evidence_badge
from kernelyard.publish.catalogue.commands import install_command
from kernelyard.publish.catalogue.markup import Html, tag
from kernelyard.publish.ledger import About, Ledger, Offer, SiteFile

_HARDWARE = {
    "cpu": "CPU",
    "cuda": "NVIDIA GPU",
    "vulkan": "Vulkan GPU",
    "hip": "AMD GPU",
    "metal": "Apple GPU",
    "ascend": "Ascend NPU",
}


@dataclass(frozen=True)
class _Row:
    """One target on one platform, with its files and its library's fronts, newest first."""

    library: str
    about: About
    target: str
    offer: Offer
    platform: str
    entries: list[SiteFile]
    fronts: list[SiteFile]

    @property
    def id(self) -> str:
        return f"{self.target}.{self.platform}"

    @property
    def hardware(self) -> str:
        kind = _HARDWARE.get(self.offer.hardware, self.offer.hardware)
        built = [each.promise.binaries[0].device_code for each in self.entries[:1] if each.promise]
        detail = ", ".join(built[0] if built else self.offer.devices) or self.offer.extra
        return kind if detail == self.offer.hardware else f"{kind}: {detail}"


def page(ledger: Ledger) -> bytes:
    groups: dict[tuple[str, ...], list[SiteFile]] = defaultdict(list)
    for entry in sorted(ledger.entries, key=lambda each: each.identity.order, reverse=True):
        promise = entry.promise
        groups[(promise.target, promise.platform) if promise else (entry.identity.name,)] += [entry]
    cells = [
        _Row(name, about, target, offer, platform, groups[target, platform], groups[OURS + name,])
        for name, about in sorted(ledger.libraries.items())
        for target, offer in about.targets.items()
        for platform in dict.fromkeys([*offer.runners, *(k[1] for k in groups if k[0] == target)])
    ]
    pure = [*(OURS + name for name in sorted(ledger.libraries)), RUNTIME]
    style, script = _resource("page.css"), _resource("page.js")
    filled = Template(_resource("page.html")).substitute(
        policy=f"default-src 'none'; img-src data:; style-src {_allow(style)}; "
        f"script-src {_allow(script)}",
        style=style,
        script=script,
        cells="\n".join(_section(ledger, cell) for cell in cells),
        rows="\n".join(map(_row, cells)),
        pure="\n".join(_folded(ledger, name, groups[name,]) or "" for name in pure),
    )
    return filled.encode()


def _resource(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _allow(inline: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"


def _section(ledger: Ledger, cell: _Row) -> Html:
    about = cell.about
    home = about.homepage if (about.homepage or "").startswith("http") else None
    return tag(
        "section",
        tag("h3", f"{cell.target} for {cell.platform}"),
        tag(
            "p",
            f"{about.summary.rstrip('.')}. Licence: {about.license}. ",
            tag("a", "Upstream", href=home) if home else None,
        ),
        *(
            tag("div", *_installer(ledger, cell, form), data_installer=form.installer)
            for form in FORMATS.values()
        ),
        id=cell.id,
        data_library=cell.library,
        data_hardware=cell.hardware,
        data_platform=cell.platform,
        data_published="yes" if any(not each.yanked for each in cell.entries) else "",
    )


def _installer(ledger: Ledger, cell: _Row, form: Format) -> Iterator[Html | None]:
    entries = [each for each in cell.entries if each.identity.format == form]
    live = [each for each in entries if not each.yanked]
    newest = [each for each in live if each.identity.order == live[0].identity.order]
    fronts = [each for each in cell.fronts if each.identity.format == form]
    if newest and (command := install_command(newest[0], cell.offer, fronts)):
        button = tag("button", "Copy", type="button", hidden="")
        yield tag("div", tag("pre", command), button, class_="command")
    else:
        yield tag("p", _why_not(cell, entries, form), class_="absent")
    yield from (card(ledger, each) for each in newest)
    older = [each for each in entries if not any(each is shown for shown in newest)]
    yield _folded(ledger, "Earlier and yanked files", older)


def _why_not(cell: _Row, entries: Sequence[SiteFile], form: Format) -> str:
    if any(not each.yanked for each in entries):
        return "No front is published for this version, so there is no command to install it."
    if entries:
        return f"Yanked: {entries[0].yanked}"
    if cell.entries:
        return f"Not published for {form.installer}."
    runner = cell.offer.runners[cell.platform]
    return f"Not published: no release has tested it on a machine of its kind ({runner})."


def _folded(ledger: Ledger, title: str, entries: Sequence[SiteFile]) -> Html | None:
    cards = [card(ledger, each) for each in entries]
    return tag("details", tag("summary", f"{title} ({len(cards)})"), *cards) if cards else None


def _row(cell: _Row) -> Html:
    newest = next((each for each in cell.entries if not each.yanked), None)
    if newest is None:
        state = badge("yanked", "bad") if cell.entries else badge("not published", "none")
    elif newest.failures:
        state = badge("failed", "bad")
    elif newest.waiver:
        state = badge("waived", "weak")
    else:
        best = max(newest.evidence, key=lambda each: each.weight)
        state = evidence_badge(best)
    version = str(newest.identity.version) if newest else ""
    link = tag("a", cell.target, href=f"#{cell.id}")
    return tag("tr", *(tag("td", c) for c in (link, cell.hardware, cell.platform, version, state)))
