"""The simple repository API, in HTML and JSON."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from html import escape
from typing import Any

from kernelyard.model.formats import WHEEL
from kernelyard.model.names import RUNTIME
from kernelyard.publish.ledger import Ledger, SiteFile

_VERSION = "1.1"


def pages(ledger: Ledger) -> Iterator[tuple[str, bytes]]:
    """Each page by its place in the site, after the pages that it leads an installer to."""
    projects: dict[str, list[SiteFile]] = defaultdict(list)
    for entry in ledger.entries:
        if entry.identity.format is WHEEL:
            projects[entry.identity.name].append(entry)
    for name in sorted(projects, key=lambda n: n != RUNTIME and not projects[n][0].promise):
        entries = sorted(projects[name], key=lambda each: each.identity.order)
        listed = [_file(ledger, entry) for entry in entries]
        versions = list(dict.fromkeys(str(entry.identity.version) for entry in entries))
        yield f"simple/{name}/index.json", _json(name=name, versions=versions, files=listed)
        yield f"simple/{name}/index.html", _html(name, map(_anchor, listed))
    names = sorted(projects)
    yield "simple/index.json", _json(projects=[{"name": name} for name in names])
    yield "simple/index.html", _html("Simple index", (f'<a href="{n}/">{n}</a>' for n in names))


def _file(ledger: Ledger, entry: SiteFile) -> dict[str, Any]:
    described = {
        "filename": entry.file_name,
        "url": ledger.url(ledger.place(entry)).removeprefix(f"simple/{entry.identity.name}/"),
        "hashes": {"sha256": entry.sha256},
        "core-metadata": {"sha256": entry.metadata_sha256},
        "size": entry.size,
        "upload-time": entry.published,
        "yanked": entry.yanked or False,
    }
    return described | ({"requires-python": entry.requires_python} if entry.requires_python else {})


def _anchor(file: dict[str, Any]) -> str:
    metadata = f"sha256={file['core-metadata']['sha256']}"
    attributes = {
        "href": f"{file['url']}#sha256={file['hashes']['sha256']}",
        "data-requires-python": file.get("requires-python"),
        "data-core-metadata": metadata,
        "data-dist-info-metadata": metadata,
        "data-yanked": file["yanked"],
    }
    written = " ".join(f'{name}="{escape(value)}"' for name, value in attributes.items() if value)
    return f"<a {written}>{escape(file['filename'])}</a>"


def _json(**content: object) -> bytes:
    return json.dumps({"meta": {"api-version": _VERSION}, **content}).encode() + b"\n"


def _html(title: str, anchors: Iterable[str]) -> bytes:
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta name="pypi:repository-version" content="{_VERSION}">\n'
        f"<title>{title}</title>\n</head>\n<body>\n"
        + "".join(f"{anchor}<br>\n" for anchor in anchors)
        + "</body>\n</html>\n"
    ).encode()
