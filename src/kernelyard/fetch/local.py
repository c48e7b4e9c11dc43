"""Which files a `path` source holds, and which of those its owner has not made public."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path

from kernelyard.errors import InputError
from kernelyard.plumbing import git, secrets
from kernelyard.plumbing.files import NOT_CONTENT

_IGNORED = ("--others", "--ignored", "--exclude-standard", "--directory")


def of_recipes(folder: Path, repository: Path) -> set[Path]:
    """kernelyard's own files in a source folder. An edit to a lock or a test is no new source."""
    recipes = {path.parent for path in repository.glob("recipes/*/toolchain.lock")}
    recipes |= {path.parent for path in repository.glob("recipes/*/package.toml")}
    own = recipes | {repository / "wheels" / recipe.name for recipe in recipes}
    own |= {repository / "recipes/tools.lock", repository / "recipes/package.schema.json"}
    if repository != folder:
        written = (".gitignore", "docs/evidence.json", "docs/support.md")
        own |= {repository / name for name in written}
    return own


def left_by_releases(folder: Path, repository: Path) -> set[Path]:
    """The dist folder, and any sites and virtual environments that lie beside the source."""
    found = {repository / "dist"}
    for top in (folder, repository):
        found |= {path.parent for path in top.glob("*/pyvenv.cfg")}
        # A package may hold a catalogue.json too. A site has more than that, even a half-made one.
        ledgers = (path.parent for path in top.glob("*/catalogue.json"))
        found |= {site for site in ledgers if (site / ".nojekyll").exists()}
        found |= {path.parent for path in top.glob("*/.staging")}
    return found


@dataclass(frozen=True)
class _Walk:
    """What decides on the files below one folder."""

    never: Set[Path]
    unless_tracked: Set[Path]
    tracked: Set[Path]
    """The tracked files, and the folders above them."""
    only_tracked: bool = False
    above: tuple[Path, ...] = ()

    def entering(self, folder: Path) -> "_Walk":
        """git looks neither through a link nor into another repository, so it is asked again."""
        if not is_in_git(folder):
            # An unpacked release ships files that its .gitignore matches, such as `configure`.
            # So outside git, only the hidden ones are left out.
            hidden = {folder / name for name in _matched(folder) if "/." in f"/{name}"}
            return replace(self, never=self.never | hidden)
        ignored = {folder / name for name in git.ls_files(folder, *_IGNORED)}
        tracked = {folder / name for name in _with_folders(git.ls_files(folder))}
        return replace(self, never=self.never | ignored, tracked=self.tracked | tracked)

    def files(self, path: Path) -> Iterator[Path]:
        if path.is_file():
            yield path
        if not path.is_dir():
            return
        if path.resolve() in self.above:
            raise InputError(
                f"{path} links to a folder that holds it", "Remove it, or narrow `include`."
            )
        walk = replace(self, above=(*self.above, path.resolve()))
        if self.above and (path.is_symlink() or (path / ".git").exists()):
            walk = walk.entering(path)
        for child in sorted(path.iterdir()):
            if child.name == ".git" or child in walk.never:
                continue
            if not (walk.only_tracked or child.name in NOT_CONTENT or child in walk.unless_tracked):
                yield from walk.files(child)
            elif child in walk.tracked:
                yield from replace(walk, only_tracked=True).files(child)


def listed(
    folder: Path,
    include: Sequence[str] = (),
    never: Set[Path] = frozenset(),
    unless_tracked: Set[Path] = frozenset(),
) -> dict[str, Path]:
    """By relative path. Links are followed, and what git ignores is left out unless it is named."""
    walk = _Walk(never, unless_tracked, frozenset()).entering(folder)
    found = {}
    for part in [folder / name for name in include] or [folder]:
        is_apart = part != folder and part.is_dir() and not _is_same_checkout(part, folder)
        for path in (walk.entering(part) if is_apart else walk).files(part):
            found[path.relative_to(folder).as_posix()] = path
    return found


def private(folder: Path, include: Sequence[str], paths: Mapping[str, Path]) -> list[str]:
    """Those of the listed files that their owner has neither given to git nor named in `include`.

    To name a folder is to name its files only if all of them are private, as generated ones are.
    """
    found = _untracked(folder, paths) if is_in_git(folder) else _unshared(folder, paths)
    for part in include:
        below = {name for name in paths if f"{name}/".startswith(f"{part}/")}
        if below <= found:
            found -= below
    return sorted(found)


def _untracked(folder: Path, paths: Mapping[str, Path]) -> set[str]:
    """A link counts by its target, which only the source's own repository can vouch for."""
    top = git.top_of(folder.resolve())
    assert top is not None
    tracked = {top / name for name in git.ls_files(top, "--recurse-submodules")}
    return {name for name, path in paths.items() if path.resolve() not in tracked}


def _unshared(folder: Path, paths: Mapping[str, Path]) -> set[str]:
    matched = {folder / name for name in _matched(folder)}
    return {
        name
        for name, path in paths.items()
        if not matched.isdisjoint([path, *path.parents])
        or not path.resolve().is_relative_to(folder.resolve())
        or secrets.is_secret_file(name)
    }


def is_in_git(folder: Path) -> bool:
    """Whether a repository lies around the folder, and does not ignore it."""
    if shutil.which("git") is None or git.top_of(folder.resolve()) is None:
        return False
    return git.git(folder, "check-ignore", "--quiet", ".").returncode == 1 or bool(
        git.git(folder, "ls-files").stdout
    )


def _is_same_checkout(part: Path, folder: Path) -> bool:
    return not part.is_symlink() and git.top_of(part) == git.top_of(folder)


def _matched(folder: Path) -> list[str]:
    """What the .gitignore files match, in a folder that no repository tracks."""
    if shutil.which("git") is None:
        return []
    with tempfile.TemporaryDirectory() as empty:
        git.checked(folder, "init", "--quiet", "--bare", empty)
        said = git.checked(
            folder, f"--git-dir={empty}", "--work-tree=.", "ls-files", "-z", *_IGNORED
        )
    return [name for name in said.split("\0") if name]


def _with_folders(names: Sequence[str]) -> set[str]:
    found = set()
    for name in names:
        while name and name not in found:
            found.add(name)
            name = name.rpartition("/")[0]
    return found
