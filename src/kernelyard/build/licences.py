"""The licence texts that a package carries: its sources', and those of the libraries in it."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from kernelyard.errors import InputError
from kernelyard.model.artifact import Artifact
from kernelyard.model.names import spec_name
from kernelyard.recipe import Cell

# Everything depends on these, and a wheel bundles neither.
_COMPILERS_OWN = {"libgcc", "libgcc-ng", "libstdcxx", "libstdcxx-ng"}

Records = dict[str, dict[str, Any]]
"""What conda has recorded of each package in a prefix, by name."""


def of_source(tree: Path, names: list[str], under: str) -> dict[str, bytes]:
    for name in names:
        if not (tree / name).is_file():
            raise InputError(
                f"the source has no licence file {name}", "Correct `license-files` in the recipe."
            )
    # A wheel may hold only one folder whose name ends in .dist-info.
    return {
        f"{under}/{name.replace('.dist-info', '')}": (tree / name).read_bytes() for name in names
    }


def of_libraries(cell: Cell, host: Path, channel: Path) -> dict[str, bytes]:
    """Of the recipe's `libraries` and what they need, as installed in `host` from `channel`.

    A wheel bundles those or has them compiled in, unless it takes them from a dependency.
    """
    found = (json.loads(path.read_bytes()) for path in host.glob("conda-meta/*.json"))
    records: Records = {record["name"]: record for record in found}
    elsewhere = {f"lib/{soname}" for soname in cell.settings.from_dependencies}
    texts: dict[str, bytes] = {}
    for spec in cell.settings.libraries:
        needed = _with_dependencies(spec, records)
        if all(elsewhere.isdisjoint(record["files"]) for record in needed):
            for record in needed:
                texts |= _texts(record, channel)
    return texts


def of_mingw(host: Path, channel: Path) -> dict[str, bytes]:
    """Parts of its runtime are in every DLL. This one package has the notices of them all."""
    (record,) = host.glob("conda-meta/libwinpthread-*.json")
    return _texts(json.loads(record.read_bytes()), channel)


def _with_dependencies(spec: str, records: Records) -> list[dict[str, Any]]:
    names = _names([spec], records)
    for name in names:
        names += [each for each in _names(records[name]["depends"], records) if each not in names]
    return [records[name] for name in names]


def _names(specs: Iterable[str], records: Records) -> list[str]:
    named = dict.fromkeys(map(spec_name, specs))
    return [name for name in named if name in records and name not in _COMPILERS_OWN]


def _texts(record: dict[str, Any], channel: Path) -> dict[str, bytes]:
    package, texts = Artifact(channel / record["subdir"] / record["fn"]), {}
    folders = re.compile(r"(info|share)/licenses/")
    for name, text in package.members(folders.match).items():
        texts[f"licenses/{record['name']}/{folders.sub('', name, count=1)}"] = text
    return texts
