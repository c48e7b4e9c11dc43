"""Git repositories, and a stand-in for `gh`."""

import shlex
import sys
from pathlib import Path

from kernelyard.plumbing import files
from tests.support.git import commit_all, git


def commit(folder):
    """Commit everything on main, and add an empty branch `site` if the repository is new."""
    if not (folder / ".git").exists():
        git(folder, "init", "--initial-branch=main")
        empty = git(folder, "commit-tree", "-mStart", git(folder, "write-tree"))
        git(folder, "branch", "site", empty)
    return commit_all(folder)


def install_gh(folder):
    command = shlex.join([sys.executable, str(Path(__file__).with_name("gh.py"))])
    files.write(folder / "gh", f'#!/bin/sh\nexec {command} "$@"\n'.encode())
    (folder / "gh").chmod(0o755)
