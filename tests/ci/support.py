"""Git repositories, a stand-in for `gh`, and the linters."""

import re
import shlex
import sys
from pathlib import Path

from kernelyard.plumbing import files
from tests.support.commands import run
from tests.support.conda import conda_prefix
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


def moved_into(tiny, folder):
    """The same recipes, in a folder of the repository that has their source."""
    tiny.edit(tiny.recipe, '"../../upstream"', f'"../../{"../" * len(Path(folder).parts)}upstream"')
    (tiny.root / folder).mkdir(parents=True)
    for name in ("recipes", "wheels"):
        (tiny.root / name).rename(tiny.root / folder / name)
    return type(tiny)(tiny.root / folder)


def linters():
    return conda_prefix("actionlint", "shellcheck") / "bin"


def actionlint(folder):
    """It does not know `$/`. Given `./` instead, it checks each call against what is called.

    Nor does it know `queue`, which GitHub added to `concurrency` in May 2026.
    """
    for path in folder.glob(".github/workflows/*"):
        text = path.read_text().replace("uses: $/", "uses: ./")
        path.write_text(re.sub(r"(?m)^ +queue: max\n", "", text))
    git(folder, "init")
    run(linters() / "actionlint", f"-shellcheck={linters() / 'shellcheck'}", cwd=folder)


def zizmor(folder):
    command = Path(sys.executable).with_name("zizmor")
    return run(command, "--offline", "--strict-collection", ".github", cwd=folder).stderr
