"""Installing artifacts as a user would, into an environment to test them in."""

import platform
import shutil
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from kernelyard import files
from kernelyard.artifact import Artifact
from kernelyard.cache import Cache
from kernelyard.errors import KernelyardError
from kernelyard.platforms import host_platform
from kernelyard.recipe import Target
from kernelyard.steps import Step
from kernelyard.toolchain import cann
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


def python_version(python: Path) -> str:
    """Such as 3.12."""
    ask = "import sysconfig; print(sysconfig.get_python_version())"
    return subprocess.run([python, "-c", ask], capture_output=True, text=True).stdout.strip()


def with_existing(step: Step, python: Path, wheels: Sequence[Artifact], root: Path) -> Interpreter:
    """Our wheels beside an interpreter that has the rest. It needs no network, and is unchanged."""
    command = [*_PIP, "install", "--no-index", "--no-deps", "--no-compile", "--target", str(root)]
    command += ["--python-version", wheels[0].python] if wheels[0].python else []
    step.run([*command, *(wheel.path for wheel in wheels)], remedy="Build for this platform.")
    return Interpreter(python, [root])


def with_wheels(
    cache: Cache, step: Step, target: Target, wheels: Sequence[Artifact], root: Path
) -> Interpreter:
    paths = [wheel.path for wheel in wheels]
    version, glibc = wheels[0].python, target.recipe.toolchain.glibc
    wanted = [f"python {version}.*"] if version else []
    if target.platform == host_platform():
        requirements = ["pytest", *target.settings.smoke_requires]
        if version in (None, sysconfig.get_python_version()):
            venv.create(root, symlinks=True)
        else:  # Another Python comes from conda-forge, and so does what the wheel depends on.
            _conda_environment(cache, target, [], root, [*wanted, *target.settings.conda_requires])
            requirements = []
        python = root / "bin/python"
        command = [*_PIP, "--python", str(python), "install", "--no-compile"]
        step.run([*command, *paths, *requirements], remedy=_PIP_REMEDY)
        return Interpreter(python)
    if (found := wheels[0].manifest) and Version(found.glibc or glibc) > Version(glibc):
        raise KernelyardError(
            f"{wheels[0].path.name} needs glibc {found.glibc}, and the emulator has {glibc}",
            f"Run the test on a {target.platform.name} machine.",
        )
    _conda_environment(cache, target, [], root, wanted)
    newest = int(glibc.split(".")[1])
    tags = [f"--platform=manylinux_2_{n}_{target.platform.machine}" for n in range(17, newest + 1)]
    command = [*_PIP, "install", "--no-compile", "--only-binary=:all:", *tags]
    command += ["--python-version", version] if version else []
    step.run([*command, "--target", root / "wheels", *paths], remedy=_PIP_REMEDY)
    return Interpreter(root / "bin/python", [root / "wheels"])


def with_conda(
    cache: Cache, target: Target, packages: Sequence[Artifact], root: Path
) -> Interpreter:
    version = packages[0].python
    exact = [f"{packages[0].name} * *_py{version.replace('.', '')}_*"] if version else []
    _conda_environment(cache, target, packages, root, exact)
    return Interpreter(root / "bin/python")


def add_device_requirements(step: Step, target: Target, interpreter: Interpreter) -> None:
    """These come from pip under conda too, as they do for users. None loads on a stand-in CANN."""
    toolkit = cann.toolkit(target)
    if target.settings.device_requires and not (toolkit and toolkit.is_stand_in):
        command = [*_PIP, "--python", str(interpreter.python), "install", "--no-compile"]
        step.run([*command, *target.settings.device_requires], remedy=_PIP_REMEDY)


def _conda_environment(
    cache: Cache, target: Target, packages: Sequence[Artifact], root: Path, more: Sequence[str]
) -> None:
    from kernelyard.toolchain.solve import solve

    # A requirement that only pins one of the wheel's is met by the conda package's own.
    pinned = {Requirement(each).name for each in target.settings.wheel_requires}
    needed = (r for r in map(Requirement, target.settings.smoke_requires) if r.name not in pinned)
    specs = ["python", "pytest", *more, *(f"{each.name} {each.specifier}" for each in needed)]
    with cache.scratch("channel") as channel:
        for package in packages:
            files.copy(package.path, channel / package.location.removeprefix("conda/"))
        index_folder(channel)
        specs += [package.name for package in packages]
        # A CUDA package must also load where there is no driver.
        cuda = {"__cuda": target.cuda} if target.cuda else {}
        is_here = target.platform == host_platform() and target.platform.is_linux
        glibc = {"__glibc": platform.libc_ver()[1]} if is_here else {}
        records = solve(cache, target.platform.subdir, specs, virtual=cuda | glibc, first=[channel])
        install(cache, records, target.platform.subdir, root)
