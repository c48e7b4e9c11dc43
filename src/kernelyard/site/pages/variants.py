"""What an index of variant wheels holds besides them. The format is a draft, as uv reads it."""

from collections.abc import Sequence

from kernelyard.model.axes import torch_tag
from kernelyard.plumbing import files
from kernelyard.site.ledger import ManifestSummary, SiteFile, VariantFile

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


def index_for(torch: str | None) -> str:
    """No provider knows which torch is installed, so each has an index."""
    return f"auto.{torch_tag(torch)}" if torch else "auto"


def plain_beside(index: str, wheels: Sequence[SiteFile]) -> list[SiteFile]:
    """All of the libraries', and those of a project that run anywhere: what pip takes there."""

    def belongs(promise: ManifestSummary | None) -> bool:
        if promise is None or promise.combination is None:
            return True
        needs_nothing = not (
            promise.cuda or promise.external or level_of(promise) not in (None, "v1")
        )
        return needs_nothing and index_for(promise.torch) == index

    return [each for each in wheels if belongs(each.promise)]


def descriptions(own: Sequence[VariantFile]) -> dict[str, bytes]:
    """For one project on one index, the file that describes each version's variants."""
    by_name: dict[str, dict[str, Properties]] = {}
    for each in own:
        stem = "-".join(each.file_name.split("-")[:2])
        by_name.setdefault(f"{stem}-variants.json", {})[each.label] = each.properties
    return {name: description(found) for name, found in by_name.items()}


def description(by_label: dict[str, Properties]) -> bytes:
    return files.json_bytes(
        {
            "$schema": _SCHEMA,
            "default-priorities": {"namespace": list(_PROVIDERS)},
            "providers": _PROVIDERS,
            "variants": by_label,
        }
    )


def level_of(promise: ManifestSummary) -> str | None:
    level = promise.binaries[0].cpu_level
    return level and (level.removeprefix("x86-64").lstrip("-") or "v1")
