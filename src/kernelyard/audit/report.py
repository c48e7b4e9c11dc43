"""What an audit returns."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

FORMAT = 1

LOADER_RULES = (
    "needed-unresolved",
    "symbol-undefined",
    "cxx11-abi",
    "exec-stack",
    "static-tls",
    "segment-alignment",
    "page-size",
)
"""What the loader refuses outright. A manifest cannot waive these."""
RULES = (
    *LOADER_RULES,
    "rpath-absolute",
    "rpath-relative",
    "vendored-driver",
    "duplicate-library",
    "tag-libc",
    "tag-machine",
    "cpu-level",
    "device-arch",
    "file-collision",
    "record-mismatch",
    "size-limit",
)

Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Severity
    file: str
    message: str
    fix: str
    waived: str | None = None
    """The reason why it is accepted."""
    also: tuple[str, ...] = ()
    """Other files with the same cause."""

    @property
    def fails(self) -> bool:
        return self.severity == "error" and self.waived is None


@dataclass(frozen=True)
class BinaryReport:
    file: str
    machine: str
    soname: str | None
    needed: list[str]
    rpath: list[str]
    rpath_kind: str | None
    device_code: list[str]


@dataclass(frozen=True)
class Resolution:
    """One line of a dependency tree."""

    depth: int
    name: str
    file: str | None
    how: str


@dataclass(frozen=True)
class ArtifactReport:
    path: Path
    binaries: list[BinaryReport]
    findings: list[Finding]
    tree: list[Resolution]
    """Depth first, with each load root at depth 0. Empty unless `explain` was asked for."""

    @property
    def ok(self) -> bool:
        return not any(finding.fails for finding in self.findings)


@dataclass(frozen=True)
class Report:
    artifacts: list[ArtifactReport]

    @property
    def ok(self) -> bool:
        return all(artifact.ok for artifact in self.artifacts)

    def to_json(self) -> dict[str, Any]:
        artifacts = [
            asdict(each)
            | {"path": str(each.path)}
            | {"findings": [asdict(f) | {"also": list(f.also)} for f in each.findings]}
            for each in self.artifacts
        ]
        return {"format": FORMAT, "ok": self.ok, "artifacts": artifacts}


def some(names: Iterable[str], shown: int = 3) -> str:
    """The first few of these, and how many more there are."""
    unique = list(dict.fromkeys(names))
    more = f" and {len(unique) - shown} more" if len(unique) > shown + 1 else ""
    return ", ".join(unique[:shown] if more else unique) + more
