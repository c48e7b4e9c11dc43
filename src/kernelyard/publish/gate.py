"""The gate: which artifacts have earned publication. Every destination is behind it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kernelyard.audit import Report, abi_diff, audit
from kernelyard.errors import KernelyardError, listing
from kernelyard.model.artifact import Artifact
from kernelyard.model.formats import identity
from kernelyard.model.names import OURS, RUNTIME
from kernelyard.model.receipt import Receipt, receipts_for
from kernelyard.publish import contents, evidence, front
from kernelyard.publish.published import PublishedFile, predecessor
from kernelyard.publish.sources import differs_from_recipe
from kernelyard.recipe import Cell, Repository

_SMOKE = "Run `kernelyard smoke` on a matching machine."
_BUILD = "Delete it from the dist folder, or build it again with `kernelyard build`."
_AUDIT = "`kernelyard audit` shows each finding, with its fix."
_RAISE = (
    "To publish a rebuild, raise `build-number` in the recipe; for a front, `front-revision`; "
    "for the runtime, its version."
)


@dataclass(frozen=True)
class Admitted:
    artifact: Artifact
    tested: Artifact
    """The file that the receipts are for: `artifact`, or the front that it is an edition of."""
    cell: Cell | None
    receipts: list[Receipt]
    waiver: str | None
    """The recipe's reason, where the receipts alone were not enough."""
    content: str | None
    audit: dict[str, Any] = field(default_factory=dict)

    @property
    def abi_break(self) -> str | None:
        return self.cell.recipe.package.abi_break if self.cell else None


@dataclass(frozen=True)
class Outcome:
    added: list[Admitted] = field(default_factory=list)
    """In an order in which each file comes after those that it needs."""
    kept: list[Artifact] = field(default_factory=list)
    """Those that the destination has already."""


