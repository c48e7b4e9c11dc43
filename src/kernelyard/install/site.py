"""Reading a published site: its wheels through the simple API, and its conda packages."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.version import Version

from kernelyard.errors import InputError, KernelyardError
from kernelyard.fetch import index
from kernelyard.fetch.clients import conda_client
from kernelyard.fetch.download import NETWORK_REMEDY, HttpError, download, read, read_if_there
from kernelyard.model.artifact import Artifact
from kernelyard.model.formats import format_of, identity
from kernelyard.model.manifest import Manifest
from kernelyard.model.names import OURS
from kernelyard.model.versions import described, family
from kernelyard.plumbing import files
from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.secrets import redact
from kernelyard.site.ledger import NAME, Ledger, SiteFile
from kernelyard.site.reader import parsed_ledger
from kernelyard.site.record import FileEvidence

if TYPE_CHECKING:
    from rattler import RepoDataRecord
    from unearth import Link, Package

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
    relay_of: str | None = None
    """The private bucket for which `url` is only a relay, while this command runs."""

    def __str__(self) -> str:
        return self.relay_of or redact(self.url)

    def require_lasting(self, what: str) -> None:
        """For a command that is kept, or that a project's files will repeat."""
        if self.relay_of:
            raise InputError(
                f"{what} needs an address that installers can read, and {self} is private",
                "Give --index the address of the proxy in front of it.",
            )

    def serves_folder(self, url: str) -> bool:
        """Whether a folder of a site gives its page. A bucket's does not."""
        is_static = url.startswith("http") and self.ledger is not None
        return not is_static or bool(read_if_there(f"{url}/"))

    @cached_property
    def ledger(self) -> Ledger | None:
        """None for an index that is no site of ours, and that may refuse such an address."""
        try:
            return parsed_ledger(read(f"{self.root}/{NAME}"))
        except HttpError as error:
            if error.status >= 500:
                raise
            return None

    @cached_property
    def _entries(self) -> dict[str, SiteFile]:
        return {entry.sha256: entry for entry in (self.ledger.entries if self.ledger else ())}

    def release(self, file: IndexFile) -> Version:
        """Upstream's version. Where there is no record of it, a `.postN` is taken to be ours."""
        entry = self._entries.get(file.sha256)
        return entry.release if entry else family(Version(file.version))

    def of_version(self, wanted: Version, offered: Sequence[IndexFile]) -> list[IndexFile]:
        """Those of upstream's version or, if there are none, those whose names spell it."""
        return [file for file in offered if self.release(file) == wanted] or [
            file
            for file in offered
            if wanted in (Version(file.version), Version(Version(file.version).public))
        ]

    def title(self, file: IndexFile) -> str:
        """A binary package's version and build, as people know them."""
        build = identity(format_of(file.filename).location(PurePath(file.filename))).build
        return described(self.release(file), build)

    def debug_archive(self, cache: Cache, file: IndexFile) -> Path | None:
        entry = self._entries.get(file.sha256)
        if not (self.ledger and entry and entry.debug_sha256):
            return None
        url = self.ledger.url(self.ledger.debug_place(entry))
        return _fetch(cache, url if "://" in url else f"{self.root}/{url}", entry.debug_sha256)

    def listed(self, project: str, url: str, *, yanked: bool = False) -> list["Package"]:
        return index.matches(project, [f"{url}/"], yanked=yanked, may_be_static=True)

    def candidates(self, folder: str) -> list[str]:
        given = self.url.removesuffix("index.html").rstrip("/")
        root = re.sub(r"/(simple|conda)$", "", given)
        return [f"{root}/{folder}", *([given] if given == root else [])]

    @property
    def root(self) -> str:
        return self.candidates("simple")[0].removesuffix("/simple")

    def manifest(self, sha256: str) -> Manifest | None:
        """That of a file, where a site serves it apart from the file. Other indexes do not."""
        content = read_if_there(f"{self.root}/evidence/{sha256}.json") or b""
        try:
            return FileEvidence.model_validate_json(content, extra="ignore").manifest
        except ValueError:
            return None

    def conda_name(self, project: str) -> str:
        """A recipe may give a project's conda package another name than its wheel."""
        about = self.ledger.libraries.get(project) if self.ledger else None
        return [*about.targets.values()][-1].conda if about and about.targets else project

    def wheels(self, project: str) -> list[IndexFile]:
        """The project's wheels for every platform, newest first, but for those that are yanked."""
        for url in self.candidates("simple"):
            listed = self.listed(project, url, yanked=True)
            found = [each for each in listed if each.link.is_wheel and self._is_live(each.link)]
            if found:
                return [self._wheel(each.link, each.version or "") for each in found]
        return []

    def _is_live(self, link: "Link") -> bool:
        """`simple/` marks a project's wheels for particular hardware as yanked, to hide them."""
        if not link.is_yanked:
            return True
        entry = self._entries.get(index.listed_sha256(link))
        return entry is not None and not entry.yanked

    def has_project(self, name: str) -> bool:
        """Whether it has files of that name, yanked or not."""
        return any(self.listed(name, url, yanked=True) for url in self.candidates("simple"))

    def index_of(self, project: str) -> str:
        """The simple API that has it."""
        return next(url for url in self.candidates("simple") if self.listed(project, url))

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
        # The channel's reader does not say that it was refused a login, and this does.
        self.listed(project, self.candidates("simple")[0])
        raise InputError(
            redact(f"there is no conda channel at {self}: {problems[0]}"),
            f"Check --index, or install the wheels with --installer pip. {NETWORK_REMEDY}",
        )
