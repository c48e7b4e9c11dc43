"""Finding a recipe repository, loading its libraries, and selecting cells from it."""

import fnmatch
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kernelyard.errors import InputError
from kernelyard.kinds.library import kind as library_kind
from kernelyard.kinds.project import kind as project_kind
from kernelyard.model.platforms import Platform
from kernelyard.plumbing import strict
from kernelyard.recipe import Cell, LibrarySpec, Recipe
from kernelyard.recipe.folders import bundled_root

_RECIPES = "recipes/*/package.toml"


def library_at(root: Path, recipe: Recipe) -> LibrarySpec:
    """This is the one place that asks which kind a recipe is."""
    if recipe.project:
        return LibrarySpec(root, recipe, project_kind)
    return LibrarySpec(root, recipe, library_kind)


def named_root(named: Path | None) -> Path | None:
    """The repository that the user has named, by a flag or by a variable."""
    chosen = named or os.environ.get("KERNELYARD_REPO")
    return Path(chosen) if chosen else None


@dataclass(frozen=True)
class Repository:
    root: Path

    @classmethod
    def find(cls, named: Path | None = None) -> "Repository":
        """The one named, else the one around the working directory, else the bundled one."""
        if chosen := named_root(named):
            if not any(chosen.glob(_RECIPES)):
                raise InputError(
                    f"{chosen} holds no {_RECIPES}",
                    "Point --repo or KERNELYARD_REPO at the folder that holds recipes/.",
                )
            return cls(chosen.resolve())
        around = (Path.cwd(), *Path.cwd().parents)
        return cls(next((each for each in around if any(each.glob(_RECIPES))), bundled_root()))

    @cached_property
    def libraries(self) -> list[LibrarySpec]:
        return [self._load(path) for path in sorted(self.root.glob(_RECIPES))]

    def _load(self, path: Path) -> LibrarySpec:
        remedy = "Correct the recipe; docs/recipes.md describes every key."
        recipe = strict.read(Recipe, path, remedy=remedy)
        if recipe.package.name != path.parent.name:
            raise InputError(
                f"{path}: `package.name` is {recipe.package.name!r}, "
                f"but its folder is {path.parent.name!r}",
                "Give both the same name.",
            )
        library = library_at(self.root, recipe)
        if not library.cells():
            raise InputError(f"{path}: `exclude` leaves out every cell", remedy)
        return library

    def select(self, selectors: Sequence[str], platform: Platform | None = None) -> list[Cell]:
        """The cells that the selectors name (all, given none), on one platform or on all."""
        everything = [cell for library in self.libraries for cell in library.cells()]
        chosen = []
        for selector in selectors or ["*"]:
            named = [cell for cell in everything if _matches(cell, selector)]
            if not named:
                names = sorted({name for cell in everything for name in cell.selectors})
                raise InputError(
                    f"no target or library matches `{selector}`{strict.near_miss(selector, names)}",
                    "`kernelyard list` shows them all.",
                )
            here = [cell for cell in named if platform in (None, cell.platform)]
            if platform and selectors and not here:
                others = ", ".join(sorted({cell.platform.name for cell in named}))
                raise InputError(
                    f"`{selector}` has no target for {platform.name}",
                    f"Pass --platform with one of: {others}.",
                )
            chosen += here
        return [cell for cell in everything if cell in chosen]


def _matches(cell: Cell, selector: str) -> bool:
    return any(fnmatch.fnmatchcase(name, selector) for name in cell.selectors)
