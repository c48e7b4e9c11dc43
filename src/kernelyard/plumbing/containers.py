"""Running a command in a container image, on files in the cache."""

import os
import shutil
import subprocess
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernelyard.plumbing.cache import Cache

REMEDY = (
    "It needs a running Docker or podman (CIBW_CONTAINER_ENGINE chooses) that can get the image."
)

# The image's own user runs the command, since a vendor's files may be readable by no other. What
# it wrote then goes back to whoever owns the folder, as the engine has mapped that user.
_RUN = '"$@"; status=$?; chown -hR --reference="$0" "$0"; exit $status'
_LABEL = f"kernelyard.run={uuid.uuid4().hex}"
_engines_used: set[str] = set()


def engine() -> str:
    """As cibuildwheel spells it, so perhaps with options after a semicolon."""
    found = "docker" if shutil.which("docker") else "podman"
    return os.environ.get("CIBW_CONTAINER_ENGINE", found)


def chosen(image: str, machine: str) -> str:
    """The image that cibuildwheel is told to use in place of this one, as from a mirror."""
    return os.environ.get(f"CIBW_MANYLINUX_{machine.upper()}_IMAGE", image)


def options(cache: Cache) -> list[str]:
    """For every container that we start. With the cache at its own path, it shares our objects."""
    _engines_used.add(_program())
    return [f"--volume={cache.root}:{cache.root}", f"--label={_LABEL}"]


def launcher(
    cache: Cache,
    image: str,
    scratch: Path,
    cwd: Path,
    env: Mapping[str, str | Path],
    more: Sequence[str] = (),
) -> list[str]:
    """What to put before a command. `scratch` is written to. `more` are the engine's options."""
    words = [_program(), "run", "--rm", *options(cache), *more, f"--workdir={cwd}"]
    words += [f"--env={name}={value}" for name, value in env.items()]
    return [*words, "--entrypoint=sh", "--", image, "-c", _RUN, str(scratch)]


def remove_ours() -> None:
    """A container is its engine's child, and so outlives the command that started it."""
    for program in filter(shutil.which, _engines_used):
        ask = [program, "ps", "--all", "--quiet", f"--filter=label={_LABEL}"]
        if found := subprocess.run(ask, capture_output=True, text=True).stdout.split():
            for verb in (["kill"], ["rm", "--force", "--volumes"]):
                subprocess.run([program, *verb, *found], capture_output=True)


def _program() -> str:
    return engine().partition(";")[0].strip()
