"""Finding a pinned file on the Python index that the user has configured."""

import time
from typing import TYPE_CHECKING, cast

from kernelyard.errors import KernelyardError
from kernelyard.fetch.download import NETWORK_REMEDY, PAUSES
from kernelyard.fetch.pip_settings import index_urls as index_urls
from kernelyard.plumbing.secrets import redact

if TYPE_CHECKING:
    from unearth import Link, Package


def matches(requirement: str, urls: list[str], *, yanked: bool | None = None) -> list["Package"]:
    """The files for any platform that satisfy `requirement`, newest first.

    Pre-releases are among them. By default, so are yanked files if it names one version.
    """
    for pause in (*PAUSES, None):
        found, faults = _ask(requirement, urls, yanked)
        if not faults:
            return found
        if pause is not None:
            time.sleep(pause)
    if found:  # Another of the indexes has it.
        return found
    cause = redact(f"cannot reach the index {urls[0]} for {requirement}: {faults[0]}")
    raise KernelyardError(cause, NETWORK_REMEDY)


def _ask(
    requirement: str, urls: list[str], yanked: bool | None
) -> tuple[list["Package"], list[str]]:
    import httpx2
    from unearth import PackageFinder
    from unearth.fetchers import Fetcher

    from kernelyard.fetch.clients import http_client

    faults: list[str] = []

    def watch(response: httpx2.Response) -> None:
        """unearth takes any page that fails for one that lists nothing."""
        if response.status_code == 429 or response.is_server_error:
            faults.append(f"{response.url} answered HTTP {response.status_code}")
        elif response.is_success and is_cut_short(response.read()):
            faults.append(f"the listing at {response.url} is cut short")

    # Plain HTTP is accepted, since the file is checked against its pin.
    plain = [url for url in urls if url.startswith("http:")]
    client = http_client(urls, 30, plain)  # A refused login is an empty listing.
    finder = PackageFinder(cast(Fetcher, client), index_urls=urls, ignore_compatibility=True)
    client.event_hooks["response"].append(watch)
    try:
        found = finder.find_matches(requirement, allow_prereleases=True, allow_yanked=yanked)
        return list(found), faults
    except httpx2.HTTPError as error:
        return [], [str(error)]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        return [], [f"its listing is cut short or malformed ({error})"]


def is_cut_short(page: bytes) -> bool:
    """Whether an HTML listing stops in the middle. Small servers write no <html> at all."""
    text = page.lower().rstrip()
    return (b"<html" in text and b"</html>" not in text) or text.rfind(b"<") > text.rfind(b">")


def listed_sha256(link: "Link") -> str:
    """The digest that the index gives for the file; empty if it gives none."""
    return (link.hash_option or {}).get("sha256", [""])[0]


def locate(project: str, version: str, sha256: str) -> str:
    """The URL of the file of this release that has this digest."""
    urls = index_urls()
    links = [each.link for each in matches(f"{project}=={version}", urls)]
    if not links:
        raise KernelyardError(
            redact(f"the index {urls[0]} offers no {project} {version}"),
            "Check the name and version in the recipe, and that the index accepts your login.",
        )
    links.sort(key=lambda link: link.is_wheel)
    digests = list(map(listed_sha256, links))
    for wanted in (sha256, ""):
        if wanted in digests:
            return links[digests.index(wanted)].url_without_fragment
    raise KernelyardError(
        f"no file of {project} {version} has the pinned sha256 {sha256}; "
        f"{links[0].filename} has {digests[0]}",
        "If you trust that file, put its digest in the recipe; otherwise check your mirror.",
    )
