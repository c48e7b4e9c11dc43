"""The contents of a first `package.toml`: what the packager says, then what the source says."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernelyard.authoring import survey, targets
from kernelyard.errors import InputError
from kernelyard.plumbing.steps import logger


@dataclass(frozen=True)
class Wishes:
    """What the packager said. What is None is read from the source."""

    name: str
    version: str | None
    summary: str | None
    license: str | None
    subdir: str | None
    cmake_target: str | None
    defines: dict[str, str]
    link: list[str]
    platforms: list[str]
    cpu_levels: list[str]
    sms: list[str]
    """For CUDA targets, which then take the place of the CPU's."""


@dataclass(frozen=True)
class Facts:
    """What the source says of itself. The defaults serve until it has been fetched."""

    version: str = "0"
    summary: str | None = None
    license: str | None = None
    license_files: list[str] = field(default_factory=lambda: ["LICENSE"])
    defines: dict[str, bool] = field(default_factory=dict)
    dispatches: bool = False
    libraries: list[str] = field(default_factory=list)


def read_facts(tree: Path, project: Path, version: str | None, wishes: Wishes) -> Facts:
    """Of the CMake project at `project`. `version` is the release's, where that is known."""
    licences = survey.licence_files(tree, project)
    if not licences:
        raise InputError(
            "the source has no licence file, such as LICENSE or COPYING",
            "Every package carries its licence: add it to a copy of the source, and pass --path.",
        )
    version = version or survey.project_version(project)
    if version is None:
        raise InputError("the source does not say which version it is", "Pass --version.")
    licence = survey.licence(licences)
    if not wishes.license:
        logger.info("Check the licence, which is taken to be %s", licence or _own_licence(wishes))
    if asking := survey.cpu_check(project):
        logger.info("`dispatches` is set, since %s checks the CPU", asking.relative_to(tree))
    return Facts(
        version=version,
        summary=survey.summary(tree, project),
        license=licence,
        license_files=[path.relative_to(tree).as_posix() for path in licences],
        defines={"BUILD_SHARED_LIBS": True}
        | dict.fromkeys(survey.unwanted_options(project), False),
        dispatches=asking is not None,
    )


def recipe_data(wishes: Wishes, source: Mapping[str, Any], facts: Facts) -> dict[str, Any]:
    name = wishes.name
    if wishes.sms:
        build, variants = targets.per_sm(name, wishes.sms, wishes.platforms, wishes.link)
    else:
        build, variants = targets.cpu(name, wishes.cpu_levels, wishes.platforms)
    settings = {
        "libraries": list(dict.fromkeys([*wishes.link, *facts.libraries])),
        "defines": {**facts.defines, **wishes.defines},
        "dispatches": facts.dispatches,
    }
    return {
        "format": 1,
        "package": {
            "name": name,
            "version": facts.version,
            "summary": wishes.summary or facts.summary or f"The {name} library",
            "license": wishes.license or facts.license or _own_licence(wishes),
            "license-files": facts.license_files,
        },
        "source": dict(source),
        "build": build | {key: value for key, value in settings.items() if value},
        "targets": variants,
    }


def _own_licence(wishes: Wishes) -> str:
    return f"LicenseRef-{wishes.name}"
