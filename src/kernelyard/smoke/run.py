"""One smoke run: install a target's artifact, run its tests, and write the receipt."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kernelyard.errors import KernelyardError
from kernelyard.model.artifact import Artifact
from kernelyard.model.platforms import host_platform
from kernelyard.model.receipt import Environment, Host, Receipt
from kernelyard.plumbing import files
from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.steps import step
from kernelyard.recipe import Cell
from kernelyard.render.inputs import tests_key
from kernelyard.runtime import hardware
from kernelyard.smoke import artifacts, environments, observed, suite
from kernelyard.toolchain import vendor


def smoke(
    cache: Cache,
    cell: Cell,
    artifact: Artifact,
    dist: Path,
    *,
    python: Path | None = None,
    cpu: str | None = None,
    require_device: bool = False,
    companions: Sequence[Artifact] = (),
) -> Receipt:
    """Test `artifact` in a fresh environment, or with `python`; under qemu, given a `cpu`.

    `companions` are the front and the runtime to install with it, by default those in `dist`.
    """
    companions = companions or artifacts.companions(cell, artifact.format, dist)
    with cache.scratch("tested") as private:
        packages = [each.copied(private) for each in (artifact, *companions)]
        return _smoke(cache, cell, packages, dist, python, cpu, require_device)


def _smoke(
    cache: Cache,
    cell: Cell,
    packages: list[Artifact],
    dist: Path,
    python: Path | None,
    cpu: str | None,
    require_device: bool,
) -> Receipt:
    artifact, *companions = packages
    tests = suite.tests_of(cell.library)
    known = subject(cell, artifact, companions, tests)
    has_device = _has_device(cell, artifact, required=require_device)
    kind = cell.settings.hardware
    device = hardware.describe(kind) if has_device and kind != "cpu" else None
    launcher = environments.emulator(cache, cell, cpu)
    emulator = " ".join(filter(None, [Path(launcher[0]).name, cpu])) if launcher else None
    is_stand_in = vendor.runs_on_stand_in(cell)
    host: Environment = "stand-in" if is_stand_in else "emulated" if launcher else "real"
    promised = [each.file for each in artifact.manifest.binaries] if artifact.manifest else []
    title = f"Smoke-test {cell} {artifact.format}" + (f" under {emulator}" if emulator else "")

    with step(cache, title) as current, cache.scratch("smoke") as scratch:
        root = scratch / "fresh env"
        if python:
            interpreter = environments.with_existing(current, python, packages, root)
        else:
            interpreter = environments.fresh(cache, current, cell, packages, root, has_device)
        facts = {
            "target": cell.name,
            "format": artifact.format.name,
            "hardware": cell.settings.hardware,
            "has_device": has_device,
            "is_stand_in": is_stand_in,
            "root": str(root),
            "binaries": promised,
        }
        folder = scratch / "smoke tests"
        failure = suite.run_tests(current, launcher, interpreter, tests, facts, folder)
        receipt = Receipt(
            **known,
            **observed.outcome(folder, promised, host, ok=failure is None),
            host=Host(**observed.host(host_platform().name, emulator, device)),
            fresh=python is None,
        )
        receipt.save(dist)
        if not receipt.passed:
            raise failure or KernelyardError(*observed.NOT_SELECTED)
    return receipt


def subject(
    cell: Cell, artifact: Artifact, companions: Sequence[Artifact], tests: files.Tree
) -> dict[str, Any]:
    """The half of a receipt that is known before the run. A kit carries it to the node."""
    return {
        "format": 1,
        "artifact": artifact.location,
        "sha256": artifact.sha256,
        "target": cell.name,
        "platform": cell.platform.name,
        "installed_with": {each.location: each.sha256 for each in companions},
        "inputs": {
            "tests": tests_key(cell, tests),
            "front": files.digest(artifacts.front_code(companions[0])),
        },
    }


def _has_device(cell: Cell, artifact: Artifact, *, required: bool) -> bool:
    assert artifact.manifest is not None
    reason = hardware.incompatibility(artifact.manifest.needs())
    if reason and required:
        raise KernelyardError(
            f"this runner has no device for {cell.name}: {reason}",
            "Mend the runner's driver or its labels, or leave out --require-device.",
        )
    return reason is None
