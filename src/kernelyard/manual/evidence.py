"""The record of what smoke runs have shown, kept in the repository for the support table."""

from pathlib import Path
from typing import Literal

from kernelyard.errors import InputError
from kernelyard.model.artifact import artifacts_in
from kernelyard.model.manifest import Manifest, released_python
from kernelyard.model.receipt import Evidence, receipts_in
from kernelyard.plumbing import files, strict

EVIDENCE_FILE = "docs/evidence.json"


class HostNeeds(strict.Model):
    hardware: str
    devices: list[str]
    cuda: str | None
    glibc: str | None
    cpu_level: str | None
    python: str | None
    host_requires: dict[str, str]
    torch: str | None = None

    @classmethod
    def of(cls, manifest: Manifest) -> "HostNeeds":
        facts = manifest.needs()
        del facts["platforms"], facts["picks_devices"]
        return cls(**facts, python=manifest.python)


class Run(strict.Model):
    """A receipt, less what only the gate needs."""

    target: str
    platform: str
    version: str
    """Upstream's."""
    package: str
    artifact: str
    host: str
    emulator: str | None
    sha256: str
    created: str
    passed: bool
    binaries: list[Evidence]
    needs: HostNeeds | None = None
    """From the manifest of the file that was tested. Older records lack it."""
    device: str | None = None
    """The target's device and its driver, if the machine had one."""

    @property
    def python(self) -> str | None:
        return self.needs.python if self.needs else released_python(self.artifact)

    @property
    def key(self) -> tuple[str, ...]:
        """A later run with the same key replaces this one, whatever its driver's version."""
        machine = self.host, self.emulator or "", self.python or ""
        device = (self.device or "").partition(";")[0]
        return self.target, self.platform, self.package, *machine, device


class Record(strict.Model):
    format: Literal[1]
    runs: list[Run]


def recorded(root: Path) -> list[Run]:
    if not (root / EVIDENCE_FILE).exists():
        return []
    remedy = "Restore it, or delete it and run `kernelyard docs --record DIST`."
    return strict.read(Record, root / EVIDENCE_FILE, remedy=remedy).runs


def record(root: Path, dist: Path) -> None:
    """Add the receipts of the artifacts in `dist`."""
    artifacts = {each.sha256: each for each in artifacts_in(dist)}
    runs = [
        Run(
            target=receipt.target,
            platform=receipt.platform,
            version=manifest.version,
            package=artifact.format.name,
            artifact=artifact.location,
            host=receipt.host.cpu,
            emulator=receipt.host.emulator,
            sha256=receipt.sha256,
            created=receipt.created,
            passed=receipt.passed,
            binaries=receipt.binaries,
            needs=HostNeeds.of(manifest),
            device=None if receipt.host.emulator else receipt.host.device,
        )
        for receipt in receipts_in(dist)
        if (artifact := artifacts.get(receipt.sha256))
        and (manifest := artifact.manifest)
        and not manifest.stand_in
    ]
    if not runs:
        raise InputError(
            f"{dist} holds no receipt for its packages", "Run `kernelyard smoke` there first."
        )
    latest: dict[tuple[str, ...], Run] = {}
    for run in sorted(recorded(root) + runs, key=lambda run: run.created):
        # A run on a device shows all that one without it did. Older records name no device.
        latest.pop((*run.key[:-1], ""), None)
        latest[run.key] = run
    content = Record(format=1, runs=[latest[key] for key in sorted(latest)])
    files.write(root / EVIDENCE_FILE, files.json_bytes(content.model_dump(exclude_defaults=True)))
