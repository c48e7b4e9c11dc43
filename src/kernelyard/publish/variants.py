"""Experimental: variant wheels, among which uv chooses by the driver, the GPU and the CPU.

Each is a published wheel with other metadata: a project's own, or a front that requires one target.
They have a version to themselves, since uv takes a version's dependencies from any one of its
plain wheels. Its local part starts with a number, and so sorts above every plain version.
The format is that of a draft, as uv reads it.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.version import Version

from kernelyard.model.artifact import Artifact
from kernelyard.model.formats import WHEEL
from kernelyard.model.names import revisions_from
from kernelyard.model.platforms import LINUX
from kernelyard.plumbing import files
from kernelyard.publish import contents
from kernelyard.publish.front import leads_to
from kernelyard.publish.ledger import Ledger, ManifestSummary, SiteFile, VariantFile
from kernelyard.publish.reading import SiteReader
from kernelyard.publish.relabel import relabel
from kernelyard.recipe import Cell, LibrarySpec

Properties = dict[str, dict[str, list[str]]]

_SCHEMA = "https://variants-schema.wheelnext.dev/peps/850/v0.2.0.json"
# A GPU counts before the CPU's level.
_PROVIDERS = {
    "nvidia": {
        "requires": ["nvidia-variant-provider"],
        "plugin-api": "nvidia_variant_provider.plugin:NvidiaVariantPlugin",
    },
    "x86_64": {"requires": ["x86-64-variant-provider"]},
}
_UNKNOWN = "0" * 64


def index_for(torch: str | None) -> str:
    """No provider knows which torch is installed, so each has an index."""
    return f"auto.torch{torch.replace('.', '')}" if torch else "auto"


def plain_beside(index: str, wheels: Sequence[SiteFile]) -> list[SiteFile]:
    """All of the libraries', and those of a project that run anywhere: what pip takes there."""

    def belongs(promise: ManifestSummary | None) -> bool:
        if promise is None or promise.combination is None:
            return True
        needs_nothing = not (
            promise.cuda or promise.external or _level(promise) not in (None, "v1")
        )
        return needs_nothing and index_for(promise.torch) == index

    return [each for each in wheels if belongs(each.promise)]


def descriptions(own: Sequence[VariantFile]) -> dict[str, bytes]:
    """For one project on one index, the file that describes each version's variants."""
    by_name: dict[str, dict[str, Properties]] = {}
    for each in own:
        stem = "-".join(each.file_name.split("-")[:2])
        by_name.setdefault(f"{stem}-variants.json", {})[each.label] = each.properties
    return {name: _description(found) for name, found in by_name.items()}


def _description(by_label: dict[str, Properties]) -> bytes:
    return files.json_bytes(
        {
            "$schema": _SCHEMA,
            "default-priorities": {"namespace": list(_PROVIDERS)},
            "providers": _PROVIDERS,
            "variants": by_label,
        }
    )


def with_variants(
    site: Path, reader: SiteReader, libraries: Sequence[LibrarySpec], now: str, scratch: Path
) -> Ledger:
    """Write those that the site lacks, unlisted, and return the ledger that lists them."""
    record = reader.record
    known = {each.file_name: each for each in record.variants}
    for library in libraries:
        if library.recipe.package.experimental_variants:
            for planned in _planned(record, library, now):
                if planned.file_name not in known:
                    known[planned.file_name] = write(site, reader, planned, scratch)
    return record.model_copy(update={"variants": list(known.values())})


