"""The short workflows with which a user's repository calls ours.

They are kernelyard's own, with its address in place of `$/`, which means "this repository".
"""

import difflib
import json
import re
from collections.abc import Mapping
from pathlib import Path

from kernelyard.ci import checkout, runners
from kernelyard.errors import InputError, listing
from kernelyard.plumbing import files
from kernelyard.plumbing.git import top_of
from kernelyard.recipe.folders import bundled_root
from kernelyard.repository import Repository

_CALLERS = [f".github/workflows/kernelyard-{name}.yml" for name in ("ci", "release", "yank")]
_PIN = re.compile(r"(\w[\w-]{0,38}/[\w.-]{1,100})@(?!refs/)(\w[\w./+-]{0,254})", re.ASCII)
# `branches` takes patterns, in which most other signs have a meaning.
_BRANCH = re.compile(r"\w[\w./-]*")
_MARK = "# Written by `kernelyard workflows`, which replaces it only if unedited: "


def plan(repository: Repository, pin: str, branch: str | None) -> dict[Path, str]:
    """The text of each caller, and of a runners file if there is none."""
    if not (pinned := _PIN.fullmatch(pin)):
        raise InputError(
            f"--from is {pin!r:.200}, which is not OWNER/REPO@REF",
            "Name kernelyard's repository on GitHub, and after the @ a commit, a tag or a branch.",
        )
    if (top := top_of(repository.root)) is None:
        raise InputError(
            f"{repository.root} is not in a git repository",
            "Run `git init` in the folder that you will push to GitHub.",
        )
    branch = branch or checkout.default_branch(top)
    if not _BRANCH.fullmatch(branch):
        raise InputError(
            f"a workflow cannot name the branch {branch!r}" if branch else "no branch is current",
            "Name your default branch with --branch, in letters, digits and . _ / -",
        )
    folder = repository.root.relative_to(top).as_posix()
    if "${{" in folder or not folder.isprintable():  # GitHub would evaluate it, even in quotes.
        raise InputError(f"a workflow cannot name the folder {folder!r}", "Rename it.")
    runners.read(repository)  # A fault here or in a recipe would stop every run.

    planned = {}
    for name in _CALLERS:
        text = (bundled_root() / name).read_text(encoding="utf-8")
        text = re.sub(r"uses: \$(/\S+)", rf"uses: {pinned[1]}\1@{pinned[2]}", text)
        text = text.replace('branches: ["main"]', f'branches: ["{branch}"]')
        text = text.replace('folder: "."', f"folder: {json.dumps(folder, ensure_ascii=False)}")
        planned[top / name] = _marked(text)
    if not (path := runners.location(repository)).exists():
        planned[path] = runners.STARTER
    return planned


def current_text(path: Path) -> str | None:
    """With plain line endings, since a checkout on Windows changes those and is no edit."""
    return path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else None


def require_unedited(planned: Mapping[Path, str]) -> None:
    """Refuse to replace any file that this command did not leave exactly so."""
    edited = []
    for path, text in planned.items():
        old = current_text(path)
        if old is None or _marked(old.partition("\n")[2]) == old:
            continue
        before, after = (re.sub(rf"^{_MARK}.*\n", "", each).splitlines() for each in (old, text))
        diff = list(difflib.unified_diff(before, after, n=0))[2:]  # Without the files' names.
        if changes := [line for line in diff if line[0] != "@"]:
            edited.append(listing(f"{path} is edited, and would change:", changes, 4))
    if edited:
        raise InputError(
            "\n".join(edited),
            "Nothing was written. To keep your edits, change the `uses:` lines by hand. "
            "To drop them, pass --force.",
        )


def _marked(text: str) -> str:
    return f"{_MARK}{files.digest(text)[:12]}\n{text}"
