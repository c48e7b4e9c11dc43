"""One smoke run: install a target's artifact, run its tests, and write the receipt."""

import json
import os
import re
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from kernelyard import files, runtime
from kernelyard.artifact import Artifact, Format, artifacts_in
from kernelyard.cache import Cache
from kernelyard.errors import InputError, KernelyardError
from kernelyard.names import RUNTIME
from kernelyard.recipe import Target
from kernelyard.runtime import hardware
from kernelyard.smoke import environments
from kernelyard.smoke.receipt import DEPTHS, Evidence, Host, Receipt
from kernelyard.steps import Step, step

# What says which devices a job may use, and where their drivers are.
_PASSED = re.compile(r"\w+_VISIBLE_DEVICES|VK_\w+|ROCM_PATH|ASCEND_\w+")


def binaries_of(target: Target, form: Format, dist: Path) -> list[Artifact]:
    """The artifacts in `dist` that are the recipe's current version of this target."""
    wanted = (target.name, target.platform.name, target.recipe.package.build_number)
    return [
        artifact
        for artifact in artifacts_in(dist)
        if artifact.format == form
        and artifact.name in (target.distribution, target.conda_name)
        and artifact.version == target.library.binary_version
        and (found := artifact.manifest)
        and (found.target, found.platform, found.build_number) == wanted
    ]


def not_built(what: str, target: Target, dist: Path) -> InputError:
    return InputError(
        f"{dist} holds no {what}",
        f"Run `kernelyard build {target.name} --platform {target.platform.name}` first, "
        "or name the folder with --dist.",
    )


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
    tests = files.read_tree(target.library.wrapper_dir / "smoke")
    if not tests:
        raise InputError(
            f"{target.library.wrapper_dir / 'smoke'} holds no tests",
            "Add a pytest file there; docs/recipes.md shows one.",
        )
    has_device = _has_device(target, artifact, required=require_device)
    companions = _companions(target, artifact.format, dist)
    launcher = environments.emulator(cache, target, cpu)
    emulated = " ".join([Path(launcher[0]).name, *([cpu] if cpu else [])]) if launcher else None
    promised = [each.file for each in artifact.manifest.binaries] if artifact.manifest else []
    title = f"Smoke-test {target} {artifact.format}" + (f" under {emulated}" if emulated else "")
    title += f" with Python {artifact.python}" if artifact.python else ""

    with step(cache, title) as current, cache.scratch("smoke") as scratch:
        root, packages = scratch / "fresh env", [artifact, *companions]
        if python:
            interpreter = environments.with_existing(current, python, packages, root)
        elif artifact.format == "wheel":
            interpreter = environments.with_wheels(cache, current, target, packages, root)
        else:
            interpreter = environments.with_conda(cache, target, packages, root)
        if has_device and not python:
            environments.add_device_requirements(current, target, interpreter)
        run = {
            "has_device": has_device,
            "target": target.name,
            "format": artifact.format,
            "root": str(root),
        }
        tests["run.json"] = files.json_bytes(run | {"launcher": launcher, "binaries": promised})
        result, failure = _pytest(current, launcher, interpreter, tests, scratch / "smoke tests")
        selected = [claim["file"] for claim in result["claims"] if claim["what"] == "selected"]
        if failure is None and not selected:
            failure = KernelyardError(
                "no passing test showed which binary the front selects",
                "Call `smoke.selected(front.load())` in a smoke test.",
            )
        receipt = Receipt(
            format=1,
            artifact=artifact.location,
            sha256=artifact.sha256,
            target=target.name,
            platform=target.platform.name,
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            host=Host.here(emulated),
            python=result["python"],
            fresh=python is None,
            installed_with={each.location: each.sha256 for each in companions},
            tests={"passed": 0, "failed": 0, "skipped": 0} | Counter(result["outcomes"]),
            passed=failure is None,
            selected=next(iter(selected), None),
            binaries=[_evidence(file, result["claims"], bool(launcher)) for file in promised],
        )
        receipt.save(dist)
        if failure:
            raise failure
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


def _companions(target: Target, form: Format, dist: Path) -> list[Artifact]:
    library, found = target.library, []
    for wanted in ((library.front, library.front_version), (RUNTIME, runtime.__version__)):
        same = [a for a in artifacts_in(dist) if (a.name, a.version, a.format) == (*wanted, form)]
        if not same:
            raise not_built(f"{form} package of {' '.join(wanted)}", target, dist)
        found.append(same[0])
    return found


def _pytest(
    current: Step,
    launcher: list[str],
    interpreter: environments.Interpreter,
    tests: files.Tree,
    folder: Path,
) -> tuple[dict[str, Any], KernelyardError | None]:
    plugin = Path(__file__).with_name("plugin.py").read_bytes()
    files.write_tree(folder, {"pytest.ini": b"", **tests, "kernelyard_smoke.py": plugin})
    env = {name: value for name, value in os.environ.items() if _PASSED.fullmatch(name)}
    env["PYTHONPATH"] = os.pathsep.join(map(str, [folder, *interpreter.path]))
    env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    failure = None
    try:
        current.run(
            [*launcher, interpreter.python, "-m", "pytest", "-p", "kernelyard_smoke", "-v", "-ra"],
            cwd=folder,
            env=env,
            remedy="The artifact cannot be published until its smoke tests pass on this host.",
        )
    except KernelyardError as error:
        failure = error
    if not (folder / "result.json").exists():
        return {"python": "unknown", "outcomes": [], "claims": []}, failure
    return json.loads((folder / "result.json").read_bytes()), failure


def _evidence(file: str, claims: list[dict[str, Any]], emulated: bool) -> Evidence:
    """The deepest that any passing test reached with this binary."""
    shown = [claim for claim in claims if claim["file"] == file and claim["what"] in DEPTHS]
    best = max(
        [{"what": "unrun", "environment": "real"}, *shown],
        key=lambda claim: (DEPTHS.index(claim["what"]), claim["environment"] == "real"),
    )
    environment = "emulated" if emulated and best["environment"] == "real" else best["environment"]
    return Evidence.model_validate(
        {"file": file, "depth": best["what"], "environment": environment}
    )
