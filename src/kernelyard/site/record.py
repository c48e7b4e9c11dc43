"""A site's record: one immutable entry, in a file of its own, for each thing that was done.

The ledger, the evidence, the locks and the pages all follow from the entries. An entry is never
changed or removed, so an old copy of the site that is laid over it takes nothing away.
"""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from kernelyard.model.manifest import Manifest, released_python
from kernelyard.model.receipt import Receipt
from kernelyard.plumbing.strict import Model
from kernelyard.site.ledger import About, Ledger, Location, SiteFile, VariantFile, Yank

FOLDER = "record"
_NAME = re.compile(r"\d{6,}(-[0-9a-f]+)?\.json")


class FileEvidence(Model):
    """`evidence/SHA256.json`: what a file is, how it was tested, and its audit."""

    format: Literal[1]
    artifact: str
    sha256: str
    tested_sha256: str
    manifest: Manifest | None
    waiver: str | None
    receipts: list[Receipt]
    audit: dict[str, Any]
    entry: SiteFile | None = None
    """The file's row of the ledger, from which `verify --repair` can restore a lost record."""

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, data: Any) -> Any:
        """The first manifests had no `python`, which the file's name gives."""
        if isinstance(data, dict) and isinstance(manifest := data.get("manifest"), dict):
            python = released_python(str(data.get("artifact")))
            return data | {"manifest": {"python": python} | manifest}
        return data


class Publication(Model):
    """New files, or new receipts for files that the site has."""

    kind: Literal["publication"] = "publication"
    evidence: list[FileEvidence]
    """One for each file, with its row of the ledger."""
    variants: list[VariantFile] = Field(default=[])
    libraries: dict[str, About] = Field(default={})
    locks: dict[str, str] = Field(default={})
    """The text of each new lock, by its name."""
    assets_url: str | None = None
    """That of a new site."""


class Restoration(Model):
    kind: Literal["restoration"] = "restoration"
    yank: str
    """The name of the yank that it takes back."""
    locations: list[Location]


class Deletion(Model):
    kind: Literal["deletion"] = "deletion"
    locations: list[Location]


class Move(Model):
    kind: Literal["move"] = "move"
    assets_url: str


class Snapshot(Model):
    """All that the site holds, where earlier entries never existed or have been lost."""

    kind: Literal["snapshot"] = "snapshot"
    ledger: Ledger


Action = Publication | Yank | Restoration | Deletion | Move | Snapshot


class RecordEntry(Model):
    format: Literal[1]
    made: str
    action: Annotated[Action, Field(discriminator="kind")]
    staged: str | None = None
    """The folder in which its files wait until it is recorded."""


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def entry_names(names: Iterable[str]) -> list[str]:
    """Those of a folder's files that are entries, oldest first."""
    return sorted(filter(_NAME.fullmatch, names), key=lambda name: (number_of(name), name))


def number_of(name: str) -> int:
    """Two copies of a site may each make an entry of one number. Their digests tell them apart."""
    return int(re.split(r"\D", name)[0])


def applied(ledger: Ledger, entries: Sequence[tuple[str, RecordEntry]]) -> Ledger:
    """The ledger after these entries, which come with their names. Unchanged rows are the same."""
    state = _State(ledger)
    for name, entry in entries:
        match entry.action:
            case Snapshot(ledger=whole):
                state = _State(whole.model_copy(update={"record": []}))
            case Publication() as publication:
                state.publish(name, publication)
            case Yank() as yank:
                state.yanks[name] = yank
            case Restoration() as restoration:
                state.restore(restoration)
            case Deletion(locations=locations):
                state.delete(set(locations))
            case Move(assets_url=url):
                state.assets_url = url
        state.record.append(name)
    return state.ledger() if entries else ledger


class _State:
    """A ledger while entries are applied to it."""

    def __init__(self, ledger: Ledger) -> None:
        self.files = {file.location: file for file in ledger.entries}
        self.variants = {variant.file_name: variant for variant in ledger.variants}
        self.deleted = {file.location: file for file in ledger.deleted}
        self.deleted_variants = list(ledger.deleted_variants)
        self.libraries, self.yanks = dict(ledger.libraries), dict(ledger.yanks)
        self.assets_url, self.record = ledger.assets_url, list(ledger.record or ())

    def publish(self, name: str, publication: Publication) -> None:
        self.assets_url = self.assets_url or publication.assets_url
        self.libraries |= publication.libraries
        for file in filter(None, (evidence.entry for evidence in publication.evidence)):
            # Of two copies that published other bytes under one name, the first stands.
            earlier = self.files.get(file.location, file)
            if earlier.sha256 == file.sha256 and file.location not in self.deleted:
                self.files[file.location] = file.model_copy(update={"recorded_in": name})
        for variant in publication.variants:
            self.variants.setdefault(variant.file_name, variant)

    def restore(self, restoration: Restoration) -> None:
        if yank := self.yanks.get(restoration.yank):
            left = sorted(set(yank.locations) - set(restoration.locations))
            self.yanks[restoration.yank] = yank.model_copy(update={"locations": left})
            if not left:
                del self.yanks[restoration.yank]

    def delete(self, locations: set[str]) -> None:
        reasons = self._reasons()
        for location in sorted(locations & self.files.keys()):
            self.deleted[location] = self._with_yank(self.files.pop(location), reasons)
        for name, variant in list(self.variants.items()):
            if not locations.isdisjoint([variant.copy_of, variant.binary]):
                self.deleted_variants.append(self.variants.pop(name))

    def ledger(self) -> Ledger:
        reasons = self._reasons()
        return Ledger.model_construct(
            format=1,
            assets_url=self.assets_url,
            libraries=self.libraries,
            entries=[self._with_yank(file, reasons) for file in self.files.values()],
            variants=list(self.variants.values()),
            deleted=list(self.deleted.values()),
            deleted_variants=self.deleted_variants,
            yanks=self.yanks,
            record=self.record,
        )

    def _reasons(self) -> dict[str, str]:
        """By location, the reason of the latest yank that has not been taken back."""
        return {each: yank.reason for yank in self.yanks.values() for each in yank.locations}

    @staticmethod
    def _with_yank(file: SiteFile, reasons: dict[str, str]) -> SiteFile:
        reason = reasons.get(file.location)
        return file if file.yanked == reason else file.model_copy(update={"yanked": reason})
