"""Giving a copy of a source the git history that its backend may read.

setuptools-scm and its like take the version from the tags, and the data files from the index.
"""

import os
import shutil
from pathlib import Path

from kernelyard.fetch import local
from kernelyard.plumbing import files, git

_SUBMODULE, _LINK = "160000", "120000"


def checkout_of(folder: Path) -> Path | None:
    """The top of the repository that tracks files in `folder`, if one does."""
    if local.is_in_git(folder) and git.ls_files(folder):
        return git.top_of(folder)
    return None


def history_key(folder: Path) -> str:
    """Changes whenever what git says of the folder does."""
    if checkout_of(folder) is None:
        return ""
    refs = git.git(folder, "show-ref", "--head", "--tags").stdout
    return files.digest(refs, git.ls_files(folder, "--recurse-submodules"))


def last_tag(folder: Path) -> str | None:
    """The nearest tag at or before the checked-out commit that has a digit in it."""
    if checkout_of(folder) is None:
        return None
    said = git.git(folder, "describe", "--tags", "--abbrev=0", "--match=*[0-9]*")
    return said.stdout.strip() or None


def copy_history(top: Path, copy: Path) -> None:
    """Make `copy`, which has some of the files of the checkout `top`, a checkout of its commit.

    It gets none of the original's settings, hooks or remotes, whose addresses may hold a login.
    """
    clone = ("clone", "--quiet", "--bare", "--template=", "--origin=origin")
    git.checked(copy, *clone, "--", top, ".git")
    settings = copy / ".git/config"
    git.checked(copy, "config", "--file", settings, "core.bare", "false")
    git.checked(copy, "config", "--file", settings, "--remove-section", "remote.origin")
    git.checked(copy, "config", "--file", settings, "submodule.active", ".")
    rows = git.ls_files(top, "--stage")
    git.checked(copy, "update-index", "-z", "--index-info", given=_records(rows))
    # What the copy lacks, or holds in place of a link, must not make it look edited.
    unchanged = []
    for row in rows:
        facts, _, name = row.partition("\t")
        original, ours = top / name, copy / name
        if facts.startswith(_SUBMODULE) and ours.is_dir() and (original / ".git").exists():
            copy_history(original, ours)
        elif facts.startswith(_LINK) and original.is_symlink():
            _restore_link(top, copy, name)
            unchanged.append(name)
        elif not ours.exists():
            unchanged.append(name)
    mark = ("update-index", "--assume-unchanged", "-z", "--stdin")
    git.checked(copy, *mark, given=_records(unchanged))


def _restore_link(top: Path, copy: Path, name: str) -> None:
    """The index lists a link, and not the files behind it. So it stays one, where it can."""
    target, ours = (top / name).resolve(), copy / name
    if ours.is_symlink() or not ours.exists() or not target.is_relative_to(top):
        return
    if (inside := copy / target.relative_to(top)).exists():
        if ours.is_dir():
            shutil.rmtree(ours)
        files.symlink(ours, Path(os.path.relpath(inside, ours.parent)))


def _records(lines: list[str]) -> str:
    return "".join(f"{line}\0" for line in lines)
