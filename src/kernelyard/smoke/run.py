"""One smoke run: install a target's artifact, run its tests, and write the receipt."""

from datetime import UTC, datetime
from pathlib import Path

from kernelyard.errors import KernelyardError
from kernelyard.model.artifact import Artifact
from kernelyard.model.receipt import Environment, Host, Receipt
from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.steps import step
from kernelyard.recipe import Target
from kernelyard.runtime import hardware
from kernelyard.smoke import artifacts, environments, suite
from kernelyard.toolchain import vendor


def smoke(
    cache: Cache,
    target: Target,
    artifact: Artifact,
    dist: Path,
    *,
    python: Path | None = None,
    cpu: str | None = None,
    require_device: bool = False,
) -> Receipt:
    """Test `artifact` in a fresh environment, or with `python`; under qemu, given a `cpu`."""
    tests = suite.tests_of(target.library)
    has_device = _has_device(target, artifact, required=require_device)
    companions = artifacts.companions(target, artifact.format, dist)
    launcher = environments.emulator(cache, target, cpu)
    emulator = " ".join(filter(None, [Path(launcher[0]).name, cpu])) if launcher else None
    is_stand_in = vendor.runs_on_stand_in(target)
    host: Environment = "stand-in" if is_stand_in else "emulated" if launcher else "real"
    promised = [each.file for each in artifact.manifest.binaries] if artifact.manifest else []
    title = f"Smoke-test {target} {artifact.format}" + (f" under {emulator}" if emulator else "")
    title += f" with Python {artifact.python}" if artifact.python else ""

    with step(cache, title) as current, cache.scratch("smoke") as scratch:
        root, packages = scratch / "fresh env", [artifact, *companions]
        if python:
            interpreter = environments.with_existing(current, python, packages, root)
        else:
            interpreter = environments.fresh(cache, current, target, packages, root, has_device)
        facts = {
            "target": target.name,
            "format": artifact.format,
            "has_device": has_device,
            "is_stand_in": is_stand_in,
            "root": str(root),
            "binaries": promised,
        }
        folder = scratch / "smoke tests"
        results = suite.run_tests(current, launcher, interpreter, tests, facts, folder)
        receipt = Receipt(
            format=1,
            artifact=artifact.location,
            sha256=artifact.sha256,
            target=target.name,
            platform=target.platform.name,
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            host=Host.here(emulator),
            python=results.python,
            fresh=python is None,
            installed_with={each.location: each.sha256 for each in companions},
            tests=results.counts,
            passed=results.failure is None,
            selected=results.selected,
            binaries=[results.evidence(file, host) for file in promised],
        )
        receipt.save(dist)
        if results.failure:
            raise results.failure
    return receipt


def _has_device(target: Target, artifact: Artifact, *, required: bool) -> bool:
    built_for = artifact.manifest.binaries[0].device_code if artifact.manifest else []
    promise = {"hardware": target.settings.hardware, "devices": built_for, "cuda": target.cuda}
    reason = hardware.misfit(promise)
    if reason and required:
        raise KernelyardError(
            f"this runner has no device for {target.name}: {reason}",
            "Mend the runner's driver or its labels, or leave out --require-device.",
        )
    return reason is None
