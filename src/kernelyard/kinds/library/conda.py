"""Conda packages, from rattler-build or conda-build, with the locked packages and no others."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kernelyard.build.sandbox import Sandbox
from kernelyard.errors import InputError
from kernelyard.kinds.library.wheel import COMPILE_REMEDY
from kernelyard.model.toolchain import CondaBuilder, Pin
from kernelyard.plumbing import files
from kernelyard.plumbing.steps import build_environment
from kernelyard.toolchain.install import local_channel
from kernelyard.toolchain.tools import tools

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


def build_conda(sandbox: Sandbox, build: CondaBuild, out: Path) -> None:
    """Build into `out/conda/<subdir>/`."""
    channel, scratch = local_channel(sandbox.cache, build.pins), sandbox.root / "conda"
    scratch.mkdir()
    _BUILDERS[build.builder](sandbox, build, channel, scratch)
    for package in scratch.glob("out/*/*.conda"):
        files.copy(package, out / "conda" / package.parent.name / package.name)


def _rattler_build(sandbox: Sandbox, build: CondaBuild, channel: Path, scratch: Path) -> None:
    command: list[str | Path] = [tools(sandbox.cache) / "bin/rattler-build", "build"]
    command += ["--recipe", build.recipe / "recipe.yaml", "--channel", channel.as_uri()]
    command += ["--output-dir", scratch / "out", "--package-format", f"conda:{_LEVEL}"]
    command += ["--test=skip", "--log-style=plain", "--color=never", "--wrap-log-lines=false"]
    command += [f"--variant={name}={value}" for name, value in build.variant.items()]
    if build.subdir:
        command += ["--target-platform", build.subdir]
    if not build.image:  # The toolchain has unpacked the same packages. A container's user differs.
        files.symlink(scratch / "rattler/pkgs", sandbox.cache.folder("packages"))
    _run(sandbox, build, command, scratch, {"RATTLER_CACHE_DIR": scratch / "rattler"})


def _conda_build(sandbox: Sandbox, build: CondaBuild, channel: Path, scratch: Path) -> None:
    if build.subdir and build.subdir.startswith("win-"):  # It takes the variants for Linux.
        raise InputError("conda-build cannot cross-compile for Windows", "Use rattler-build.")
    # conda does not lock its package cache. So each build unpacks into one of its own, and the
    # first that succeeds leaves it for later builds to read.
    cache = sandbox.cache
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
    _run(sandbox, build, command, scratch, {"PYTHONWARNINGS": "ignore"})
    cache.entry("conda-packages", channel.name, own.replace)


_BUILDERS = {"rattler-build": _rattler_build, "conda-build": _conda_build}


def _run(
    sandbox: Sandbox,
    build: CondaBuild,
    command: list[str | Path],
    scratch: Path,
    own: Mapping[str, str | Path],
) -> None:
    packaging = tools(sandbox.cache)
    env: dict[str, str | Path] = {"HOME": scratch, "XDG_CONFIG_HOME": scratch, **own, **build.env}
    # The recipe that a builder would pack has the values of the vendor's variables, such as keys.
    command = [*command, "--no-include-recipe"]
    # The builders call patchelf, and a container's PATH is known only inside it.
    command = ["sh", "-c", 'PATH="$PATH:$0" exec "$@"', packaging / "bin", *command]
    if build.image is None:
        sandbox.run(command, cwd=scratch, env=env, remedy=_REMEDY)
        return
    env |= {k: v for k, v in build_environment().items() if re.match("CCACHE_|CMAKE_|LC_", k)}
    env["CCACHE_UMASK"] = "000"
    python = packaging / "bin/python"
    sandbox.run_in_image(build.image, python, command, cwd=scratch, env=env, remedy=_REMEDY)
