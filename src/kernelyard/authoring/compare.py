"""Rebuilding targets, and comparing each one's ABI with its published release."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelyard.audit import AbiDiff, abi_diff
from kernelyard.build.run import build_cell
from kernelyard.install.site import Site
from kernelyard.model.formats import WHEEL
from kernelyard.plumbing.cache import Cache
from kernelyard.recipe import Cell
from kernelyard.toolchain.compilers import why_unbuildable


@dataclass(frozen=True)
class AbiComparison:
    cell: Cell
    against: str
    """The published wheel or, where there is no `diff`, why not."""
    diff: AbiDiff | None = None


def abi_changes(
    cache: Cache, cells: Sequence[Cell], site: Site, dist: Path
) -> Iterator[AbiComparison]:
    for cell in cells:
        machine = f"_{cell.platform.tag_machine}.whl"
        published = [
            w for w in site.wheels(cell.names.distribution) if w.filename.endswith(machine)
        ]
        if not cell.kind.HAS_ABI:
            yield AbiComparison(cell, "only its own Python code calls a project's binaries")
        elif not published:
            yield AbiComparison(cell, f"{site} has no wheel of it")
        elif reason := why_unbuildable(cell):
            yield AbiComparison(cell, reason)
        else:
            built = build_cell(cache, cell, WHEEL, dist)[0]
            # The one with the same tags, where a target has a wheel for each Python.
            tags = built.path.name.split("-")[-3:-1]
            alike = [w for w in published if w.filename.split("-")[-3:-1] == tags]
            old = (alike or published)[0]
            with cache.scratch("compare") as folder:
                diff = abi_diff(old.save(cache, folder), built.path)
            yield AbiComparison(cell, old.filename, diff)
