"""What a build's inputs are, and which tool turns them into each kind of artifact."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal, get_args

from kernelyard import files
from kernelyard.artifact import Artifact, Format, artifacts_in
from kernelyard.build import wheel
from kernelyard.build.check import check
from kernelyard.build.conda import build_conda
from kernelyard.build.place import place, require_buildable
from kernelyard.cache import Cache
from kernelyard.errors import InputError, KernelyardError
from kernelyard.fetch.source import source_key
from kernelyard.recipe import Library, Target
from kernelyard.recipe.repository import bundled_root
from kernelyard.render import pure, render_target
from kernelyard.render.manifest import manifest
from kernelyard.render.sbom import sbom
from kernelyard.steps import step
from kernelyard.toolchain.compilers import Toolchain, repackages, toolchain, vendor_variables
from kernelyard.toolchain.install import pins_key
from kernelyard.toolchain.tools import tools, tools_pins

Builder = Literal["native", "cibuildwheel"]
BUILDERS: tuple[Builder, ...] = get_args(Builder)


def build_target(
    cache: Cache, target: Target, form: Format, dist: Path, builder: Builder = "native"
) -> list[Artifact]:
    """Build and check the target's binary package, and put it in `dist`."""
    in_container = form == "wheel" and builder == "cibuildwheel"
    require_buildable(target, in_image=in_container)
    if repackages(target, in_image=in_container):
        return _repackaged(cache, target, form, dist)
    tree, locked = _project_tree(target), toolchain(target, in_image=in_container)

    def make(root: Path, out: Path) -> None:
        place(cache, target, root, locked)
        with step(cache, f"Build {target} {form}") as current:
            if form == "conda":
                recipe, subdir = root / target.conda_recipe, target.platform.subdir
                pins = locked.build + locked.host
                build_conda(
                    cache,
                    current,
                    recipe,
                    out,
                    pins=pins,
                    subdir=subdir,
                    env=vendor_variables(target),
                )
            elif in_container or not target.platform.is_linux:
                wheel.build_in_container(cache, current, target, root, out)
            else:
                wheel.build_native(cache, current, target, root, out)
            for artifact in artifacts_in(out):
                check(artifact)

    described = manifest(target, locked)
    inputs = (
        described.model_dump(),
        sbom(described, target.recipe.package),
        [source_key(target.library, each) for each in target.recipe.headers.values()],
        vendor_variables(target),
        target.recipe.package.license_files,
        [pins_key(pins) for pins in (locked.host, *locked.pythons.values())],
        wheel.cibuildwheel_settings() if in_container else None,
    )
    return _build(cache, tree, (form, inputs), make, dist)


def _repackaged(cache: Cache, target: Target, form: Format, dist: Path) -> list[Artifact]:
    def make(root: Path, out: Path) -> None:
        from kernelyard.build.repackage import repackage

        repackage(cache, target, form, root, out)
        for artifact in artifacts_in(out):
            check(artifact)

    inputs = (form, manifest(target, Toolchain([], [])).model_dump(), target.recipe.model_dump())
    return _build(cache, render_target(target.library, target.variant), inputs, make, dist)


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
                build_conda(cache, current, root / package.conda_recipe, out, pins=tools_pins())
            else:
                wheel.run_backend(cache, current, root / package.project, out, {})

    return _build(cache, tree, form, make, dist)


def _require(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path} does not exist", "docs/recipes.md lists a library's files.")


def _project_tree(target: Target) -> dict[str, bytes]:
    """Every file of the repository that the target's build can see."""
    library = target.library
    _require(library.wrapper_dir / "CMakeLists.txt")
    shared = library.root / "cmake"
    if not (shared / "Kernelyard.cmake").exists():
        shared = bundled_root() / "cmake"
    unrelated = {"front", "smoke", *(each.name for each in library.targets())}
    wrapper = {
        f"wheels/{library.name}/{name}": content
        for name, content in files.read_tree(library.wrapper_dir).items()
        if name.partition("/")[0] not in unrelated
    }
    return files.read_tree(shared, "cmake") | wrapper | render_target(library, target.variant)


def _build(
    cache: Cache,
    tree: files.Tree,
    inputs: object,
    make: Callable[[Path, Path], None],
    dist: Path,
) -> list[Artifact]:
    """Run `make` on a private copy of `tree`, unless these inputs have been built before."""

    def digests(folder: Path) -> bytes:
        return files.json_bytes({each.location: each.sha256 for each in artifacts_in(folder)})

    def fill(out: Path) -> None:
        with cache.scratch("build") as root:
            files.write_tree(root, tree)
            make(root, out)
        if not artifacts_in(out):
            raise KernelyardError("the build left no package", "Read the build's log for why.")
        files.write(out / "sha256.json", digests(out))

    def intact(out: Path) -> bool:
        recorded = out / "sha256.json"
        return recorded.is_file() and recorded.read_bytes() == digests(out)

    this_stage = files.read_tree(Path(__file__).parent)
    key = files.digest(dict(tree), inputs, pins_key(tools_pins()), this_stage)
    delivered = []
    for built in artifacts_in(cache.entry("artifacts", key, fill, intact)):
        copy = dist / built.location
        if not copy.is_file() or files.sha256_file(copy) != built.sha256:
            files.copy(built.path, copy)
        delivered.append(Artifact(copy))
    return delivered
