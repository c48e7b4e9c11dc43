"""What a build's inputs are, and which tool turns them into each kind of artifact."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from kernelyard.build import wheel
from kernelyard.build.check import check_all
from kernelyard.build.conda import build_conda
from kernelyard.build.once import build_once
from kernelyard.build.place import place
from kernelyard.errors import InputError
from kernelyard.fetch.source import source_key
from kernelyard.model.artifact import Artifact, Format
from kernelyard.plumbing import files
from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.steps import step
from kernelyard.recipe import Library, Target
from kernelyard.recipe.repository import shared_cmake
from kernelyard.render import pure, render_target
from kernelyard.render.manifest import manifest, records
from kernelyard.toolchain.compilers import Toolchain, repackages, require_buildable, toolchain
from kernelyard.toolchain.install import pins_key
from kernelyard.toolchain.tools import tools, tools_pins

Builder = Literal["native", "cibuildwheel"]


def build_all(
    cache: Cache, targets: Sequence[Target], forms: Sequence[Format], dist: Path, builder: Builder
) -> list[Artifact]:
    """Build the targets, their fronts and the runtime. Nothing starts unless all can be built."""
    cells = [(target, form) for target in targets for form in forms]
    for target, form in cells:
        require_buildable(target, in_image=_uses_image(form, builder))
    built = [a for target, form in cells for a in build_target(cache, target, form, dist, builder)]
    for library in (*{t.library.name: t.library for t in targets}.values(), None):
        built += [each for form in forms for each in build_pure(cache, library, form, dist)]
    return built


def _uses_image(form: Format, builder: Builder) -> bool:
    return form == "wheel" and builder == "cibuildwheel"


def build_target(
    cache: Cache, target: Target, form: Format, dist: Path, builder: Builder = "native"
) -> list[Artifact]:
    """Build and check the target's binary package, and put it in `dist`."""
    in_image = _uses_image(form, builder)
    require_buildable(target, in_image=in_image)
    if repackages(target, in_image=in_image):
        return _repackaged(cache, target, form, dist)
    tree, locked = _project_tree(target), toolchain(target, in_image=in_image)

    def make(root: Path, out: Path) -> None:
        place(cache, target, root, locked)
        with step(cache, f"Build {target} {form}") as current:
            if form == "conda":
                recipe, pins = root / target.conda_recipe, locked.build + locked.host
                subdir = target.platform.subdir
                build_conda(cache, current, recipe, out, pins, subdir, locked.variables)
            elif in_image or not target.platform.is_linux:
                wheel.build_with_cibuildwheel(cache, current, target, root, out)
            else:
                wheel.build_native(cache, current, target, locked, root, out)
            check_all(out)

    inputs = (
        form,
        records(manifest(target, locked), target),
        [source_key(target.library, each) for each in target.recipe.headers.values()],
        locked.variables,
        target.recipe.package.license_files,
        [pins_key(pins) for pins in (locked.host, *locked.pythons.values())],
        wheel.cibuildwheel_settings() if in_image else None,
    )
    return build_once(cache, tree, inputs, make, dist)


def _repackaged(cache: Cache, target: Target, form: Format, dist: Path) -> list[Artifact]:
    def make(root: Path, out: Path) -> None:
        from kernelyard.build.repackage import repackage

        repackage(cache, target, form, root, out)
        check_all(out)

    inputs = (form, manifest(target, Toolchain()).model_dump(), target.recipe.model_dump())
    return build_once(cache, render_target(target.library, target.variant), inputs, make, dist)


def build_pure(cache: Cache, library: Library | None, form: Format, dist: Path) -> list[Artifact]:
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
            if form == "conda":
                build_conda(cache, current, root / package.conda_recipe, out, tools_pins())
            else:
                wheel.run_backend(cache, current, root / package.project, out, {})

    return build_once(cache, tree, form, make, dist)


def _require(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path} does not exist", "docs/recipes.md lists a library's files.")


def _project_tree(target: Target) -> dict[str, bytes]:
    """Every file of the repository that the target's build can see."""
    library = target.library
    _require(library.wrapper_dir / "CMakeLists.txt")
    unrelated = {"front", "smoke", *(each.name for each in library.targets())}
    wrapper = {
        f"wheels/{library.name}/{name}": content
        for name, content in files.read_tree(library.wrapper_dir).items()
        if name.partition("/")[0] not in unrelated
    }
    shared = files.read_tree(shared_cmake(library.root), "cmake")
    return shared | wrapper | render_target(library, target.variant)
