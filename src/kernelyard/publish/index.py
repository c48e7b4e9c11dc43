"""Any package index, through twine."""

import base64
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

import httpx2
from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename
from unearth import Link
from unearth.collector import IndexPage, parse_html_page

from kernelyard.errors import InputError, KernelyardError
from kernelyard.fetch.index import listed_sha256
from kernelyard.model.artifact import Artifact
from kernelyard.model.formats import identity
from kernelyard.model.names import OURS
from kernelyard.model.receipt import Receipt
from kernelyard.plumbing import files
from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.sizes import PYPI_LIMIT
from kernelyard.plumbing.steps import Step, redact, step
from kernelyard.publish import contents, login
from kernelyard.publish.gate import Gate, Outcome
from kernelyard.publish.published import PublishedFile
from kernelyard.recipe import Repository

_TWINE = (sys.executable, "-m", "twine", "--no-color")
_AGAIN = "Run the same command again once the index is back; it uploads only what is missing."
_LOGIN = "Set TWINE_USERNAME and TWINE_PASSWORD to a login that may upload these projects."


@dataclass(frozen=True)
class Index:
    url: str
    """Where to upload, without a login."""
    username: str = field(repr=False)
    password: str = field(repr=False)

    @classmethod
    def at(cls, url: str) -> "Index":
        """The login comes from the URL, or else from twine's own variables."""
        parts = urlsplit(url)
        return cls(
            parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(),
            unquote(parts.username or "") or os.environ.get("TWINE_USERNAME", ""),
            unquote(parts.password or "") or os.environ.get("TWINE_PASSWORD", ""),
        )

    @property
    def is_warehouse(self) -> bool:
        """Whether it is PyPI or its like, which list their files on another host."""
        return self.url.rstrip("/").endswith("/legacy")

    @property
    def secrets(self) -> list[str]:
        basic = base64.b64encode(f"{self.username}:{self.password}".encode()).decode()
        return [basic, self.password] if self.password else []


def publish_index(
    cache: Cache,
    repository: Repository,
    wheels: Sequence[Artifact],
    receipts: list[Receipt],
    index: Index,
    *,
    index_url: str | None = None,
    size_limit: int | None = None,
) -> Outcome:
    """Upload the wheels that the index lacks, each after those that it needs."""
    with (
        step(cache, f"Publish to {index.url}") as current,
        cache.scratch("publish") as scratch,
        httpx2.Client(timeout=120, headers={"Accept": "text/html"}) as client,
    ):
        listing = _Listing(client, index, scratch)
        root = index_url.rstrip("/") + "/" if index_url else listing.find_root()
        present = [each for name in _projects(wheels) for each in listing.present(f"{root}{name}/")]
        limit = size_limit or (PYPI_LIMIT if index.is_warehouse else None)
        outcome = Gate(repository, receipts, scratch, limit).admit(wheels, present)
        if paths := [str(each.artifact.path) for each in outcome.added]:
            check = [*_TWINE, "check", "--strict", *paths]
            current.run(check, remedy="Correct the package's metadata, and build it again.")
            _upload(current, index, paths)
    return outcome


def _projects(wheels: Sequence[Artifact]) -> list[str]:
    """The wheels' own projects, and those of ours that they point at."""
    lines = (
        line for each in wheels for line in contents.headers(each).get_all("Requires-Dist", [])
    )
    required = {Requirement(line).name for line in lines if line.startswith(OURS)}
    return sorted(required | {wheel.name for wheel in wheels})


@dataclass(frozen=True)
class _Listing:
    """Reads the simple API. unearth's own reader takes a server's error for an empty project."""

    client: httpx2.Client
    index: Index
    scratch: Path

    def find_root(self) -> str:
        base = self.index.url.rstrip("/")
        if self.index.is_warehouse:
            return base.replace("://upload.", "://", 1).removesuffix("legacy") + "simple/"
        for root in (f"{base}/simple/", f"{base}/+simple/"):
            if self._get(root, "HEAD").is_success:
                return root
        raise InputError(
            f"cannot find the simple API of {base}, to see what it holds",
            "Give its address, as you would to pip, with --index-url.",
        )

    def present(self, url: str) -> Iterator[PublishedFile]:
        response = self._get(url)
        # Some servers redirect to a public index for a project that they lack.
        if not response.is_success:
            return
        for link in parse_html_page(IndexPage(Link(url), response.content, None, "text/html")):
            try:
                identity(link.filename)
            except (InvalidWheelFilename, InputError):
                continue
            obtain = partial(self._download, link)
            sha256 = listed_sha256(link) or files.sha256_file(obtain())
            yield PublishedFile(link.filename, sha256, obtain, yanked=link.yank_reason is not None)

    def _download(self, link: Link) -> Path:
        path = self.scratch / "downloads" / files.digest(link.url)
        response = self._get(link.url_without_fragment, follow=True)
        if not response.is_success:
            raise KernelyardError(f"the index lists {link.filename}, but lacks it", _AGAIN)
        files.write(path, response.content)
        return path

    def _get(self, url: str, method: str = "GET", *, follow: bool = False) -> httpx2.Response:
        index = self.index
        is_ours = index.password and urlsplit(url)[:2] == urlsplit(index.url)[:2]
        auth = (index.username, index.password) if is_ours else None
        try:
            response = self.client.request(method, url, auth=auth, follow_redirects=follow)
        except httpx2.HTTPError as error:
            raise KernelyardError(redact(f"cannot read {url}: {error}"), _AGAIN) from None
        if response.is_error and response.status_code not in (404, 405):
            remedy = _LOGIN if response.status_code in (401, 403) else _AGAIN
            raise KernelyardError(redact(f"{url} answered HTTP {response.status_code}"), remedy)
        return response


def _upload(current: Step, index: Index, paths: list[str]) -> None:
    """twine keeps the order of `paths`, and stops at the first that fails."""
    command = [*_TWINE, "upload", "--non-interactive", "--disable-progress-bar"]
    command += [f"--repository-url={index.url}", *paths]
    given = {"TWINE_USERNAME": index.username, "TWINE_PASSWORD": index.password}
    env = {name: value for name, value in given.items() if value}
    code, said = login.run(current, command, secrets=index.secrets, env=env)
    if code:
        first = next((i for i, line in enumerate(said) if line.startswith("ERROR")), -1)
        reason = " ".join(said[first:]).removeprefix("ERROR").strip() or "twine was killed"
        is_login = any(word in reason for word in (": 401", ": 403", "Credential", "Trusted"))
        raise KernelyardError(f"the upload failed: {reason:.400}", _LOGIN if is_login else _AGAIN)
