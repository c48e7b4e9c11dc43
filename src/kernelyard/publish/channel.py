"""The conda channel. conda-index reads each package once, and the ledger keeps its record."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from kernelyard.errors import KernelyardError
from kernelyard.model.artifact import Artifact
from kernelyard.model.platforms import PLATFORMS
from kernelyard.plumbing import files
from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.compression import zstd
from kernelyard.plumbing.steps import Step
from kernelyard.publish.ledger import Ledger
from kernelyard.toolchain.tools import tools

_ALWAYS = ("linux-64", "linux-aarch64", "osx-arm64", "noarch")
_REMEDY = "Delete the package and build it again."


def records(cache: Cache, step: Step, packages: Sequence[Artifact]) -> dict[str, dict[str, Any]]:
    """Each package's repodata, by its location."""
    if not packages:
        return {}
    with cache.scratch("index") as scratch:
        for package in packages:
            files.symlink(scratch / package.location, package.path.absolute())
        command = ["-m", "conda_index", "--threads=1", "--no-current-repodata", "conda"]
        step.run([tools(cache) / "bin/python", *command], cwd=scratch, remedy=_REMEDY)
        found = {
            f"conda/{path.parent.name}/{name}": record
            for path in scratch.glob("conda/*/repodata.json")
            for name, record in json.loads(path.read_bytes())["packages.conda"].items()
        }
    for package in packages:
        if package.location not in found:
            raise KernelyardError(f"conda-index cannot read {package.path}", _REMEDY)
    return found


def pages(ledger: Ledger) -> Iterator[tuple[str, bytes]]:
    """Each subdir's repodata. `noarch` holds the fronts, and so comes after their targets."""
    for subdir in (*(platform.subdir for platform in PLATFORMS.values()), "noarch"):
        entries = [each for each in ledger.entries if each.location.startswith(f"conda/{subdir}/")]
        # A site from before a platform was added has no page for it, and is whole.
        if not entries and subdir not in _ALWAYS:
            continue
        info = {"subdir": subdir}
        if elsewhere := ledger.assets_url and subdir != "noarch":
            info["base_url"] = f"{ledger.assets_url}/{subdir}/"
        repodata = {
            "info": info,
            "packages": {},
            "packages.conda": {each.file_name: each.record for each in entries if not each.yanked},
            "removed": sorted(each.file_name for each in entries if each.yanked),
            "repodata_version": 2 if elsewhere else 1,
        }
        content = json.dumps(repodata, sort_keys=True).encode()
        yield f"conda/{subdir}/repodata.json", content
        yield f"conda/{subdir}/repodata.json.zst", zstd.compress(content)
