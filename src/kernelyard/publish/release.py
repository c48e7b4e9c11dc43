"""`release`: build, test and publish, refusing at the first moment at which that is possible."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from kernelyard.model.artifact import Artifact
from kernelyard.model.formats import Format
from kernelyard.model.receipt import Receipt
from kernelyard.plumbing.cache import Cache
from kernelyard.publish import names
from kernelyard.publish.batch import Batch, batch_of
from kernelyard.publish.gate import Gate, Outcome
from kernelyard.recipe import Cell
from kernelyard.repository import Repository
from kernelyard.site.published import PublishedFile
from kernelyard.smoke.run import Conditions, smoke_runs


class Destination(Protocol):
    addresses: list[str]

    def published(self, names: Iterable[str], scratch: Path, /) -> list[PublishedFile]:
        """At least the files of the named projects."""

    def require_publishable(self, cells: Sequence[Cell]) -> None:
        """Raise for what the destination cannot take, or must not be given, of these cells."""

    def publish(self, batch: Batch, size_limit: int | None) -> Outcome: ...


def release(
    cache: Cache,
    repository: Repository,
    cells: Sequence[Cell],
    forms: Sequence[Format],
    dist: Path,
    destination: Destination,
    *,
    build: Callable[[Mapping[tuple[str, Format], Artifact]], list[Artifact]],
    conditions: Callable[[Cell], Conditions],
    tested: Callable[[Receipt], object],
    size_limit: int | None,
) -> Outcome:
    projects = {name for cell in cells for name in cell.library.companions}
    projects |= {each.names.distribution for cell in cells for each in cell.library.cells()}
    destination.require_publishable(cells)
    with cache.scratch("release") as scratch:
        present = destination.published(projects, scratch)
        built = build(names.reusable(cells, forms, present, scratch, refuses_changed=True))
        with batch_of(cache, repository, built, dist) as batch:
            # The fronts that are tested are the ones that this destination will get.
            fitted = [each.artifact for each in Gate(cache, batch, present, scratch).screen().added]
            pure = {(e.format, e.name): e for e in (*batch.artifacts, *fitted) if not e.manifest}
            for binary in (each for each in batch.artifacts if each.manifest):
                own = batch.cell_of(binary)
                assert own is not None
                companions = [pure[binary.format, name] for name in own.library.companions]
                for receipt in smoke_runs(cache, own, binary, dist, conditions(own), companions):
                    tested(receipt)
            return destination.publish(batch, size_limit)
