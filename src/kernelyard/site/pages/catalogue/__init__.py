"""The catalogue: static pages for people. Their script only chooses what to show."""

import base64
import hashlib
import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from string import Template

from kernelyard.model.names import OURS, RUNTIME
from kernelyard.model.versions import described
from kernelyard.site.ledger import About, Ledger, SiteFile
from kernelyard.site.pages.catalogue import form, hardware, words
from kernelyard.site.pages.catalogue.answers import Shelf
from kernelyard.site.pages.catalogue.cards import badge, card
from kernelyard.site.pages.catalogue.commands import INSTALLERS, SITE
from kernelyard.site.pages.catalogue.hardware import platform_label
from kernelyard.site.pages.catalogue.markup import Html, tag, with_code
from kernelyard.site.pages.catalogue.rows import Row, rows_of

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
    # A row takes five kilobytes or more, so too many are not worth trying.
    fits = len(rows) * 5000 < _FRONT_PAGE_BYTES
    whole = _page(ledger, rows, pure, _RECENT) if fits else None
    yield "index.html", whole if whole and len(whole) < _FRONT_PAGE_BYTES else _directory(ledger)


def _page_of(library: str) -> str:
    return f"{library}.catalogue.html"


def _page(
    ledger: Ledger, rows: Sequence[Row], pure: Mapping[str, list[SiteFile]], most: int | None
) -> bytes:
    """With at `most` so many of each row's earlier files, or all of them."""
    by_library = groupby(rows, lambda row: row.library)
    shelves = {name: Shelf(name, list(own)) for name, own in by_library}
    folded = [_folded(ledger, OURS + name, pure[OURS + name], most) for name in shelves]
    folded.append(_folded(ledger, RUNTIME, pure[RUNTIME], None))
    fronts = list(filter(None, folded))
    script = _resource("page.js")
    body = Template(_resource("choices.html")).substitute(
        script=script,
        **form.parts(shelves),
        sections="\n".join(_section(ledger, row, most) for row in rows),
        unpublished="\n".join(_unpublished(ledger, name, rows) for name in shelves),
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


def _section(ledger: Ledger, row: Row, most: int | None) -> Html:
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
        *(tag("div", _command(row, name), data_installers=name) for name in INSTALLERS),
        *(
            tag("div", *_files(ledger, row, names[0], most), data_installers=" ".join(names))
            for names in (("pip", "uv"), ("conda",))
        ),
        id=row.id,
        data_library=row.library,
    )


def _command(row: Row, installer: str) -> Html:
    if command := row.commands.get(installer):
        button = tag("button", "Copy", type="button", hidden="")
        return tag("div", tag("pre", command, class_="site"), button, class_="command")
    instead = f" Use {' or '.join(row.commands)} instead." if row.commands else None
    return tag("p", _why_not(row, installer), instead, class_="absent")


def _files(ledger: Ledger, row: Row, installer: str, most: int | None) -> Iterator[Html | None]:
    (newest, older), kind = row.files(installer), row.offer.hardware
    if installer in row.commands:
        for tone, _, said in dict.fromkeys(words.verdict(each, kind) for each in newest):
            yield tag("p", said, class_=f"verdict {tone}")
        needs = words.needs(newest, row.fronts_for(installer))
        usage = words.usage(row.library, row.about, has_front=bool(row.fronts))
        yield from (tag("p", *with_code(said)) for said in usage)
        yield tag("h4", "Your machine needs")
        yield tag("ul", *(tag("li", *with_code(each)) for each in needs))
        tool = tag("code", f"kernelyard install {row.library} --index {SITE}", class_="site")
        checks = " checks these and chooses for you. "
        yield tag("p", "With the kernelyard tool, ", tool, checks, *_getting_the_tool(row.about))
    yield from (card(ledger, each, kind) for each in newest)
    yield _folded(ledger, "Earlier and yanked files", older, most, kind)


def _getting_the_tool(about: About) -> list[str]:
    if about.tool is None:
        return ["Whoever publishes this site has it; the command above does not need it."]
    return ["Get it with ", tag("code", f"pip install {shlex.quote(about.tool)}"), "."]


def _unpublished(ledger: Ledger, library: str, rows: Sequence[Row]) -> str:
    """What the recipe has and the site lacks, folded away from what can be installed."""
    about, published = ledger.libraries[library], {row.id for row in rows}
    lacking = [
        tag("li", f"{target} for {platform_label(platform)}")
        for target, offer in about.targets.items()
        for platform in offer.runners
        if f"{target}.{platform}" not in published
    ]
    if not lacking:
        return ""
    recipes = "the recipes, which whoever publishes this site has"
    if (about.recipes or "").startswith("http"):
        recipes = tag("a", "the recipes", href=about.recipes or "")
    build = tag("code", "kernelyard build TARGET")
    how = tag("p", "With ", recipes, ", ", build, " builds one from source.")
    title = tag("summary", f"Builds of {library} that are not published ({len(lacking)})")
    return tag("details", title, how, tag("ul", *lacking))


def _why_not(row: Row, installer: str) -> str:
    newest, older = row.files(installer)
    if newest:
        return "No front is published for this version, so there is no command to install it."
    if older:
        return f"Yanked: {older[0].yanked}"
    return f"Not published for {installer}."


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
        tone, text = "bad", "yanked"
    needs = row.needs()
    named = ", ".join(hardware.cards_of(kind, needs.devices) or needs.devices)
    driver = needs.cuda and hardware.first_driver(needs.cuda)
    cells = (
        tag("a", row.target, href=f"#{row.id}"),
        badge(text, tone),
        platform_label(row.platform),
        described(newest.release, newest.build) if newest else "",
        (named or hardware.KINDS.get(kind, kind))
        + (f"; driver {driver} or later" if driver else ""),
    )
    return tag("tr", *(tag("td", each) for each in cells))
