"""What a project's packages are called. All have the project's name, and differ by version."""

from itertools import product

from kernelyard.model import versions
from kernelyard.model.axes import Python
from kernelyard.model.names import conda_build_string, conda_stem
from kernelyard.recipe import Cell, LibrarySpec, Recipe
from kernelyard.recipe.matrix import CellNames, PythonAbi
from kernelyard.recipe.project import PythonProject
from kernelyard.runtime.versions import is_below


def options(recipe: Recipe) -> PythonProject:
    """The recipe's `[project]` table."""
    assert recipe.project is not None
    return recipe.project


def interpreter(cell: Cell) -> Python:
    """The Python that builds the cell."""
    assert cell.python is not None
    return cell.python


def python_abi(cell: Cell) -> PythonAbi:
    """How the cell's wheel is tagged."""
    project = options(cell.recipe)
    if interpreter(cell).is_free_threaded and project.abi == "abi3":
        return "cpython"  # abi3 is for the Pythons with a GIL.
    if is_below(interpreter(cell).version, project.abi3_from or "0"):
        return "cpython"
    return project.abi


def names(cell: Cell) -> CellNames:
    library, key = cell.library, cell.target.key
    # Every axis is named, so that adding or dropping a version renames nothing.
    labels = [axis.tag for axis in (cell.cuda, cell.torch) if axis]
    return CellNames(
        extra="-".join([key, *labels]),
        groups=(library.name, f"{library.name}-{key}"),
        distribution=library.name,
        wheel_version=_wheel_version(cell),
        conda_name=cell.recipe.package.conda_name or library.name,
        conda_stem=conda_stem(labels, key),
    )


def _wheel_version(cell: Cell) -> str:
    package = cell.recipe.package
    public = versions.spelled(cell.library.upstream, package.post, package.build_number)
    return str(public) if _tags_suffice(cell.library) else f"{public}+{combination(cell)}"


def _tags_suffice(library: LibrarySpec) -> bool:
    """Whether a wheel's tags say all that it asks of a machine, and tell it from the others."""
    settings = [target.settings for target in library.targets()]
    tags = [tag for each in settings for tag in product({*each.platforms}, {*each.pythons})]
    return (
        all(each.hardware == "cpu" and each.cpu_levels in ([], ["x86-64"]) for each in settings)
        and len({cell.torch for cell in library.cells()}) == 1
        and len(tags) == len(set(tags))
    )


def combination(cell: Cell) -> str:
    """The index on a site, and any local version: `cpu.torch214`, or `cu13.sm90.torch214`."""
    key, parts = cell.target.key.replace("-", "."), []
    if cell.cuda:
        parts.append(cell.cuda.tag)
    if not (cell.cuda and key == "cuda"):
        parts.append(key)
    if cell.torch:
        parts.append(cell.torch.tag)
    return ".".join(parts)


def torch_index(cell: Cell) -> str | None:
    if cell.torch is None:
        return None
    return options(cell.recipe).torch_indexes.get(cell.cuda.tag if cell.cuda else "cpu")


def conda_build_number(cell: Cell) -> int:
    """The solver goes by CUDA and torch. Of the rest, it must prefer what runs anywhere."""
    if cell.cuda:
        rank = 3 + cell.cuda.rank
    elif cell.settings.hardware != "cpu":
        rank = 0
    elif cell.cpu_levels in ([], ["x86-64"]):
        rank = 2
    else:
        rank = 1
    return rank * 1000 + cell.recipe.package.build_number


def conda_build(cell: Cell) -> str:
    python = {"cpython": interpreter(cell).digits, "abi3": "abi3", "none": "3"}[python_abi(cell)]
    return conda_build_string(cell.names.conda_stem, python, cell.recipe.package.build_number)