def _planned(record: Ledger, library: LibrarySpec, now: str) -> Iterator[VariantFile]:
    """One for the newest wheel of each cell that a provider can describe."""
    live = [each for each in record.entries if each.identity.format is WHEEL and not each.yanked]
    live.sort(key=lambda each: each.identity.order)
    cells = {cell.id: cell for cell in library.cells()}
    for binary in {each.identity.series: each for each in live}.values():
        promise = binary.promise
        cell = promise and cells.get(f"{promise.target}.{promise.platform}")
        if not (promise and cell) or (properties := _properties(cell, promise)) is None:
            continue
        fronts = [e for e in live if e.identity.name == library.front and leads_to(e, binary)]
        for original in fronts[-1:] if library.companions else [binary]:
            index, name = index_for(promise.torch), original.file_name.partition("-")[0]
            words = [cell.target.key.replace("-", "_"), *([cell.cuda.tag] if cell.cuda else [])]
            label = "_".join(words) if properties else "null"
            version = f"{original.identity.version.public}+1.{index}"
            yield VariantFile(
                file_name="-".join([name, version, *_tags(binary.location), label]) + ".whl",
                sha256=_UNKNOWN,
                size=0,
                metadata_sha256=_UNKNOWN,
                published=now,
                copy_of=original.location,
                binary=binary.location,
                index=index,
                label=label,
                properties=properties,
            )


def _tags(wheel: str) -> list[str]:
    return wheel.removesuffix(".whl").split("-")[-3:]


def _level(promise: ManifestSummary) -> str | None:
    level = promise.binaries[0].cpu_level
    return level and (level.removeprefix("x86-64").lstrip("-") or "v1")


def _properties(cell: Cell, promise: ManifestSummary) -> Properties | None:
    """None where no provider could tell whether it fits."""
    if cell.platform.system is not LINUX or cell.settings.hardware not in ("cpu", "cuda"):
        return None
    found: Properties = {}
    if cell.cuda:
        # Code for one GPU alone, as sm_100a, has no property. Of sm_90a's family there is one.
        code = [re.sub(r"f$|(?<=_90)a$", "", each) for each in promise.binaries[0].device_code]
        parts = (each.partition("_") for each in code if not each.endswith("a"))
        sms = {f"{number}_{'real' if kind == 'sm' else 'virtual'}" for kind, _, number in parts}
        # Nor does one know which CUDA an installed torch has, so that goes by the recipe's first.
        if not sms or (cell.torch and cell.cuda.label):
            return None
        floor = [f"{cell.cuda.major}.0"]
        found["nvidia"] = {"cuda_version_lower_bound": floor, "sm_arch": sorted(sms)}
    if level := _level(promise):
        found["x86_64"] = {"level": [level]}
    return found


def write(site: Path, reader: SiteReader, variant: VariantFile, scratch: Path) -> VariantFile:
    """Make it from the published wheel, and return it with its digests."""
    (published,) = (each for each in reader.published() if each.location == variant.copy_of)
    original, path = published.opened(scratch), site / reader.record.variant_place(variant)
    lines = [f"Version: {variant.version}"]
    if variant.binary != variant.copy_of:
        binary = Artifact(Path(variant.binary))
        lines.append(f"Requires-Dist: {binary.name}{revisions_from(Version(binary.version))}")
    added = "\n".join(lines).encode()
    metadata = re.sub(rb"(?m)^Version: [^\r\n]*", added, contents.core_metadata(original), count=1)
    python, abi, platforms = _tags(variant.binary)
    wheel = (original.member(r"[^/]+\.dist-info/WHEEL") or b"").decode().splitlines()
    wheel = [line for line in wheel if line and not line.startswith(("Tag:", "Build:"))]
    wheel += [f"Tag: {python}-{abi}-{each}" for each in platforms.split(".")]
    info = {
        "METADATA": metadata,
        "WHEEL": "".join(f"{line}\n" for line in wheel).encode(),
        "variant.json": _description({variant.label: variant.properties}),
    }
    relabel(original.path, path, info, packs=variant.binary == variant.copy_of)
    files.write(path.with_name(f"{path.name}.metadata"), metadata)
    facts = {
        "sha256": files.sha256_file(path),
        "size": path.stat().st_size,
        "metadata_sha256": hashlib.sha256(metadata).hexdigest(),
    }
    return variant.model_copy(update=facts)