@dataclass(frozen=True)
class Gate:
    repository: Repository
    receipts: list[Receipt]
    scratch: Path
    """Holds the fronts' editions, and so must outlive the outcome's use."""
    size_limit: int | None = None

    def admit(self, artifacts: Sequence[Artifact], present: Sequence[PublishedFile]) -> Outcome:
        """What to add to a destination that has `held`. One refusal refuses them all."""
        outcome, known = Outcome(), {each.location: each for each in present}
        refused: list[tuple[str, KernelyardError]] = []
        for tested in sorted(artifacts, key=_order):
            artifact, present = tested, list(known.values())
            if _is_front(tested):
                artifact = front.edition(tested, present, self.scratch)
            try:
                if published := known.get(artifact.location):
                    _require_same(artifact, published)
                    outcome.kept.append(artifact)
                    continue
                admitted = self._judge(artifact, tested, artifacts, present)
            except KernelyardError as error:
                refused.append((tested.location, error))
            else:
                outcome.added.append(admitted)
                known[artifact.location] = _as_held(admitted)
        # Together, so that two files which would collide once installed are noticed.
        paths = [each.artifact.path for each in outcome.added]
        report = audit(paths, size_limit=self.size_limit) if paths else Report([])
        audited = []
        for admitted, found, described in zip(
            outcome.added, report.artifacts, report.to_json()["artifacts"], strict=True
        ):
            location = admitted.artifact.location
            audited.append(replace(admitted, audit=described | {"path": location}))
            for finding in [each for each in found.findings if each.fails][:1]:
                cause = f"it has an audit error, {finding.rule}: {finding.file}: {finding.message}"
                refused.append((location, KernelyardError(cause, _AUDIT)))
        if refused:
            raise _refusal(refused)
        return replace(outcome, added=audited)

    def _judge(
        self,
        artifact: Artifact,
        tested: Artifact,
        batch: Sequence[Artifact],
        present: list[PublishedFile],
    ) -> Admitted:
        if tested.manifest and tested.manifest.stand_in:
            raise KernelyardError(
                "it was made with a stand-in toolchain or source, which no waiver covers",
                "Build it with the vendor's toolchain.",
            )
        cell = self._cell(tested)
        receipts = receipts_for(tested, self.receipts)
        if evidence.has_failed(tested, receipts):
            raise KernelyardError("its smoke tests failed", _SMOKE)
        waiver = None
        if lacking := evidence.shortfall(tested, receipts):
            waiver = self._waiver(tested) if cell else self._shared_waiver(tested, batch)
            if waiver is None:
                raise KernelyardError(lacking, _SMOKE)
        if _is_front(tested) and (reason := front.dangling(artifact, present)):
            raise KernelyardError(reason, "Publish a front together with its targets.")
        if cell:
            if tested.manifest and (reason := differs_from_recipe(tested.manifest, cell)):
                raise KernelyardError(reason, _BUILD)
            self._require_abi(artifact, cell, present)
        content = None if artifact.format.is_reproducible else contents.content_digest(artifact)
        passed = [each for each in receipts if each.passed]
        return Admitted(artifact, tested, cell, passed, waiver, content)

    def _cell(self, artifact: Artifact) -> Cell | None:
        """None for a front or the runtime."""
        libraries, manifest = self.repository.libraries, artifact.manifest
        if manifest is None:
            if artifact.identity.is_pure and artifact.name in (
                RUNTIME,
                *(each.front for each in libraries),
            ):
                return None
        else:
            own = f"{manifest.target}.{manifest.platform}"
            for cell in (cell for each in libraries for cell in each.cells()):
                if (cell.id, cell.axes["python"]) == (own, manifest.python):
                    return cell
        raise KernelyardError(
            f"no recipe in {self.repository.root} makes it", "Remove it, or pass --repo."
        )

    def _waiver(self, binary: Artifact) -> str | None:
        cell = self._cell(binary)
        if cell is None or binary.manifest is None:
            return None
        # Where a target may be repackaged, its waiver speaks of upstream's binaries.
        is_other = cell.settings.upstream_wheels and not binary.manifest.repackaged
        return None if is_other else cell.settings.waiver

    def _shared_waiver(self, pure: Artifact, batch: Sequence[Artifact]) -> str | None:
        """Pure packages are tested with binaries, and are waived only if all of those are."""
        waivers = [
            self._waiver(each)
            for each in batch
            if each.format == pure.format and each.manifest
            if pure.name in (RUNTIME, OURS + each.manifest.library)
        ]
        return waivers[0] if waivers and all(waivers) else None

    def _require_abi(self, artifact: Artifact, cell: Cell, present: list[PublishedFile]) -> None:
        last = predecessor(artifact.location, present)
        reason = cell.recipe.package.abi_break
        # A reason that an earlier release has used does not excuse the next break too.
        if last is None or (reason and reason != last.abi_break):
            return
        old = self.scratch / "published" / last.location
        if not old.exists():
            old.parent.mkdir(parents=True, exist_ok=True)
            os.symlink(last.obtain(), old)
        if breaks := abi_diff(old, artifact.path).breaks:
            more = f" (and {len(breaks) - 1} more)" if breaks[1:] else ""
            raise KernelyardError(
                f"it breaks the ABI of {last.location}: {breaks[0].message}{more}",
                "If the break is meant, give a new reason as `abi-break` under [package].",
            )


def _refusal(refused: list[tuple[str, KernelyardError]]) -> KernelyardError:
    lines = [f"{location}: {error.cause}" for location, error in refused]
    remedies = dict.fromkeys(error.remedy for _, error in refused)
    return KernelyardError(listing("nothing was published:", lines), " ".join(remedies))


def _is_front(artifact: Artifact) -> bool:
    return artifact.identity.is_pure and artifact.name != RUNTIME


def _order(artifact: Artifact) -> tuple[object, ...]:
    rank = 2 if _is_front(artifact) else int(artifact.name != RUNTIME)
    return rank, artifact.name, identity(artifact.location).order, artifact.location


def _require_same(artifact: Artifact, published: PublishedFile) -> None:
    if published.sha256 != artifact.sha256 and not (
        published.content and published.content == contents.content_digest(artifact)
    ):
        raise KernelyardError("it is already published with other bytes", _RAISE)


def _as_held(admitted: Admitted) -> PublishedFile:
    artifact = admitted.artifact
    return PublishedFile(
        artifact.location, artifact.sha256, artifact.path.absolute, abi_break=admitted.abi_break
    )
