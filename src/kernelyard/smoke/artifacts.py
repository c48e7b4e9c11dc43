"""Which of a dist folder's files a smoke run takes."""

import re
from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from kernelyard.errors import InputError
from kernelyard.kinds.library.names import front_order
from kernelyard.model.artifact import Artifact, artifacts_in
from kernelyard.model.formats import Format
from kernelyard.model.names import RUNTIME
from kernelyard.recipe import Cell


def binaries_of(cell: Cell, forms: Sequence[Format], dist: Path) -> list[Artifact]:
    """The recipe's current version of the cell."""
    package = cell.recipe.package
    wanted = (cell.name, cell.platform.name, cell.axes["python"], package.build_number)
    spellings = (cell.library.binary_version, Version(cell.names.wheel_version).public)
    return [
        artifact
        for form in forms
        for artifact in artifacts_in(dist)
        if artifact.format is form
        and artifact.name in (cell.names.distribution, cell.names.conda_name)
        and artifact.identity.version.public in spellings
        and (found := artifact.manifest)
        and (found.target, found.platform, found.python, found.build_number) == wanted
        and found.version == package.version
    ]


def to_test(
    cells: Sequence[Cell], forms: Sequence[Format], dist: Path, python: str | None = None
) -> list[tuple[Cell, Artifact]]:
    """The cells' artifacts; given a `python`, only those that it can load."""
    loadable = [cell for cell in cells if not python or cell.loads_in(python)]
    found = [(cell, each) for cell in loadable for each in binaries_of(cell, forms, dist)]
    for cell in cells:
        if not any(other.id == cell.id for other, _ in found):
            raise _not_built(f"current artifact of {cell.name} ({cell.platform.name})", cell, dist)
    return found


def companions(cell: Cell, form: Format, dist: Path) -> list[Artifact]:
    """The front and the runtime that are installed with the cell's binary package."""
    if not cell.library.companions:
        return []
    library, pure = cell.library, [each for each in artifacts_in(dist) if each.format is form]
    version, _ = front_order(library, form)
    fronts = [each for each in pure if each.name == library.front and each.version == version]
    # The tool that built the folder may have had an older runtime.
    runtimes = [each for each in pure if each.name == RUNTIME]
    for found, what in ((fronts, f"{library.front} {library.upstream}"), (runtimes, RUNTIME)):
        if not found:
            raise _not_built(f"{form} package of {what}", cell, dist)
    return [max(found, key=lambda each: each.identity.order) for found in (fronts, runtimes)]


def front_code(front: Artifact) -> dict[str, bytes]:
    """What a front installs, by path in site-packages, without its metadata."""
    members = front.members(lambda name: not re.match(r"info/|.*\.dist-info/", name))
    return {name.removeprefix("site-packages/"): content for name, content in members.items()}


def _not_built(what: str, cell: Cell, dist: Path) -> InputError:
    return InputError(
        f"{dist} holds no {what}",
        f"Run `kernelyard build {cell.name} --platform {cell.platform.name}` first, "
        "or name the folder with --dist.",
    )
