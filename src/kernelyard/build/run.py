"""Having each cell's kind build it, auditing the result, and putting that in the dist folder."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path

from kernelyard.build.check import require_sound
from kernelyard.errors import InputError
from kernelyard.model.artifact import Artifact
from kernelyard.model.formats import Format
from kernelyard.model.toolchain import Builders
from kernelyard.plumbing import files, secrets
from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.steps import logger
from kernelyard.recipe import Cell
from kernelyard.toolchain.compilers import require_buildable, uses_image
from kernelyard.toolchain.missing import prepare

DEFAULT = Builders()


def build_all(
    cache: Cache,
    cells: Sequence[Cell],
    forms: Sequence[Format],
    dist: Path,
    builders: Builders,
    published: Mapping[tuple[str, Format], Artifact] | None = None,
) -> list[Artifact]:
    """Build the cells and their companions. Nothing starts unless all can be built.

    What is `published`, under a cell's title or a companion's name, is copied in place of a build.
    """
    have, wanted = published or {}, list(product(cells, forms))
    for cell, form in wanted:
        if (str(cell), form) not in have:
            _require_no_login(cell)
            prepare(cache, cell, in_image=uses_image(cell, form, builders))
    built = []
    for cell, form in wanted:
        if kept := have.get((str(cell), form)):
            built.append(kept.copied(dist))
        else:
            built += build_cell(cache, cell, form, dist, builders)
    # Libraries share the runtime, and any one of them can build it.
    companions = {name: cell.library for cell in cells for name in cell.library.companions}
    for (name, library), form in product(companions.items(), forms):
        if kept := have.get((name, form)):
            built.append(kept.copied(dist))
        else:
            made = library.kind.build_companion(cache, library, name, form, builders)
            built += [_deliver(artifact, dist) for artifact in made]
    return built


def build_cell(
    cache: Cache, cell: Cell, form: Format, dist: Path, builders: Builders = DEFAULT
) -> list[Artifact]:
    """Build and audit the cell's binary package, and put it in `dist`."""
    require_buildable(cell, in_image=uses_image(cell, form, builders))
    delivered = []
    for artifact in cell.kind.build(cache, cell, form, builders):
        require_sound(cache, artifact)
        _announce(artifact)
        delivered.append(_deliver(artifact, dist))
    return delivered


def _require_no_login(cell: Cell) -> None:
    for requirement in cell.settings.wheel_requires:
        if secrets.masked_urls(requirement) != requirement:
            raise InputError(
                f"`wheel-requires` has a login or a query in {requirement}, and is published",
                "Name the package alone. Its users give their installer the index and the login.",
            )


def _announce(artifact: Artifact) -> None:
    """Read from the manifest, so that a cached package says the same as a new one."""
    manifest = artifact.manifest
    assert manifest is not None
    if manifest.network:
        logger.info("%s was built with the network: %s", artifact.path.name, manifest.network)
    if manifest.changes:
        lines = [f"{change.file}: {change.change}" for change in manifest.changes]
        heading = f"{artifact.path.name} differs from the backend's wheel:"
        logger.info("%s", "\n  ".join([heading, *lines]))


def _deliver(built: Artifact, dist: Path) -> Artifact:
    copy = Artifact(dist / built.location)
    if not copy.path.is_file() or files.sha256_file(copy.path) != built.sha256:
        files.copy(built.path, copy.path)
    if built.debug_archive.exists():
        files.copy(built.debug_archive, copy.debug_archive)
    return copy
