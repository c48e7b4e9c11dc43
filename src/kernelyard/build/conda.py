"""Conda packages, from conda-build."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernelyard.build.wheel import COMPILE_REMEDY
from kernelyard.plumbing import files
from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.steps import Step
from kernelyard.toolchain.install import local_channel
from kernelyard.toolchain.lock import Pin
from kernelyard.toolchain.tools import tools


def build_conda(
    cache: Cache,
    step: Step,
    recipe: Path,
    out: Path,
    pins: Sequence[Pin],
    variant: Mapping[str, object] | None = None,
    env: Mapping[str, str] | None = None,
) -> None:
    """Build `recipe` into `out/conda/<subdir>/`, from the locked packages and no others."""
    channel = local_channel(cache, pins)
    with cache.scratch("conda") as scratch:
        # conda does not lock its package cache. So each build unpacks into one of its own, and the
        # first that succeeds leaves it for later builds to read.
        own, shared = scratch / "pkgs", cache.path("conda-packages", channel.name)
        settings = {"pkgs_dirs": [str(own), str(shared)], "add_pip_as_python_dependency": False}
        files.write(scratch / ".condarc", json.dumps(settings).encode())
        command: list[str | Path] = [tools(cache) / "bin/conda-build", recipe]
        command += ["--override-channels", "--channel", channel.as_uri()]
        command += ["--croot", scratch / "croot", "--output-folder", scratch / "out"]
        command += ["--error-overlinking", "--no-test", "--no-anaconda-upload"]
        command += ["--package-format", "2", "--zstd-compression-level", "12"]
        if variant:
            command += ["--variants", json.dumps(variant)]
        step.run(
            command,
            cwd=scratch,
            env={
                "HOME": scratch,
                "XDG_CONFIG_HOME": scratch,
                "PYTHONWARNINGS": "ignore",
                **(env or {}),
            },
            remedy=f"{COMPILE_REMEDY} For overlinking, add the library's package to `libraries`, "
            "or its soname to `external`.",
        )
        cache.entry("conda-packages", channel.name, own.replace)
        for package in scratch.glob("out/*/*.conda"):
            files.copy(package, out / "conda" / package.parent.name / package.name)
