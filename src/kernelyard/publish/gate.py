"""The gate: which artifacts have earned publication. Every destination is behind it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kernelyard.audit import Report, abi_diff, audit
from kernelyard.build.dependencies import read_dependencies
from kernelyard.build.stable_abi import require_stable_abi
from kernelyard.errors import KernelyardError, listing
from kernelyard.model import contents
from kernelyard.model.artifact import Artifact
from kernelyard.model.formats import WHEEL
from kernelyard.model.names import RUNTIME
from kernelyard.model.receipt import Receipt
from kernelyard.plumbing.cache import Cache
from kernelyard.publish import front, names, privacy
from kernelyard.publish.batch import Batch
from kernelyard.recipe import Cell
from kernelyard.resolve.settle import settled_audit
from kernelyard.site.published import PublishedFile, predecessor, release_of
from kernelyard.toolchain.wheels import built_against

_AUDIT = "`kernelyard audit` shows each finding, with its fix."


@dataclass(frozen=True)
class Admitted:
    artifact: Artifact
    cell: Cell | None = None
    receipts: list[Receipt] = field(default_factory=list)
    waiver: str | None = None
    """The recipe's reason, where the receipts alone were not enough."""
    content: str | None = None
    abi_break: str | None = None
    is_fitted: bool = False
    """Whether it is a front that was made for this destination."""
    audit: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    added: list[Admitted] = field(default_factory=list)
    """In an order in which each file comes after those that it needs."""
    kept: list[Artifact] = field(default_factory=list)
    """Those that the destination has already."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Those that earlier runs have left in the dist folder, by location, with the reason."""
    retested: dict[str, list[str]] = field(default_factory=dict)
    """Published files that have gained receipts, each with the machines on which it fails."""


