"""Asking git about a folder on this machine."""

import os
import subprocess
from pathlib import Path

from kernelyard.errors import KernelyardError

# A checkout that another user owns must not lose its protection, nor run its own hooks.
_GIT = ("git", "-c", "safe.directory=*", "-c", "core.fsmonitor=false")
# Inside a hook of git's, these would turn every command to the repository that runs the hook.
_REDIRECTIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def git(folder: Path, *words: str | Path, given: str = "") -> "subprocess.CompletedProcess[str]":
    """`given` is the command's standard input."""
    return subprocess.run(
        [*_GIT, *words],
        cwd=folder,
        env={name: value for name, value in os.environ.items() if name not in _REDIRECTIONS},
        input=given,
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
    )


def checked(folder: Path, *words: str | Path, given: str = "") -> str:
    result = git(folder, *words, given=given)
    if result.returncode:
        raise KernelyardError(
            f"`git {words[0]}` failed in {folder}: {result.stderr.strip()}",
            "Check that git can read the source's repository, as with `git status`.",
        )
    return result.stdout


def ls_files(folder: Path, *options: str | Path) -> list[str]:
    return [name for name in checked(folder, "ls-files", "-z", *options).split("\0") if name]


def top_of(folder: Path) -> Path | None:
    """The top of the checkout around a folder."""
    return next((above for above in (folder, *folder.parents) if (above / ".git").exists()), None)
