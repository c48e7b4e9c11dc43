"""Installing artifacts as a user would, into an environment to test them in."""

import shutil
import sys
import venv
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement

from kernelyard import files
from kernelyard.artifact import Artifact
from kernelyard.cache import Cache
from kernelyard.errors import KernelyardError
from kernelyard.platforms import host_platform
from kernelyard.recipe import Target
from kernelyard.steps import Step
from kernelyard.toolchain.compilers import toolchain
from kernelyard.toolchain.install import environment, index_folder, install

_PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-input")
_PIP_REMEDY = "Check the network and the configured index, and the recipe's requirements."


@dataclass(frozen=True)
class Interpreter:
    python: Path
    path: list[Path] = field(default_factory=list)
    """Folders to put on `sys.path`."""


def emulator(cache: Cache, target: Target, cpu: str | None) -> list[str]:
    """The command that runs the target's programs here; empty if they run as they are."""
    machine, foreign = target.platform.machine, target.platform != host_platform()
    if not foreign and cpu is None:
        return []
    qemu = shutil.which(f"qemu-{machine}") or shutil.which(f"qemu-{machine}-static")
    if qemu is None or not target.platform.is_linux:
        raise KernelyardError(
            f"testing {target} here needs qemu-{machine}, on Linux",
            f"Install qemu-user, or run the test on a {target.platform.name} machine.",
        )
    command = [qemu, "-cpu", cpu] if cpu else [qemu]
    if foreign:
        pins = toolchain(target).build
        prefix = environment(cache, f"the toolchain of {target}", host_platform().subdir, pins)
        command += ["-L", str(prefix / f"{machine}-conda-linux-gnu/sysroot")]
    return command


def with_existing(step: Step, python: Path, wheels: Sequence[Artifact], root: Path) -> Interpreter:
    """Our wheels beside an interpreter that has the rest. It needs no network, and is unchanged."""
    command = [*_PIP, "install", "--no-index", "--no-deps", "--no-compile", "--target", str(root)]
    step.run([*command, *(wheel.path for wheel in wheels)], remedy="Build for this platform.")
    return Interpreter(python, [root])


def with_wheels(
    cache: Cache, step: Step, target: Target, wheels: Sequence[Artifact], root: Path
) -> Interpreter:
    paths = [wheel.path for wheel in wheels]
    if target.platform == host_platform():
        venv.create(root, symlinks=True)
        python = root / "bin/python"
        command = [*_PIP, "--python", str(python), "install", "--no-compile"]
        step.run([*command, *paths, "pytest", *target.settings.smoke_requires], remedy=_PIP_REMEDY)
        return Interpreter(python)
    _conda_environment(cache, target, [], root)
    newest = int(target.recipe.toolchain.glibc.split(".")[1])
    tags = [f"--platform=manylinux_2_{n}_{target.platform.machine}" for n in range(17, newest + 1)]
    command = [*_PIP, "install", "--no-compile", "--only-binary=:all:", *tags]
    step.run([*command, "--target", root / "wheels", *paths], remedy=_PIP_REMEDY)
    return Interpreter(root / "bin/python", [root / "wheels"])


def with_conda(
    cache: Cache, target: Target, packages: Sequence[Artifact], root: Path
) -> Interpreter:
    _conda_environment(cache, target, packages, root)
    return Interpreter(root / "bin/python")


def add_device_requirements(step: Step, target: Target, interpreter: Interpreter) -> None:
    """These come from pip under conda too, as they do for users."""
    if target.settings.device_requires:
        command = [*_PIP, "--python", str(interpreter.python), "install", "--no-compile"]
        step.run([*command, *target.settings.device_requires], remedy=_PIP_REMEDY)


def _conda_environment(
    cache: Cache, target: Target, packages: Sequence[Artifact], root: Path
) -> None:
    from kernelyard.toolchain.solve import solve

    needed = map(Requirement, target.settings.smoke_requires)
    specs = ["python", "pytest", *(f"{each.name} {each.specifier}" for each in needed)]
    with cache.scratch("channel") as channel:
        for package in packages:
            files.copy(package.path, channel / package.location.removeprefix("conda/"))
        index_folder(channel)
        specs += [package.name for package in packages]
        # A CUDA package must also load where there is no driver.
        cuda = {"__cuda": target.cuda} if target.cuda else {}
        records = solve(cache, target.platform.subdir, specs, virtual=cuda, first=[channel])
        install(cache, records, target.platform.subdir, root)
