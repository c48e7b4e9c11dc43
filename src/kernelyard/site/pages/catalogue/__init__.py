"""The catalogue: static pages for people. Their script only chooses what to show."""

import base64
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from string import Template

from packaging.version import Version

from kernelyard.model.names import OURS, RUNTIME
from kernelyard.model.versions import described
from kernelyard.site.ledger import Ledger, SiteFile
from kernelyard.site.pages.catalogue import hardware, words
from kernelyard.site.pages.catalogue.cards import badge, card
from kernelyard.site.pages.catalogue.commands import INSTALLERS, SITE
from kernelyard.site.pages.catalogue.markup import Html, tag, with_code
from kernelyard.site.pages.catalogue.rows import Row, Shelf, platform_label, rows_of, shelves_of

_FRONT_PAGE_BYTES = 480_000
_RECENT = 3
"""How many of a row's earlier files the front page shows. The library's own page has them all."""
_ABOUT_FRONTS = (
    tag("h2", "Python packages"),
    tag(
        "p",
        "Each library has a small Python package, its front, which loads the build that fits the "
        "machine. The fronts share a runtime. The commands above install both.",
        class_="key",
    ),
)


def pages(
    ledger: Ledger, changed: Sequence[SiteFile] | None, *, serves_folders: bool
) -> Iterator[tuple[str, bytes]]:
    """A page for each library with all of its files, and then the front page."""
    rows, pure = rows_of(ledger, serves_folders)
    wanted = {file.library for file in changed or ()}
    for name, own in groupby(rows, lambda row: row.library):
        if changed is None or name in wanted:
            yield _page_of(name), _page(ledger, list(own), pure, most=None)
    # A row takes a kilobyte or more, so too many are not worth trying.
    fits = len(rows) * 1000 < _FRONT_PAGE_BYTES
    whole = _page(ledger, rows, pure, _RECENT) if fits else None
    yield "index.html", whole if whole and len(whole) < _FRONT_PAGE_BYTES else _directory(ledger)


def _page_of(library: str) -> str:
    return f"{library}.catalogue.html"


def _page(
    ledger: Ledger, rows: Sequence[Row], pure: Mapping[str, list[SiteFile]], most: int | None
) -> bytes:
    """With at `most` so many of each row's earlier files, or all of them."""
    shelves = shelves_of(rows)
    folded = [_folded(ledger, OURS + name, pure[OURS + name], most) for name in shelves]
    folded.append(_folded(ledger, RUNTIME, pure[RUNTIME], None))
    fronts = list(filter(None, folded))
    script = _resource("page.js")
    body = Template(_resource("choices.html")).substitute(
        script=script,
        # With no "<" in it, nothing can end the element early.
        model=json.dumps(_model(rows, shelves)).replace("<", "\\u003c"),
        sections="\n".join(_section(ledger, row, shelves[row.library], most) for row in rows),
        rows="\n".join(map(_table_row, rows)),
        pure="\n".join([*_ABOUT_FRONTS, *fronts]) if fronts else "",
    )
    return _framed(body, f"; script-src {_allow(script)}")


def _directory(ledger: Ledger) -> bytes:
    """The front page of a site with too many builds for one page."""
    items = (
        tag("li", tag("a", name, href=_page_of(name)), f": {about.summary}")
        for name, about in sorted(ledger.libraries.items())
    )
    return _framed(tag("h2", "Packages") + tag("ul", *items), "")


def _framed(body: str, allowed: str) -> bytes:
    style = _resource("page.css")
    policy = f"default-src 'none'; img-src data:; style-src {_allow(style)}{allowed}"
    page = Template(_resource("page.html")).substitute(policy=policy, style=style, body=body)
    return page.encode()


