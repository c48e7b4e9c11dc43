"""Which of a dist folder's files a smoke run takes."""

from collections.abc import Sequence
from pathlib import Path

from kernelyard import runtime
from kernelyard.errors import InputError
from kernelyard.model.artifact import Artifact, Format, artifacts_in
from kernelyard.model.names import RUNTIME
from kernelyard.recipe import Target


def binaries_of(
    target: Target, forms: Sequence[Format], dist: Path, python: str | None = None
) -> list[Artifact]:
    """The recipe's current version of the target; given a `python`, only what that can load."""
    wanted = (target.name, target.platform.name, target.recipe.package.build_number)
    found = [
        artifact
        for form in forms
        for artifact in artifacts_in(dist)
        if artifact.format == form
        and artifact.name in (target.distribution, target.conda_name)
        and artifact.version == target.library.binary_version
        and (python is None or artifact.python in (None, python))
        and (manifest := artifact.manifest)
        and (manifest.target, manifest.platform, manifest.build_number) == wanted
    ]
    if not found:
        raise _not_built(f"current artifact of {target}", target, dist)
    return found


def companions(target: Target, form: Format, dist: Path) -> list[Artifact]:
    """The front and the runtime that are installed with the target's binary package."""
    library, found = target.library, []
    for wanted in ((library.front, library.front_version), (RUNTIME, runtime.__version__)):
        same = [a for a in artifacts_in(dist) if (a.name, a.version, a.format) == (*wanted, form)]
        if not same:
            raise _not_built(f"{form} package of {' '.join(wanted)}", target, dist)
        found.append(same[0])
    return found


def _not_built(what: str, target: Target, dist: Path) -> InputError:
    return InputError(
        f"{dist} holds no {what}",
        f"Run `kernelyard build {target.name} --platform {target.platform.name}` first, "
        "or name the folder with --dist.",
    )