@dataclass(frozen=True)
class Gate:
    cache: Cache
    batch: Batch
    present: Sequence[PublishedFile]
    """What the destination has."""
    scratch: Path
    """Holds the fitted fronts, and so must outlive the outcome's use."""
    size_limit: int | None = None
    keeps_debug: bool = True
    """Whether the destination has the debug symbols of every file that was built with any."""

    def screen(self) -> Outcome:
        """What would be added if its tests passed. Raises for what no test could mend."""
        return self._each(lambda artifact, _built, _present: Admitted(artifact))

    def admit(self) -> Outcome:
        """What to add. One refusal refuses them all."""
        outcome = self._each(self._judge)
        results = {
            found.path: (found, described)
            for report in self._audits(outcome.added)
            for found, described in zip(
                report.artifacts, report.to_json()["artifacts"], strict=True
            )
        }
        audited, refused = [], []
        for admitted in outcome.added:
            location, (found, described) = (
                admitted.artifact.location,
                results[admitted.artifact.path],
            )
            audited.append(replace(admitted, audit=described | {"path": location}))
            for finding in [each for each in found.findings if each.fails][:1]:
                cause = f"it has an audit error, {finding.rule}: {finding.file}: {finding.message}"
                refused.append((location, KernelyardError(cause, _AUDIT)))
        if refused:
            raise _refusal(refused)
        return replace(outcome, added=audited)

    def _audits(self, admitted: Sequence[Admitted]) -> Iterator[Report]:
        """Libraries' files go together, so that two which would collide once installed are noticed.

        A project's replace one another, and its wheel is held to the very torch that built it.
        """
        cache, limit = self.cache, self.size_limit
        artifacts = [each.artifact for each in admitted]
        receipts = {each.artifact.path: each.receipts for each in admitted}
        of_libraries = [each.path for each in artifacts if not each.is_project]
        yield settled_audit(cache, of_libraries, limit, receipts)
        for each in artifacts:
            if each.is_project and each.format is WHEEL:
                dependencies = read_dependencies(cache, built_against(cache, each))
                yield audit([each.path], with_=dependencies, size_limit=limit)
            elif each.is_project:
                yield settled_audit(cache, [each.path], limit, receipts)

    def _each(
        self, judge: Callable[[Artifact, Artifact, list[PublishedFile]], Admitted]
    ) -> Outcome:
        outcome, present = Outcome(), list(self.present)
        refused: list[tuple[str, KernelyardError]] = []
        left_over = self.batch.left_over()
        published = {each.sha256 for each in present if not each.is_deleted}
        for built in sorted(self.batch.artifacts, key=_order):
            if built.location in left_over:
                if built.sha256 in published:
                    outcome.kept.append(built)
                else:
                    outcome.left_out[built.location] = left_over[built.location]
                continue
            try:
                artifact: Artifact | None = built
                if front.is_front(built):
                    new = [each.artifact for each in outcome.added]
                    artifact = front.fitted(built, present, new, self.scratch)
                if artifact is None or names.is_published(artifact, present, self.scratch):
                    outcome.kept.append(built)
                    continue
                admitted = judge(artifact, built, present)
            except KernelyardError as error:
                refused.append((built.location, error))
            else:
                outcome.added.append(admitted)
                present.append(as_published(admitted))
        if refused:
            raise _refusal(refused)
        return outcome

    def _judge(self, artifact: Artifact, built: Artifact, present: list[PublishedFile]) -> Admitted:
        """`artifact` is `built`, or the front that was fitted from it."""
        if built.manifest and built.manifest.stand_in:
            raise KernelyardError(
                "it was made with a stand-in toolchain or source, which no waiver covers",
                "Build it with the vendor's toolchain.",
            )
        cell = self.batch.cell_of(built)
        require_stable_abi(built)
        self.batch.require_no_failure(built)
        if front.is_front(built) and (reason := front.dangling(artifact, present)):
            raise KernelyardError(reason, front.TOGETHER)
        receipts, waiver = self.batch.evidence(self.cache, artifact, built, present, self.scratch)
        self.batch.require_current(built)
        reason = cell.recipe.package.abi_break if cell else None
        if cell:
            privacy.require_no_private_file(cell, artifact)
        if cell and cell.kind.HAS_ABI:
            self._require_abi(artifact, reason, present)
        content = None if artifact.format.is_reproducible else contents.content_digest(artifact)
        return Admitted(artifact, cell, receipts, waiver, content, reason, artifact is not built)

    def _require_abi(
        self, artifact: Artifact, reason: str | None, present: list[PublishedFile]
    ) -> None:
        last = predecessor(artifact.location, present)
        # A reason that an earlier release has used does not excuse the next break too.
        if last is None or (reason and reason != last.abi_break):
            return
        old = last.opened(self.scratch)
        diff = abi_diff(old.path, artifact.path, old_debug=last.checked_debug(old))
        if breaks := diff.breaks:
            more = f" (and {len(breaks) - 1} more)" if breaks[1:] else ""
            raise KernelyardError(
                f"it breaks the ABI of {last.location}: {breaks[0].message}{more}",
                "If the break is meant, give a new reason as `abi-break` under [package].",
            )
        # A site's gate has compared the types of a file that was taken from that site.
        is_compared = self.keeps_debug or self.batch.is_from_site(artifact)
        if artifact.debug_archive.exists() and not (last.obtain_debug or is_compared):
            raise KernelyardError(
                f"its types cannot be compared with those of {last.location}, "
                "whose debug symbols are not on this machine",
                f"Copy debug/{old.debug_archive.name} from the dist folder that built it into this "
                "one, or upload what `collect --site` gives. To go without, give `abi-break`.",
            )


class RefusalError(KernelyardError):
    refused: list[tuple[str, KernelyardError]]
    """The files that were refused, by location."""


def _refusal(refused: list[tuple[str, KernelyardError]]) -> RefusalError:
    # A front that lacks its targets only because they were refused is not a cause.
    causes = [each for each in refused if each[1].remedy != front.TOGETHER] or refused
    lines = [f"{location}: {error.cause}" for location, error in causes]
    remedies = dict.fromkeys(error.remedy for _, error in causes)
    log = next((error.log for _, error in causes if error.log), None)
    refusal = RefusalError(listing("nothing was published:", lines), " ".join(remedies), log)
    refusal.refused = causes
    return refusal


def _order(artifact: Artifact) -> tuple[object, ...]:
    rank = 2 if front.is_front(artifact) else int(artifact.name != RUNTIME)
    return rank, artifact.name, artifact.identity.order, artifact.location


def as_published(admitted: Admitted) -> PublishedFile:
    artifact = admitted.artifact
    return PublishedFile(
        artifact.location,
        artifact.sha256,
        artifact.path.absolute,
        abi_break=admitted.abi_break,
        upstream=str(release_of(artifact)),
    )
