"""Reading a published site: its wheels through the simple API, and its conda packages."""

import asyncio
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from packaging.metadata import parse_email
from packaging.requirements import Requirement

from kernelyard.errors import InputError, KernelyardError
from kernelyard.fetch import index
from kernelyard.fetch.clients import conda_client
from kernelyard.fetch.download import NETWORK_REMEDY, download, read_if_there
from kernelyard.model.artifact import Artifact
from kernelyard.model.manifest import Manifest
from kernelyard.model.names import OURS
from kernelyard.plumbing import files
from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.secrets import redact

if TYPE_CHECKING:
    from rattler import RepoDataRecord
    from unearth import Link

REPUBLISH = "Check --index. If it is right, the site is damaged: tell whoever publishes it."


@dataclass(frozen=True)
class IndexFile:
    filename: str
    version: str
    url: str
    sha256: str
    metadata_sha256: str | None = None
    """The digest of a wheel's METADATA, where the index serves that on its own."""

    def save(self, cache: Cache, folder: Path) -> Path:
        files.copy(_fetch(cache, self.url, self.sha256), folder / self.filename)
        return folder / self.filename

    def manifest(self, cache: Cache, site: "Site") -> Manifest | None:
        """From beside the file, or else from the file."""
        if found := site.manifest(self.sha256):
            return found
        with cache.scratch("package") as folder:
            return Artifact(self.save(cache, folder)).manifest

    def requires(self, cache: Cache) -> list[Requirement]:
        """A wheel's dependencies."""
        try:
            fields, _ = parse_email(self._metadata(cache))
            return list(map(Requirement, fields.get("requires_dist", [])))
        except (InputError, ValueError) as error:
            raise KernelyardError(f"{self.filename} is not a sound wheel", REPUBLISH) from error

    def _metadata(self, cache: Cache) -> bytes:
        if self.metadata_sha256:
            return _fetch(cache, f"{self.url}.metadata", self.metadata_sha256).read_bytes()
        with cache.scratch("wheel") as folder:
            return Artifact(self.save(cache, folder)).member(r"[^/]+\.dist-info/METADATA") or b""


def _fetch(cache: Cache, url: str, sha256: str) -> Path:
    try:
        return download(cache, sha256, lambda: url)
    except KernelyardError as error:
        raise KernelyardError(error.cause, REPUBLISH) from error


@dataclass(frozen=True)
class Site:
    url: str
    """The site, its `simple/` or its `conda/`; or any other index or channel."""

    def __str__(self) -> str:
        return redact(self.url)

    def candidates(self, folder: str) -> list[str]:
        given = self.url.removesuffix("index.html").rstrip("/")
        root = re.sub(r"/(simple|conda)$", "", given)
        return [f"{root}/{folder}", *([given] if given == root else [])]

    @property
    def root(self) -> str:
        return self.candidates("simple")[0].removesuffix("/simple")

    def manifest(self, sha256: str) -> Manifest | None:
        """That of a file, where a site serves it apart from the file. Other indexes do not."""
        try:
            evidence = json.loads(read_if_there(f"{self.root}/evidence/{sha256}.json") or b"")
            return Manifest.model_validate(evidence["manifest"], extra="ignore")
        except (ValueError, LookupError, TypeError):
            return None

    def conda_name(self, project: str) -> str:
        """A recipe may give a project's conda package another name than its wheel."""
        with suppress(ValueError, LookupError, TypeError, AttributeError, StopIteration):
            record = json.loads(read_if_there(f"{self.root}/catalogue.json") or b"")
            return str(next(reversed(record["libraries"][project]["targets"].values()))["conda"])
        return project

    def wheels(self, project: str) -> list[IndexFile]:
        """The project's wheels for every platform, newest first, but for those that are yanked."""
        for url in self.candidates("simple"):
            found = [each for each in index.matches(project, [f"{url}/"]) if each.link.is_wheel]
            if found:
                return [self._wheel(each.link, each.version or "") for each in found]
        return []

    def has_project(self, name: str) -> bool:
        """Whether it has wheels of that name with local versions, yanked or not."""
        listings = (
            index.matches(name, [f"{url}/"], yanked=True) for url in self.candidates("simple")
        )
        return any("+" in (each.version or "") for found in listings for each in found)

    def index_of(self, project: str) -> str:
        """The simple API that has it."""
        return next(url for url in self.candidates("simple") if index.matches(project, [f"{url}/"]))

    def _wheel(self, link: "Link", version: str) -> IndexFile:
        sha256 = index.listed_sha256(link)
        own = link.dist_info_metadata
        beside = own.get("sha256") if isinstance(own, dict) else None
        return self.published(link.filename, version, link.url_without_fragment, sha256, beside)

    def published(
        self, filename: str, version: str, url: str, sha256: str, metadata_sha256: str | None = None
    ) -> IndexFile:
        digests = [sha256, *filter(None, [metadata_sha256])]
        if "/" in filename or not all(re.fullmatch(r"[0-9a-f]{64}", each) for each in digests):
            raise KernelyardError(
                f"{self} gives no sha256 for {filename}",
                "Use an index that gives digests, as `kernelyard publish` writes.",
            )
        # The login in the site's URL serves its files too, and no other host's.
        site, file = urlsplit(self.url), urlsplit(url)
        if (file.scheme, file.netloc) == (site.scheme, site.netloc.rpartition("@")[2]):
            url = file._replace(netloc=site.netloc).geturl()
        return IndexFile(filename, version, url, sha256, metadata_sha256)

    def conda_packages(
        self, cache: Cache, subdir: str, project: str
    ) -> tuple[str, list["RepoDataRecord"]]:
        """The channel's URL, and our packages and the project's for this subdir, newest first."""
        import rattler
        from rattler.exceptions import GatewayError

        async def read(url: str) -> list["RepoDataRecord"]:
            gateway = rattler.Gateway(cache_dir=cache.folder("repodata"), client=conda_client())
            subdirs = [rattler.Subdir(subdir), rattler.Subdir("noarch")]
            names = [each.normalized for each in await gateway.names([url], subdirs)]
            ours = [name for name in names if name.startswith(OURS) or name == project]
            found = await gateway.query([url], subdirs, ours, recursive=False)
            return [record for records in found for record in records]

        problems = []
        for url in self.candidates("conda"):
            try:
                records = asyncio.run(read(url))
            except GatewayError as error:
                problems.append(str(error).partition("\n")[0])
            else:
                return url, sorted(records, key=lambda r: (r.version, r.build_number), reverse=True)
        raise InputError(
            redact(f"there is no conda channel at {self}: {problems[0]}"),
            f"Check --index, or install the wheels with --installer pip. {NETWORK_REMEDY}",
        )
