"""The git checkout around a recipe repository, which is all that a workflow gets to see."""

from collections.abc import Iterator
from pathlib import Path

from kernelyard.plumbing.files import NOT_CONTENT
from kernelyard.plumbing.git import git, top_of
from kernelyard.recipe import LibrarySpec
from kernelyard.repository import Repository


def default_branch(top: Path) -> str:
    """That of `origin` in a clone, and otherwise the current one, if there is one."""
    remote = git(top, "symbolic-ref", "--short", "refs/remotes/origin/HEAD").stdout
    return (remote.removeprefix("origin/") or git(top, "branch", "--show-current").stdout).strip()


def local_sources(library: LibrarySpec) -> Iterator[tuple[Path, list[str]]]:
    """The folder of each `path` source, with its `include`."""
    for source in library.recipe.sources:
        if source.path:
            yield (library.recipe_dir / source.path).resolve(), source.include


def gaps(repository: Repository) -> Iterator[str]:
    """What the recipes need on this machine that a clone would lack, each with its remedy."""
    top = top_of(repository.root) or repository.root
    for library in repository.libraries:
        for folder, _ in local_sources(library):
            if not folder.is_relative_to(top):
                yield (
                    f"the source of {library.name} is {folder}, outside this git repository. "
                    "Make it a submodule, or pin it by `git`, `url` or `pypi`."
                )
        # The usual .gitignore for Python has `wheels/`.
        ask = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--")
        names = git(top, *ask, library.recipe_dir, library.wrapper_dir).stdout.split("\0")
        if ignored := [n for n in names if n and NOT_CONTENT.isdisjoint(n.split("/"))]:
            more = f" and {len(ignored) - 1} more of its files" * (len(ignored) > 1)
            yield (
                f"{library.name} needs {ignored[0]}{more}, which git ignores. "
                "Narrow .gitignore, or use `git add --force`."
            )
