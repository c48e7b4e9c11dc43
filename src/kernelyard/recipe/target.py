"""A library and its targets, and every name that follows from the recipe."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from kernelyard.model import names
from kernelyard.model.platforms import PLATFORMS, Platform
from kernelyard.recipe.model import Recipe, TargetSettings
from kernelyard.runtime.cpu import LEVELS


@dataclass(frozen=True)
class Library:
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

    def targets(self) -> list["Target"]:
        """Every target, on each of its platforms."""
        return [cell for cells in self.variants() for cell in cells]

    def variant(self, variant: str) -> list["Target"]:
        """One target, on each of its platforms."""
        platforms = dict.fromkeys(self.recipe.targets[variant].platforms)
        return [Target(self, variant, PLATFORMS[name]) for name in platforms]

    def variants(self) -> list[list["Target"]]:
        """Every target, as the list of its cells."""
        return [self.variant(variant) for variant in self.recipe.targets]


@dataclass(frozen=True)
class Target:
    """One target on one platform: a cell of the matrix."""

    library: Library
    variant: str
    platform: Platform

    def __str__(self) -> str:
        return f"{self.name} ({self.platform.name})"

    @property
    def name(self) -> str:
        return f"{self.library.name}-{self.variant}"

    @property
    def id(self) -> str:
        """The cell's name in a workflow and in the runners file."""
        return f"{self.name}.{self.platform.name}"

    @property
    def recipe(self) -> Recipe:
        return self.library.recipe

    @cached_property
    def settings(self) -> TargetSettings:
        return self.recipe.settings(self.variant)

    def narrowed(self, devices: Sequence[str]) -> "Target":
        """The same target, with code for only those of its devices that are named."""
        kept = [device for device in self.settings.devices if device in devices]
        if not kept:
            return self
        own = self.recipe.targets[self.variant].model_copy(update={"devices": kept})
        common = self.recipe.build.model_copy(update={"devices": []})
        changes = {"build": common, "targets": self.recipe.targets | {self.variant: own}}
        library = replace(self.library, recipe=self.recipe.model_copy(update=changes))
        return replace(self, library=library)

    @property
    def cuda(self) -> str | None:
        return self.recipe.toolchain.cuda if self.settings.hardware == "cuda" else None

    @property
    def libraries(self) -> list[str]:
        """The conda packages that it links against, beyond the compiler's own."""
        cuda = ["cuda-cudart-dev", f"cuda-version {self.cuda}.*"] if self.cuda else []
        return [*cuda, *self.settings.libraries]

    @property
    def uses_cann(self) -> bool:
        return self.settings.hardware == "ascend" and self.settings.vendor is not None

    @property
    def library_file(self) -> str:
        name = self.settings.library or ""
        return name if self.platform.is_linux else name.removesuffix(".so") + ".dylib"

    @property
    def distribution(self) -> str:
        return names.OURS + self.name

    @property
    def module(self) -> str:
        """The wheel's folder in site-packages."""
        return names.module_of(self.distribution)

    @property
    def conda_name(self) -> str:
        return self.recipe.package.conda_name or self.distribution

    @property
    def conda_build_number(self) -> int:
        """The solver prefers a higher number, so priority counts before rebuilds.

        It sees no hardware but the CPU and CUDA, so it must not prefer a build for any other.
        """
        visible = self.settings.hardware in ("cpu", "cuda")
        return visible * self.settings.priority * 1000 + self.recipe.package.build_number

    def conda_build_string(self, python: str | None = None) -> str:
        """With `python`, such as 312, that of the package for one of the recipe's `pythons`."""
        parts = [self.variant.replace("-", "_"), *([f"py{python}"] if python else [])]
        return "_".join([*parts, str(self.recipe.package.build_number)])

    @property
    def cpu_levels(self) -> list[str]:
        """The x86-64 levels to build, lowest first; none on other machines."""
        if self.platform.machine != "x86_64":
            return []
        return [level for level in LEVELS if level in (self.settings.cpu_levels or LEVELS[:1])]

    @property
    def runner(self) -> str:
        """The kind of machine that tests it: a hosted runner, or a name for its hardware."""
        settings = self.settings
        if settings.hardware == "cpu":
            return self.platform.runner
        only = settings.devices if len(settings.devices) == 1 else []
        return "-".join([self.platform.name, settings.hardware, *only])

    @property
    def glibc(self) -> str:
        vendor = self.settings.vendor
        return (vendor and vendor.glibc) or self.recipe.toolchain.glibc

    @property
    def manylinux(self) -> str:
        return names.manylinux_tag(self.glibc)

    @property
    def project(self) -> str:
        """The rendered wheel project, relative to the repository."""
        return f"wheels/{self.library.name}/{self.name}"

    @property
    def conda_recipe(self) -> str:
        """The rendered conda recipe, relative to the repository."""
        return f"recipes/{self.library.name}/conda/{self.name}"
