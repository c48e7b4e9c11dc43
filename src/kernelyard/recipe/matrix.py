"""A library, its targets, and their expansion into cells."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

from kernelyard.model import names
from kernelyard.model.axes import Cuda, Python
from kernelyard.model.platforms import PLATFORMS
from kernelyard.recipe.cell import Cell
from kernelyard.recipe.model import Recipe, TargetSettings


@dataclass(frozen=True)
class LibrarySpec:
    """A library as a repository describes it: its recipe, and the folders beside that."""

    root: Path
    """The repository that holds it."""
    recipe: Recipe

    @property
    def name(self) -> str:
        return self.recipe.package.name

    @property
    def recipe_dir(self) -> Path:
        return self.root / "recipes" / self.name

    @property
    def wrapper_dir(self) -> Path:
        return self.root / "wheels" / self.name

    @property
    def front(self) -> str:
        return names.OURS + self.name

    @property
    def front_module(self) -> str:
        return names.module_of(self.front)

    @property
    def front_version(self) -> str:
        return names.with_post(self.recipe.package.version, self.recipe.package.front_revision)

    @property
    def binary_version(self) -> str:
        return names.with_post(self.recipe.package.version, self.recipe.package.post)

    @property
    def wheel_version(self) -> str:
        """A rebuild is a new version, since pip does not upgrade to a higher build tag, and PyPI
        takes no new file for an old release. conda does go by the build number."""
        package = self.recipe.package
        return names.with_post(package.version, package.post + package.build_number)

    @property
    def front_wheel_version(self) -> str:
        """pip leaves a dependency as it is until what requires it asks for a newer one."""
        package = self.recipe.package
        return names.with_post(package.version, package.front_revision + package.build_number)

    def targets(self) -> list["Target"]:
        return [Target(self, key) for key in self.recipe.targets]

    def cells(self) -> list[Cell]:
        return [cell for target in self.targets() for cell in target.cells()]

    def packages(self) -> dict[str, list[Cell]]:
        """The cells by name. Those of one name share a rendered project, and a front's extra."""
        grouped: dict[str, list[Cell]] = {}
        for cell in self.cells():
            grouped.setdefault(cell.name, []).append(cell)
        return grouped


@dataclass(frozen=True)
class Target:
    """One way to build a library: a `[targets.KEY]` table."""

    library: LibrarySpec
    key: str

    @cached_property
    def settings(self) -> TargetSettings:
        """As written, with its placeholders."""
        return self.library.recipe.settings(self.key)

    def cells(self) -> list[Cell]:
        settings = self.settings
        cudas: list[Cuda | None] = [None]
        if settings.hardware == "cuda":
            every = self.library.recipe.toolchain.cudas
            cudas = [cuda for cuda in every if any(map(cuda.compiles_for, settings.devices))]
        platforms = [PLATFORMS[name] for name in dict.fromkeys(settings.platforms)]
        pythons: list[Python | None] = [*map(Python, settings.pythons)] or [None]
        return [
            Cell(self, platform, cuda, python)
            for cuda, platform, python in product(cudas, platforms, pythons)
        ]


def one_for_each_id(cells: Iterable[Cell]) -> list[Cell]:
    """Cells that differ only in Python share a job in CI, and a row in tables."""
    firsts: dict[str, Cell] = {}
    for cell in cells:
        firsts.setdefault(cell.id, cell)
    return list(firsts.values())
