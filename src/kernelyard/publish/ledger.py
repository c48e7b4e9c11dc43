"""`catalogue.json`: everything that a site has published. Its pages all follow from this file."""

from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

from pydantic import Field

from kernelyard.model.formats import Identity, identity
from kernelyard.model.manifest import BinaryPromise
from kernelyard.model.receipt import Evidence
from kernelyard.plumbing import files, strict
from kernelyard.plumbing.strict import Model
from kernelyard.recipe.values import Sha256, matching

NAME = "catalogue.json"
MAX_BYTES = 256 << 20
ASSETS = "assets"
"""Where big files wait to be uploaded, in a folder for each GitHub release."""

Location = Annotated[
    str, matching(r"\w[\w.+-]*\.whl|conda/[\w-]+/\w[\w.-]*\.conda", "a package's place in dist")
]


class Shown(Evidence):
    """The best that any run showed of one binary."""

    host: str | None


class RunNote(Model):
    """One smoke run, for people. Its receipt is in the file's evidence."""

    date: str
    machine: str
    has_device: bool
    emulator: str | None
    passed: bool
    tests: dict[str, int]
    selected: Evidence | None


class AuditNote(Model):
    rule: str
    severity: str
    message: str


class ManifestSummary(Model):
    library: str
    target: str
    platform: str
    glibc: str | None
    cuda: str | None
    external: list[str]
    host_requires: dict[str, str]
    repackaged: bool
    binaries: list[BinaryPromise]
    torch: str | None = None
    combination: str | None = None
    """A project's local version, which also names its index."""
    network: str | None = None


class SiteFile(Model):
    location: Location
    sha256: Sha256
    size: int
    published: str
    yanked: str | None = None
    requires: list[str]
    requires_python: str | None = None
    metadata_sha256: str | None = None
    record: dict[str, Any] | None = None
    """A conda package's repodata, from conda-index."""
    content: str | None = None
    promise: ManifestSummary | None = None
    """None for a front or the runtime."""
    evidence: list[Shown] = Field(default=[])
    waiver: str | None = None
    abi_break: str | None = None
    findings: list[AuditNote] = Field(default=[])
    sources: list[str] = Field(default=[])
    failures: list[str] = Field(default=[])
    """The machines on which it has failed its tests since it was published."""
    debug_sha256: Sha256 | None = None
    runs: list[RunNote] = Field(default=[])

    @property
    def identity(self) -> Identity:
        return identity(self.location)

    @property
    def file_name(self) -> str:
        return self.location.rpartition("/")[2]

    @property
    def report(self) -> str:
        """Where the site keeps its manifest, receipts and audit report."""
        return f"evidence/{self.sha256}.json"


class VariantFile(Model):
    """A wheel that differs from a published one only in its metadata, so that uv can choose it."""

    file_name: Location
    sha256: Sha256
    size: int
    metadata_sha256: Sha256
    published: str
    copy_of: Location
    """The project's wheel, or the library's front."""
    binary: Location
    """The wheel whose code it holds or requires."""
    index: Annotated[str, matching(r"auto(\.\w+)?", "the name of an index of variants")]
    label: str
    properties: dict[str, dict[str, list[str]]]

    @property
    def name(self) -> str:
        return identity(self.copy_of).name

    @property
    def version(self) -> str:
        return self.file_name.split("-")[1]


class Offer(Model):
    """One target, as its recipe described it at the library's last release."""

    extra: str
    conda: str
    conda_stem: str | None = None
    """The start of its conda builds' strings, which is `extra` where this is not given."""
    hardware: str
    devices: list[str]
    cuda: str | None = None
    torch: str | None = None
    runners: dict[str, str]
    """The kind of machine that tests it, on each of its platforms."""


class About(Model):
    summary: str
    license: str
    homepage: str | None
    targets: dict[str, Offer]


class Ledger(Model):
    format: Literal[1]
    assets_url: str | None = None
    """Where binaries and sources are served from, if not from the site."""
    libraries: dict[str, About] = Field(default={})
    entries: list[SiteFile] = Field(default=[])
    variants: list[VariantFile] = Field(default=[])

    def place(self, entry: SiteFile) -> str:
        """Where the file is put, relative to the site."""
        area, rest = entry.identity.format.site_place(entry.location)
        return f"{ASSETS if self.assets_url and entry.promise else area}/{rest}"

    def variant_place(self, variant: VariantFile) -> str:
        is_asset = self.assets_url and variant.copy_of == variant.binary
        return (
            f"{ASSETS if is_asset else f'whl/{variant.index}'}/{variant.name}/{variant.file_name}"
        )

    def debug_place(self, entry: SiteFile) -> str:
        return f"{ASSETS + '/' if self.assets_url else ''}debug/{entry.sha256}.debug.zip"

    def source_place(self, name: str) -> str:
        return f"{ASSETS}/sources/{name}" if self.assets_url else f"sources/{name}"

    def url(self, place: str) -> str:
        """Absolute for an asset, and otherwise relative to the site."""
        area, _, rest = place.partition("/")
        return f"{self.assets_url}/{quote(rest)}" if area == ASSETS else quote(place)


def read(site: Path) -> Ledger | None:
    path = site / NAME
    if not path.exists():
        return None
    remedy = "Restore it from the site's history: it is the record of what was published."
    return strict.read(Ledger, path, remedy=remedy, max_bytes=MAX_BYTES)


def save(site: Path, ledger: Ledger) -> None:
    files.write(site / NAME, ledger.model_dump_json(indent=1).encode() + b"\n")
