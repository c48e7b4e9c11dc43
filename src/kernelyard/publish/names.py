"""Whether a destination can take a file under its name. That is known before any test."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from packaging.version import Version

from kernelyard import runtime
from kernelyard.errors import KernelyardError
from kernelyard.model.artifact import Artifact
from kernelyard.model.formats import CONDA, WHEEL, Format
from kernelyard.model.names import RUNTIME, upstream_of
from kernelyard.model.toolchain import Toolchain
from kernelyard.publish import contents, sameness
from kernelyard.publish.published import PublishedFile
from kernelyard.recipe import Cell
from kernelyard.render.inputs import change_since
from kernelyard.render.manifest import manifest

RAISE = "To publish a rebuild, raise `build-number` in the recipe; for a front, `front-revision`."


def published_as(
    cell: Cell, form: Format, present: Sequence[PublishedFile], scratch: Path
) -> tuple[PublishedFile | None, str | None]:
    """The file that has the cell's name and, if it was made from other inputs, what has changed."""
    library, package = cell.library, cell.recipe.package
    name, version = (
        (cell.names.distribution, cell.names.wheel_version)
        if form is WHEEL
        else (cell.names.conda_name, library.binary_version)
    )
    wanted = (form, name, Version(version), package.build_number, cell.platform)
    for each in present:
        named = each.identity
        if (named.format, named.name, named.version, named.build, named.platform) != wanted:
            continue
        if form is CONDA and not named.series[-1].startswith(f"{cell.names.conda_stem}_"):
            continue  # Another target's build of the same package, which need not be read.
        built = each.manifest(scratch)
        if built and (built.target, built.python) == (cell.name, cell.axes["python"]):
            return each, change_since(built, cell, manifest(cell, Toolchain()), is_published=True)
    return None, None


def published_runtime(form: Format, present: Sequence[PublishedFile]) -> PublishedFile | None:
    """The destination's file of this tool's runtime."""
    wanted = (form, RUNTIME, Version(runtime.__version__))
    named = ((each, each.identity) for each in present)
    return next((each for each, n in named if (n.format, n.name, n.version) == wanted), None)


def reusable(
    cells: Sequence[Cell],
    forms: Sequence[Format],
    present: Sequence[PublishedFile],
    scratch: Path,
    *,
    refuses_changed: bool = False,
) -> dict[tuple[str, Format], Artifact]:
    """What need not be built, in the form that `build_all` takes.

    With `refuses_changed`, it raises for a cell whose name is taken by a file of other inputs.
    """
    found = {}
    for form in forms:
        if taken := published_runtime(form, present):
            found[RUNTIME, form] = taken.opened(scratch)
        for cell in cells:
            taken, change = published_as(cell, form, present, scratch)
            if taken and not change:
                found[str(cell), form] = taken.opened(scratch)
            elif taken and refuses_changed:
                raise KernelyardError(f"{taken.location} is already published, and {change}", RAISE)
    return found


def is_published(artifact: Artifact, present: Sequence[PublishedFile], scratch: Path) -> bool:
    """Whether the destination has it. Raises if it has not, and cannot take it under this name."""
    own = artifact.identity
    if taken := next((each for each in present if each.location == artifact.location), None):
        if not (
            taken.sha256 == artifact.sha256
            or (taken.content and taken.content == contents.content_digest(artifact))
            or sameness.stands_for(taken.opened(scratch), artifact)
        ):
            raise KernelyardError("it is already published with other bytes", RAISE)
        return True
    for each in present:
        other = each.identity
        is_sibling = (other.name, other.version) == (own.name, own.version)
        if is_sibling and each.closes and each.closes < datetime.now(UTC):
            cause = f"the index took no more files for {own.name} {own.version} after"
            raise KernelyardError(f"{cause} {each.closes:%Y-%m-%d}", RAISE)
        is_same_release = upstream_of(other.version) == upstream_of(own.version)
        if other.series == own.series and is_same_release and other.order > own.order:
            raise KernelyardError(f"installers would prefer {each.location} to it", RAISE)
    return False


def superseded(artifacts: Sequence[Artifact]) -> list[Artifact]:
    """Those of which the same folder has a later build. They are left over from earlier runs."""
    return [
        each
        for each in artifacts
        if any(
            other.identity.series == each.identity.series
            and other.identity.order > each.identity.order
            for other in artifacts
        )
    ]
