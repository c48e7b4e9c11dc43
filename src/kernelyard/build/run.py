"""What a build's inputs are, and which tool turns them into each kind of artifact."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Literal

from kernelyard.build import wheel
from kernelyard.build.check import check_all
from kernelyard.build.conda import build_conda
from kernelyard.build.debug import keep_debug_files
from kernelyard.build.once import build_once
from kernelyard.build.place import place
from kernelyard.errors import InputError, KernelyardError
from kernelyard.model.artifact import Artifact
from kernelyard.model.formats import CONDA, WHEEL, Format
from kernelyard.plumbing import files
from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.steps import Step, step
from kernelyard.recipe import Cell, LibrarySpec
from kernelyard.recipe.repository import shared_cmake
from kernelyard.render import pure, render_package
from kernelyard.render.inputs import wrapper_files
from kernelyard.render.manifest import manifest, records
from kernelyard.render.pure import PurePackage
from kernelyard.toolchain.compilers import Toolchain, repackages, require_buildable, toolchain
from kernelyard.toolchain.tools import tools, tools_pins

Builder = Literal["native", "cibuildwheel"]


@dataclass(frozen=True)
class _Backend:
    """How one format is built."""

    binary: Callable[[Cache, Step, Cell, Toolchain, bool, Path, Path], None]
    pure: Callable[[Cache, Step, PurePackage, Path, Path], None]
    can_use_image: bool


def _binary_wheel(
    cache: Cache,
    current: Step,
    cell: Cell,
    locked: Toolchain,
    in_image: bool,
    root: Path,
    out: Path,
) -> None:
    if in_image or not cell.platform.system.has_locked_compilers:
        wheel.build_with_cibuildwheel(cache, current, cell, root, out)
    else:
        wheel.build_native(cache, current, cell, locked, root, out)


def _binary_conda(
    cache: Cache, current: Step, cell: Cell, locked: Toolchain, _: bool, root: Path, out: Path
) -> None:
    variant = {"target_platform": cell.platform.subdir}
    variant |= {"cpython": cell.python.version} if cell.python else {}
    pins = locked.build + locked.host
    build_conda(cache, current, root / cell.conda_recipe, out, pins, variant, locked.variables)


def _pure_wheel(cache: Cache, current: Step, package: PurePackage, root: Path, out: Path) -> None:
    wheel.run_backend(cache, current, root / package.project, out, {})


def _pure_conda(cache: Cache, current: Step, package: PurePackage, root: Path, out: Path) -> None:
    build_conda(cache, current, root / package.conda_recipe, out, tools_pins())


_BACKENDS = {
    WHEEL: _Backend(_binary_wheel, _pure_wheel, can_use_image=True),
    CONDA: _Backend(_binary_conda, _pure_conda, can_use_image=False),
}


def build_all(
    cache: Cache, cells: Sequence[Cell], forms: Sequence[Format], dist: Path, builder: Builder
) -> list[Artifact]:
    """Build the cells, their fronts and the runtime. Nothing starts unless all can be built."""
    wanted = list(product(cells, forms))
    for cell, form in wanted:
        require_buildable(cell, in_image=_uses_image(form, builder))
    built = [a for cell, form in wanted for a in build_cell(cache, cell, form, dist, builder)]
    for library in (*{cell.library.name: cell.library for cell in cells}.values(), None):
        built += [each for form in forms for each in build_pure(cache, library, form, dist)]
    return built


def _uses_image(form: Format, builder: Builder) -> bool:
    return _BACKENDS[form].can_use_image and builder == "cibuildwheel"


def build_cell(
    cache: Cache, cell: Cell, form: Format, dist: Path, builder: Builder = "native"
) -> list[Artifact]:
    """Build and check the cell's binary package, and put it in `dist`."""
    in_image = _uses_image(form, builder)
    require_buildable(cell, in_image=in_image)
    if repackages(cell, in_image=in_image):
        return _repackaged(cache, cell, form, dist)
    locked = toolchain(cell, in_image=in_image)
    described, tree = manifest(cell, locked), _project_tree(cell)

    def make(root: Path, out: Path) -> None:
        place(cache, cell, root, locked)
        # The key was worked out before the files were read.
        if manifest(cell, locked) != described:
            raise KernelyardError(f"the files of {cell} changed as they were read", "Run it again.")
        with step(cache, f"Build {cell} {form}") as current:
            _BACKENDS[form].binary(cache, current, cell, locked, in_image, root, out)
            check_all(out)
            keep_debug_files(cache, out)

    inputs = (
        form.name,
        records(described, cell),
        locked.variables,
        wheel.cibuildwheel_settings() if in_image else None,
    )
    return build_once(cache, tree, inputs, make, dist)


def _repackaged(cache: Cache, cell: Cell, form: Format, dist: Path) -> list[Artifact]:
    def make(root: Path, out: Path) -> None:
        from kernelyard.build.repackage import repackage

        repackage(cache, cell, form, root, out)
        check_all(out)

    inputs = (form.name, manifest(cell, Toolchain()).model_dump(), cell.recipe.model_dump())
    return build_once(cache, render_package(cell), inputs, make, dist)


def build_pure(
    cache: Cache, library: LibrarySpec | None, form: Format, dist: Path
) -> list[Artifact]:
    """Build a library's front or, given none, the runtime."""
    if library is None:
        package, tree = pure.runtime_package(), pure.runtime_files()
    else:
        package = pure.front_package(library)
        _require(library.root / package.project / package.module / "__init__.py")
        tree = files.read_tree(library.root / package.project, package.project)
        tree |= pure.front_files(library)

    def make(root: Path, out: Path) -> None:
        tools(cache)
        with step(cache, f"Build {package.name} {form}") as current:
            _BACKENDS[form].pure(cache, current, package, root, out)

    return build_once(cache, tree, form.name, make, dist)


def _require(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path} does not exist", "docs/recipes.md lists a library's files.")


def _project_tree(cell: Cell) -> dict[str, bytes]:
    """Every file of the repository that the target's build can see."""
    library = cell.library
    _require(library.wrapper_dir / "CMakeLists.txt")
    shared = files.read_tree(shared_cmake(library.root), "cmake")
    return shared | wrapper_files(cell) | render_package(cell)
