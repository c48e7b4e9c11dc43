"""Reading what a package index has, without ever taking a failure for "nothing"."""

import json
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import httpx2
from unearth import Link
from unearth.collector import IndexPage, parse_html_page, parse_json_response

from kernelyard.errors import InputError, KernelyardError
from kernelyard.fetch.clients import http_client
from kernelyard.fetch.download import PAUSES
from kernelyard.fetch.index import is_cut_short, listed_sha256
from kernelyard.model.formats import identity
from kernelyard.plumbing import files
from kernelyard.plumbing.secrets import redact
from kernelyard.publish.published import PublishedFile

AGAIN = "Run the same command again once the index is back; it uploads only what is missing."
LOGIN = "Set TWINE_USERNAME and TWINE_PASSWORD to a login that may upload these projects."
# The JSON form is the only one that says when a file was uploaded.
_ACCEPT = {"Accept": "application/vnd.pypi.simple.v1+json, text/html;q=0.5"}
_OPEN_FOR = timedelta(days=14)
"""How long PyPI takes more files for a release."""


@dataclass(frozen=True)
class Listing:
    upload_url: str
    login: tuple[str, str] | None
    scratch: Path

    @property
    def is_warehouse(self) -> bool:
        """Whether it is PyPI or its like, which list their files on another host."""
        return self.upload_url.rstrip("/").endswith("/legacy")

    def find_root(self) -> str:
        base = self.upload_url.rstrip("/")
        if self.is_warehouse:
            return base.replace("://upload.", "://", 1).removesuffix("legacy") + "simple/"
        for root in (f"{base}/simple/", f"{base}/+simple/"):
            if self._get(root, "HEAD").is_success:
                return root
        raise InputError(
            f"cannot find the simple API of {base}, to see what it holds",
            "Give its address, as you would to pip, with --index-url.",
        )

    def files(self, root: str, project: str) -> Iterator[PublishedFile]:
        url = f"{root}{project}/"
        response = self._get(url)
        for _ in range(5):
            if not response.is_redirect:
                break
            moved = urljoin(url, response.headers.get("Location", ""))
            if not urlsplit(moved).path.rstrip("/").endswith(f"/{project}"):
                raise _not_a_listing(url, f"a redirect to {moved.partition('?')[0]}")
            if urlsplit(moved).netloc != urlsplit(url).netloc:
                return  # Some servers send to a public index for a project that they lack.
            url, response = moved, self._get(moved)
        if response.status_code == 404:
            return
        links, times = _parse(url, project, response)
        for link in links:
            try:
                identity(link.filename)
            except InputError:
                continue
            obtain = partial(self._download, link)
            sha256 = listed_sha256(link) or files.sha256_file(obtain())
            uploaded = times.get(link.filename) if self.is_warehouse else None
            closes = uploaded + _OPEN_FOR if uploaded else None
            is_yanked = link.yank_reason is not None
            yield PublishedFile(link.filename, sha256, obtain, is_yanked, closes=closes)

    def _download(self, link: Link) -> Path:
        path = self.scratch / "downloads" / files.digest(link.url)
        response = self._get(link.url_without_fragment, follow=True)
        if not response.is_success:
            raise KernelyardError(f"the index lists {link.filename}, but lacks it", AGAIN)
        files.write(path, response.content)
        return path

    def _get(self, url: str, method: str = "GET", *, follow: bool = False) -> httpx2.Response:
        auth = self.login if urlsplit(url)[:2] == urlsplit(self.upload_url)[:2] else None
        for pause in (*PAUSES, 0):
            try:
                with http_client([url]) as client:
                    client.auth = (
                        auth or httpx2.Auth()
                    )  # This index's login is the uploader's, and never pip's.
                    response = client.request(method, url, headers=_ACCEPT, follow_redirects=follow)
            except httpx2.HTTPError as error:
                raise KernelyardError(redact(f"cannot read {url}: {error}"), AGAIN) from None
            if response.status_code != 429 and not response.is_server_error:
                break
            time.sleep(pause)
        if response.is_error and response.status_code not in (404, 405):
            remedy = LOGIN if response.status_code in (401, 403) else AGAIN
            raise KernelyardError(redact(f"{url} answered HTTP {response.status_code}"), remedy)
        return response


def _parse(
    url: str, project: str, response: httpx2.Response
) -> tuple[list[Link], dict[str, datetime]]:
    kind = response.headers.get("Content-Type", "").partition(";")[0]
    page = IndexPage(Link(url), response.content, None, kind)
    if not response.is_success:
        raise _not_a_listing(url, f"HTTP {response.status_code}")
    if kind.endswith("json"):
        try:
            listed = json.loads(response.content)["files"]
            dated = [each for each in listed if each.get("upload-time")]
            times = {e["filename"]: datetime.fromisoformat(e["upload-time"]) for e in dated}
            return list(parse_json_response(page)), times
        except (ValueError, LookupError, TypeError, AttributeError):
            raise _not_a_listing(url, "JSON that is cut short, or is no listing") from None
    if is_cut_short(response.content):
        raise KernelyardError(redact(f"the listing at {url} is cut short"), AGAIN)
    links = list(parse_html_page(page))
    has_files = any(
        link.filename.lower().replace("_", "-").startswith(f"{project}-") for link in links
    )
    # A project with no files has a page with no links, no form, and no words but its heading.
    words = re.sub(r"(?is)<(head|h1|title)\b.*?</\1>|<[^>]*>", "", response.text).strip()
    is_empty = not (links or words or re.search(r"(?i)<(form|input|script)", response.text))
    if not (has_files or (is_empty and project in response.text.lower())):
        raise _not_a_listing(url, "a page that lists no file of it, such as a sign-in page")
    return links, {}


def _not_a_listing(url: str, answer: str) -> KernelyardError:
    return KernelyardError(
        redact(f"cannot tell what the index has: {url} answered with {answer}"),
        f"Check --index-url, and any proxy in front of the index. {LOGIN}",
    )
