"""Conda packages, from rattler-build or conda-build, with the locked packages and no others."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from kernelyard.build.wheel import COMPILE_REMEDY
from kernelyard.errors import InputError
from kernelyard.plumbing import containers, files
from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.steps import Step, clean_environment
from kernelyard.toolchain.install import local_channel
from kernelyard.toolchain.lock import Pin
from kernelyard.toolchain.tools import tools

CondaBuilder = Literal["rattler-build", "conda-build"]

_REMEDY = (
    f"{COMPILE_REMEDY} For overlinking, add the library's package to `libraries`, "
    "or its soname to `external`."
)
_LEVEL = 12


@dataclass(frozen=True)
class CondaBuild:
    recipe: Path
    pins: Sequence[Pin]
    builder: CondaBuilder
    subdir: str | None = None
    """None for a pure-Python package."""
    variant: Mapping[str, str] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    image: str | None = None
    """The vendor's image to build in."""


def build_conda(cache: Cache, step: Step, build: CondaBuild, out: Path) -> None:
    """Build into `out/conda/<subdir>/`."""
    channel = local_channel(cache, build.pins)
    with cache.scratch("conda") as scratch:
        _BUILDERS[build.builder](cache, step, build, channel, scratch)
        for package in scratch.glob("out/*/*.conda"):
            files.copy(package, out / "conda" / package.parent.name / package.name)


def _rattler_build(
    cache: Cache, step: Step, build: CondaBuild, channel: Path, scratch: Path
) -> None:
    command: list[str | Path] = [tools(cache) / "bin/rattler-build", "build"]
    command += ["--recipe", build.recipe / "recipe.yaml", "--channel", channel.as_uri()]
    command += ["--output-dir", scratch / "out", "--package-format", f"conda:{_LEVEL}"]
    command += ["--test=skip", "--log-style=plain", "--color=never", "--wrap-log-lines=false"]
    command += ["--target-platform", build.subdir] if build.subdir else []
    command += [f"--variant={name}={value}" for name, value in build.variant.items()]
    if not build.image:  # The toolchain has unpacked the same packages. A container's user differs.
        files.symlink(scratch / "rattler/pkgs", cache.folder("packages"))
    _run(cache, step, build, command, scratch, {"RATTLER_CACHE_DIR": scratch / "rattler"})


def _conda_build(cache: Cache, step: Step, build: CondaBuild, channel: Path, scratch: Path) -> None:
    if build.subdir and build.subdir.startswith("win-"):  # It takes the variants for Linux.
        raise InputError("conda-build cannot cross-compile for Windows", "Use rattler-build.")
    # conda does not lock its package cache. So each build unpacks into one of its own, and the
    # first that succeeds leaves it for later builds to read.
    own, shared = scratch / "pkgs", cache.path("conda-packages", channel.name)
    settings = {"pkgs_dirs": [str(own), str(shared)], "add_pip_as_python_dependency": False}
    files.write(scratch / ".condarc", json.dumps(settings).encode())
    command: list[str | Path] = [tools(cache) / "bin/conda-build", build.recipe]
    command += ["--override-channels", "--channel", channel.as_uri()]
    command += ["--croot", scratch / "croot", "--output-folder", scratch / "out"]
    command += ["--error-overlinking", "--no-test", "--no-anaconda-upload"]
    command += ["--package-format", "2", "--zstd-compression-level", str(_LEVEL)]
    if build.subdir:
        command += ["--variants", json.dumps({"target_platform": build.subdir, **build.variant})]
    _run(cache, step, build, command, scratch, {"PYTHONWARNINGS": "ignore"})
    cache.entry("conda-packages", channel.name, own.replace)


_BUILDERS = {"rattler-build": _rattler_build, "conda-build": _conda_build}


def _run(
    cache: Cache,
    step: Step,
    build: CondaBuild,
    command: list[str | Path],
    scratch: Path,
    own: Mapping[str, str | Path],
) -> None:
    env: dict[str, str | Path] = {"HOME": scratch, "XDG_CONFIG_HOME": scratch, **own, **build.env}
    # The builders call patchelf, and a container's PATH is known only inside it.
    command = ["sh", "-c", 'PATH="$PATH:$0" exec "$@"', tools(cache) / "bin", *command]
    if build.image is None:
        step.run(command, cwd=scratch, env=env, remedy=_REMEDY)
        return
    env |= {k: v for k, v in clean_environment().items() if re.match("CCACHE_|CMAKE_|LC_", k)}
    inside = containers.launcher(
        cache, build.image, scratch, scratch, env | {"CCACHE_UMASK": "000"}
    )
    step.run([*inside, *command], remedy=f"{containers.REMEDY} If it compiled: {_REMEDY}")
