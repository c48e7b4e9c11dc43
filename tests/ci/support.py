"""Git repositories, and a stand-in for `gh`."""

import shlex
import sys
from pathlib import Path

from kernelyard import files
from tests.support.commands import run


def git(folder, *words):
    who = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    return run("git", *who, *words, cwd=folder).stdout.strip()


def commit(folder):
    """Commit everything on main, and add an empty branch `site` if the repository is new."""
    is_new = not (folder / ".git").exists()
    if is_new:
        git(folder, "init", "--initial-branch=main")
        git(
            folder,
            "branch",
            "site",
            git(folder, "commit-tree", "-mStart", git(folder, "write-tree")),
        )
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "-mChange")
    return git(folder, "rev-parse", "HEAD")


def install_gh(folder):
    command = shlex.join([sys.executable, str(Path(__file__).with_name("gh.py"))])
    files.write(folder / "gh", f'#!/bin/sh\nexec {command} "$@"\n'.encode())
    (folder / "gh").chmod(0o755)
