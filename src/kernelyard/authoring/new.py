"""A first recipe for a CMake library, drafted in a scratch repository and then put in place."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelyard import files, strict
from kernelyard.authoring import configure, survey, templates
from kernelyard.authoring.configure import CMakeLibrary
from kernelyard.authoring.locks import lock_new
from kernelyard.authoring.upstream import Release
from kernelyard.cache import Cache
from kernelyard.errors import InputError
from kernelyard.fetch.source import fetch_source
from kernelyard.manual.schema import SCHEMA_FILE, schema_bytes
from kernelyard.recipe import Library, Recipe
from kernelyard.render import render
from kernelyard.steps import logger

_NOT_SOURCE = {"recipes", "wheels", "dist", "site"}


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
    build: dict[str, Any]
    targets: dict[str, dict[str, Any]]


def require_free(root: Path, name: str) -> None:
    if name == "runtime":
        raise InputError("kernelyard-runtime is the runtime's own name", "Choose another name.")
    for folder in (root / "recipes" / name, root / "wheels" / name):
        if folder.exists():
            raise InputError(
                f"{folder} exists already",
                f"Choose another name, remove it, or run `kernelyard update {name}`.",
            )


def new_library(cache: Cache, root: Path, release: Release, wishes: Wishes) -> list[str]:
    """Write the library into the repository at `root`; return the files that are the packager's."""
    name, cuda = wishes.name, wishes.build.get("hardware") == "cuda"
    with cache.scratch("new") as draft:
        data = _outline(root, release, wishes)
        library = _library(draft, data)
        tree = fetch_source(cache, library, library.recipe.source)
        project = survey.cmake_project(tree, wishes.subdir)
        _describe(data, tree, project, wishes)
        lock_new(cache, _library(draft, data))

        wrapper = templates.wrapper_head(name, project.relative_to(tree).as_posix(), cuda=cuda)
        chosen = _cmake_library(cache, draft, data, wrapper.encode(), wishes)
        headers = survey.public_headers(project)
        functions, exports = survey.api(headers)
        inside = [header.relative_to(tree).as_posix() for header in headers]
        wrapper += templates.wrapper_tail(name, chosen, exports, inside, cuda=cuda)

        if "path" in data["source"]:
            data["source"]["path"] = os.path.relpath(
                release.source["path"], root / "recipes" / name
            )
        library = _library(root, data)
        own = {
            f"recipes/{name}/package.toml": templates.recipe(data),
            f"wheels/{name}/CMakeLists.txt": wrapper.encode(),
            **templates.python_files(library, functions, cuda=cuda),
        }
        derived = files.read_tree(draft) | render(library) | {SCHEMA_FILE: schema_bytes()}
    if not (root / ".gitignore").exists():
        derived[".gitignore"] = templates.IGNORED
    files.write_tree(root, derived | own)
    return list(own)


def _library(root: Path, data: dict[str, Any]) -> Library:
    remedy = "Correct the call; `kernelyard new --help` describes it."
    recipe = strict.validate(Recipe, data, "the new recipe", remedy=remedy)
    return Library(root, recipe)


def _outline(root: Path, release: Release, wishes: Wishes) -> dict[str, Any]:
    """A recipe that is complete enough to fetch its source."""
    source: dict[str, Any] = dict(release.source)
    if "path" in source and root.is_relative_to(folder := Path(source["path"])):
        ours = _NOT_SOURCE if root == folder else {root.relative_to(folder).parts[0]}
        names = sorted(each.name for each in folder.iterdir())
        source["include"] = [each for each in names if each not in ours and each[0] != "."]
    return {
        "format": 1,
        "package": {
            "name": wishes.name,
            "version": release.version or wishes.version or "0",
            "summary": wishes.summary or f"The {wishes.name} library",
            "license": wishes.license or f"LicenseRef-{wishes.name}",
            "license-files": ["LICENSE"],
        },
        "source": source,
        "build": dict(wishes.build),
        "targets": wishes.targets,
    }


def _describe(data: dict[str, Any], tree: Path, project: Path, wishes: Wishes) -> None:
    """Fill in what the source says of itself."""
    package, build = data["package"], data["build"]
    licences = survey.licence_files(tree, project)
    if not licences:
        raise InputError(
            "the source has no licence file, such as LICENSE or COPYING",
            "Every package carries its licence: add it to a copy of the source, and pass --path.",
        )
    package["license-files"] = [path.relative_to(tree).as_posix() for path in licences]
    package["license"] = wishes.license or survey.licence(licences) or package["license"]
    package["summary"] = wishes.summary or survey.summary(tree, project) or package["summary"]
    if package["version"] == "0":
        package["version"] = survey.project_version(project) or "0"
    if wishes.version and "pypi" not in data["source"]:
        package["version"] = wishes.version
    if package["version"] == "0":
        raise InputError("the source does not say which version it is", "Pass --version.")
    if not wishes.license:
        logger.info("Check the licence, which is taken to be %s", package["license"])

    portable = dict.fromkeys(survey.native_options(project), False)
    shared = {"BUILD_SHARED_LIBS": True}
    build["defines"] = shared | portable | build.get("defines", {}) | wishes.defines
    if asking := survey.cpu_check(project):
        build["dispatches"] = True
        logger.info("`dispatches` is set, since %s checks the CPU", asking.relative_to(tree))


def _cmake_library(
    cache: Cache, draft: Path, data: dict[str, Any], wrapper: bytes, wishes: Wishes
) -> CMakeLibrary:
    def find() -> CMakeLibrary:
        found = configure.libraries(cache, _library(draft, data).targets()[0], wrapper)
        return configure.choose(found, wishes.name, wishes.cmake_target)

    chosen = find()
    if chosen.needs_shared and "BUILD_SHARED_LIBS" not in wishes.defines:
        # A package holds one library, so its siblings are linked into it.
        data["build"]["defines"]["BUILD_SHARED_LIBS"] = False
        chosen = find()
    if chosen.needs_shared:
        raise InputError(
            f"{chosen.name} needs upstream's shared {', '.join(chosen.needs_shared)}",
            "Make those static with --define, or name a static --cmake-target.",
        )
    return chosen
