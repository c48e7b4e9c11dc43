"""A first recipe for a CMake library, tried in a scratch repository and then put in place."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernelyard.authoring import configure, headers, templates
from kernelyard.authoring.configure import CMakeLibrary, Project
from kernelyard.authoring.draft import Facts, NewOptions, drafted, read_facts, recipe_data
from kernelyard.authoring.locks import lock_new
from kernelyard.authoring.upstream import Release
from kernelyard.errors import InputError
from kernelyard.fetch import local, survey
from kernelyard.fetch.source import fetch_source
from kernelyard.manual.schema import SCHEMA_FILE, schema_bytes
from kernelyard.model.names import OURS, RUNTIME
from kernelyard.plumbing import files
from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.steps import logger
from kernelyard.recipe import LibrarySpec
from kernelyard.recipe.folders import shared_cmake

_NOT_SOURCE = {"recipes", "wheels", "dist", "site"}


def require_free(root: Path, name: str) -> None:
    if OURS + name == RUNTIME:
        raise InputError(f"{RUNTIME} is the runtime's own name", "Choose another name.")
    for folder in (root / "recipes" / name, root / "wheels" / name):
        if folder.exists():
            raise InputError(
                f"{folder} exists already",
                f"Choose another name, remove it, or run `kernelyard update {name}`.",
            )


def new_library(cache: Cache, root: Path, release: Release, given: NewOptions) -> list[str]:
    """Write the library into the repository at `root`; return the files that are the packager's."""
    name, cuda, source = given.name, bool(given.sms), _source(root, release)
    version = release.version if "pypi" in source else given.version or release.version
    with cache.scratch("new") as scratch:

        def trial(facts: Facts) -> LibrarySpec:
            return drafted(scratch, recipe_data(given, source, facts))

        outline = trial(Facts(version or Facts.version))
        tree = fetch_source(cache, outline, outline.recipe.source)
        project = survey.cmake_project(tree, given.subdir)
        facts = read_facts(tree, project, version, given)
        lock_new(cache, trial(facts))
        inside, top_level = project.relative_to(tree).as_posix(), survey.must_be_top_level(project)
        head = templates.wrapper_head(name, inside, cuda=cuda, top_level=top_level)

        def find(facts: Facts) -> tuple[Project, CMakeLibrary]:
            cell = trial(facts).cells()[0]
            found = configure.project(cache, cell, shared_cmake(root), head.encode())
            return found, configure.choose(found.libraries, name, given.cmake_target)

        configured, chosen = find(facts)
        if chosen.needs_shared and "BUILD_SHARED_LIBS" not in given.defines:
            # A package holds one library, so its siblings are linked into it.
            facts = replace(facts, defines=facts.defines | {"BUILD_SHARED_LIBS": False})
            configured, chosen = find(facts)
        if chosen.uses_openmp:
            facts = replace(facts, libraries=["libgomp"])
            lock_new(cache, trial(facts))
        lock = files.read_tree(scratch)
    if chosen.needs_shared:
        raise InputError(
            f"{chosen.name} needs upstream's shared {', '.join(chosen.needs_shared)}",
            "Make those static with --define, or name a static --cmake-target.",
        )

    if "path" in source:
        source |= {"path": os.path.relpath(source["path"], root / "recipes" / name)}
    data = recipe_data(given, source, facts)
    library, public = drafted(root, data), configured.headers or headers.guess(tree, project, name)
    if not (configured.headers or cuda):
        logger.info("Check the headers in the wrapper, since upstream installs none")
    functions = headers.c_functions(tree / each.path for each in public if not each.is_generated)
    tail = templates.wrapper_tail(name, chosen, headers.patterns(functions), public, cuda=cuda)
    own = {
        f"recipes/{name}/package.toml": templates.recipe(data),
        f"wheels/{name}/CMakeLists.txt": (head + tail).encode(),
        **templates.python_files(library, functions, cuda=cuda),
    }
    put_in_place(root, lock | library.kind.render(library) | own)
    return list(own)


def put_in_place(root: Path, tree: files.Tree) -> None:
    ignored = {} if (root / ".gitignore").exists() else {".gitignore": templates.IGNORED}
    files.write_tree(root, {SCHEMA_FILE: schema_bytes(), **ignored, **tree})


def _source(root: Path, release: Release) -> dict[str, Any]:
    """The `[source]` table. A folder that holds the repository is taken without it."""
    source: dict[str, Any] = dict(release.source)
    if "path" in source and root.is_relative_to(folder := Path(source["path"])):
        ours = _NOT_SOURCE if root == folder else {root.relative_to(folder).parts[0]}
        # To name a file in `include` is to vouch for it, so only what is public is named.
        listed = local.listed(folder, never={folder / name for name in ours})
        public = listed.keys() - local.private(folder, (), listed) or listed.keys()
        tops = {name.partition("/")[0] for name in public}
        source["include"] = sorted(top for top in tops if top[0] != ".")
        if left := sorted({n.partition("/")[0] for n in listed if n[0] != "."} - tops):
            logger.info("Left out of `include`, since git does not track them: %s", ", ".join(left))
    return source
