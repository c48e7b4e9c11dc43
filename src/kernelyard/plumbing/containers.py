"""Running a command in a container image, on files in the cache."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from kernelyard.plumbing.cache import Cache

REMEDY = (
    "It needs a running Docker or podman (CIBW_CONTAINER_ENGINE chooses) that can get the image."
)

# The image's own user runs the command, since a vendor's files may be readable by no other. What
# it wrote then goes back to whoever owns the folder, as the engine has mapped that user.
_RUN = '"$@"; status=$?; chown -hR --reference="$0" "$0"; exit $status'


def engine() -> str:
    """As cibuildwheel spells it, so perhaps with options after a semicolon."""
    found = "docker" if shutil.which("docker") else "podman"
    return os.environ.get("CIBW_CONTAINER_ENGINE", found)


def chosen(image: str, machine: str) -> str:
    """The image that cibuildwheel is told to use in place of this one, as from a mirror."""
    return os.environ.get(f"CIBW_MANYLINUX_{machine.upper()}_IMAGE", image)


def launcher(
    cache: Cache, image: str, scratch: Path, cwd: Path, env: Mapping[str, str | Path]
) -> list[str]:
    """What to put before a command. The cache is at its own path; `scratch` is written to."""
    program = engine().partition(";")[0].strip()
    words = [program, "run", "--rm", f"--volume={cache.root}:{cache.root}", f"--workdir={cwd}"]
    words += [f"--env={name}={value}" for name, value in env.items()]
    return [*words, "--entrypoint=sh", "--", image, "-c", _RUN, str(scratch)]