def _resource(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _allow(inline: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"


def _model(rows: Sequence[Row], shelves: Mapping[str, Shelf]) -> dict[str, object]:
    """What the script chooses among. Targets come best first."""
    libraries = {}
    for name, shelf in shelves.items():
        targets = [
            {
                "id": row.id,
                "name": row.target,
                "platform": row.platform,
                "kind": row.offer.hardware,
                "serves": shelf.served[row.id],
                "driver": row.cuda and hardware.first_driver(row.cuda),
                "torch": row.offer.torch,
                "installers": list(row.commands),
            }
            for row in shelf.best_first
        ]
        torches = {torch for row in shelf.best_first if (torch := row.offer.torch)}
        libraries[name] = {
            "hardware": [vars(each) for each in shelf.choices],
            "torches": sorted(torches, key=Version, reverse=True),
            "targets": targets,
        }
    return {
        "libraries": libraries,
        "platforms": {r.platform: platform_label(r.platform) for r in rows},
    }


def _section(ledger: Ledger, row: Row, shelf: Shelf, most: int | None) -> Html:
    about = row.about
    home = about.homepage if (about.homepage or "").startswith("http") else None
    return tag(
        "section",
        tag("h3", f"{row.target} for {platform_label(row.platform)}"),
        tag(
            "p",
            f"{about.summary.rstrip('.')}. Licence: {about.license}. ",
            tag("a", "Upstream", href=home) if home else None,
        ),
        *(tag("div", _command(row, name, shelf), data_installers=name) for name in INSTALLERS),
        *(
            tag("div", *_files(ledger, row, names[0], most), data_installers=" ".join(names))
            for names in (("pip", "uv"), ("conda",))
        ),
        id=row.id,
    )


def _command(row: Row, installer: str, shelf: Shelf) -> Html:
    if command := row.commands.get(installer):
        button = tag("button", "Copy", type="button", hidden="")
        return tag("div", tag("pre", command, class_="site"), button, class_="command")
    return tag(
        "p", _why_not(row, installer), " ", *_instead(row, installer, shelf), class_="absent"
    )


def _files(ledger: Ledger, row: Row, installer: str, most: int | None) -> Iterator[Html | None]:
    (newest, older), kind = row.files(installer), row.offer.hardware
    if installer in row.commands:
        for tone, _, said in dict.fromkeys(words.verdict(each, kind) for each in newest):
            yield tag("p", said, class_=f"verdict {tone}")
        needs = words.needs(newest, row.fronts_for(installer))
        yield tag("h4", "Your machine needs")
        yield tag("ul", *(tag("li", *with_code(each)) for each in needs))
        tool = tag("code", f"kernelyard install {row.library} --index {SITE}", class_="site")
        yield tag(
            "p", "If you have the kernelyard tool, ", tool, " checks these and chooses for you."
        )
    yield from (card(ledger, each, kind) for each in newest)
    yield _folded(ledger, "Earlier and yanked files", older, most, kind)


def _why_not(row: Row, installer: str) -> str:
    newest, older = row.files(installer)
    if newest:
        return "No front is published for this version, so there is no command to install it."
    if older:
        return f"Yanked: {older[0].yanked}"
    return f"Not published for {installer}." if row.entries else "Not published."


def _instead(row: Row, installer: str, shelf: Shelf) -> Iterator[str]:
    if row.commands:
        yield f"Use {' or '.join(row.commands)} instead."
        return
    own = {each.key for each in shelf.choices if each.kind == row.offer.hardware}
    own.intersection_update(shelf.served[row.id])
    others = [
        each
        for each in shelf.best_first
        if (each.platform, each.offer.torch) == (row.platform, row.offer.torch)
        and installer in each.commands
        and own.intersection(shelf.served[each.id])
    ]
    if not others:
        yield "Nothing else here serves this hardware on this platform. With the recipes, "
        yield tag("code", f"kernelyard build {row.target}")
        yield " builds it from source."
        return
    yield "Use "
    for number, each in enumerate(others):
        yield Html(" or " * bool(number) + tag("a", each.target, href=f"#{each.id}"))
    yield " instead."


def _folded(
    ledger: Ledger, title: str, entries: Sequence[SiteFile], most: int | None, kind: str = "cpu"
) -> Html | None:
    if not entries:
        return None
    shown = [card(ledger, each, kind) for each in entries[:most]]
    if len(shown) < len(entries):
        shown.append(tag("p", tag("a", "All of them", href=_page_of(entries[0].library))))
    return tag("details", tag("summary", f"{title} ({len(entries)})"), *shown)


def _table_row(row: Row) -> Html:
    kind, newest = row.offer.hardware, next((e for e in row.entries if not e.yanked), None)
    if newest:
        tone, text, _ = words.verdict(newest, kind)
    else:
        tone, text = ("bad", "yanked") if row.entries else ("none", "not published")
    named = ", ".join(hardware.cards_of(kind, row.code) or row.code)
    driver = row.cuda and hardware.first_driver(row.cuda)
    cells = (
        tag("a", row.target, href=f"#{row.id}"),
        badge(text, tone),
        platform_label(row.platform),
        described(newest.release, newest.build) if newest else "",
        (named or hardware.KINDS.get(kind, kind))
        + (f"; driver {driver} or later" if driver else ""),
    )
    return tag("tr", *(tag("td", each) for each in cells))
