"""Which targets a change affects. A file that nothing here explains affects them all."""

import subprocess
import tomllib
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from kernelyard.errors import InputError
from kernelyard.recipe import Cell, LibrarySpec, Repository

_NO_TARGET = (
    "*.md",
    ".ci/*",
    ".gitignore",
    "benchmarks/*",
    "docs/*",
    "src/kernelyard/publish/*",
    "tests/*",
)

Document = dict[str, Any]


def affected(repository: Repository, cells: Sequence[Cell], since: str) -> list[Cell]:
    """Those of `targets` that differ between the working tree and where it left `since`."""
    root = repository.root
    base = _git(root, "merge-base", "--end-of-options", since, "HEAD").strip()
    listed = _git(root, "diff", "--name-only", "--no-renames", "--relative", "-z", base)
    listed += _git(root, "ls-files", "--others", "--exclude-standard", "-z")
    names = [name for name in listed.split("\0") if name]

    @cache
    def versions(name: str) -> tuple[Document, Document] | None:
        try:
            old = tomllib.loads(_git(root, "show", f"{base}:./{name}"))
            return old, tomllib.loads((root / name).read_text(encoding="utf-8-sig"))
        except (InputError, OSError, ValueError):
            return None

    def touches(name: str, cell: Cell) -> bool:
        owners = [each for each in repository.libraries if _owns(each, root / name)]
        if not owners:
            return not any(fnmatchcase(name, pattern) for pattern in _NO_TARGET)
        if cell.library not in owners:
            return False
        view = _VIEWS.get(name.removeprefix(f"recipes/{cell.library.name}/"))
        if view and (both := versions(name)):
            return view(both[0], cell) != view(both[1], cell)
        rendered_for = {
            each.name
            for each in cell.library.cells()
            if name.startswith((f"{each.project}/", f"{each.conda_recipe}/"))
        }
        return not rendered_for or cell.name in rendered_for

    return [cell for cell in cells if any(touches(name, cell) for name in names)]


def _owns(library: LibrarySpec, path: Path) -> bool:
    sources = (library.recipe.source, *library.recipe.headers.values())
    local = [(library.recipe_dir / each.path).resolve() for each in sources if each.path]
    return any(map(path.is_relative_to, [library.recipe_dir, library.wrapper_dir, *local]))


def _recipe_view(recipe: Document, cell: Cell) -> object:
    return recipe | {"targets": recipe.get("targets", {}).get(cell.target.key)}


def _lock_view(lock: Document, cell: Cell) -> object:
    return {
        key: [(name, lock.get("sha256", {}).get(name)) for name in entry.get("packages", ())]
        for key, entry in lock.get("environments", {}).items()
        if key.startswith(f"{cell.name} {cell.platform.name} ")
    }


# For the files that a library's targets share, the part that one target depends on.
_VIEWS: dict[str, Callable[[Document, Cell], object]] = {
    "package.toml": _recipe_view,
    "toolchain.lock": _lock_view,
}


def _git(root: Path, *words: str) -> str:
    result = subprocess.run(
        ["git", *words], cwd=root, capture_output=True, encoding="utf-8", errors="surrogateescape"
    )
    if result.returncode:
        said = result.stderr.strip().partition("\n")[0] or "they share no history"
        raise InputError(
            f"cannot compare {root} with an earlier commit: {said}",
            "Give --since a commit or a branch, in a clone that has the whole history.",
        )
    return result.stdout
