"""Asking CMake, through its file API, which libraries and headers upstream's project has."""

import json
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelyard.authoring.headers import Header
from kernelyard.build.sandbox import Sandbox
from kernelyard.errors import InputError
from kernelyard.kinds.library.place import place
from kernelyard.kinds.library.render import render_package
from kernelyard.plumbing import files
from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.steps import step
from kernelyard.recipe import Cell

_API = ".cmake/api/v1"


@dataclass(frozen=True)
class CMakeLibrary:
    name: str
    is_shared: bool
    needs_shared: list[str]
    """The project's other shared libraries that it depends on."""
    hides_symbols: bool
    """Whether upstream chooses its exports, by a version script or by visibility."""
    uses_openmp: bool


@dataclass(frozen=True)
class Project:
    libraries: list[CMakeLibrary]
    headers: list[Header]
    """Those that its install rules put under `include/`."""


def project(cache: Cache, cell: Cell, cmake: Path, wrapper: bytes) -> Project:
    """Configure `wrapper` as a build of the target would, and see what is in it."""
    with cache.scratch("configure") as root:
        source, build = root / "wheels" / cell.library.name, root / "build"
        files.write_tree(root, files.read_tree(cmake, "cmake"))
        files.write_tree(root, render_package(cell))
        files.write(source / "CMakeLists.txt", wrapper)
        files.write(build / _API / "query/codemodel-v2", b"")
        placed = place(cache, cell, root)
        tools, tree = (placed / "toolchain").readlink() / "bin", (placed / "source").readlink()
        command: list[str | Path] = [tools / "cmake", "-GNinja", "-S", source, "-B", build]
        command += [f"-DCMAKE_MAKE_PROGRAM={tools / 'ninja'}", f"-DKY_TARGET={cell.name}"]
        with step(cache, f"Configure {cell.library.name}") as current:
            Sandbox(cache, current, root, cell.settings.network).run(
                [*command, "-DKY_FORMAT=wheel", f"-DKY_PLATFORM={cell.platform.name}"],
                cwd=root,
                env={},
                remedy="Set upstream's options with --define, add the conda-forge packages that "
                "it needs with --link, or name another --subdir.",
            )
        rules = [rule for each in _replies(build, "directory") for rule in each["installers"]]
        headers = (header for rule in rules for header in _headers(rule, source, tree, build))
        return Project(_libraries(_replies(build, "target")), list(dict.fromkeys(headers)))


def _replies(build: Path, kind: str) -> list[dict[str, Any]]:
    paths = sorted((build / _API / "reply").glob(f"{kind}-*.json"))
    return [json.loads(path.read_bytes()) for path in paths]


def _headers(rule: dict[str, Any], top: Path, tree: Path, build: Path) -> Iterator[Header]:
    """What one install rule puts under `include/`. Its paths may be relative to `top`."""
    inside = re.search(r"(?:^|/)include(?:/|$)(.*)", rule.get("destination", ""))
    if inside is None or rule["type"] not in ("file", "directory", "fileSet"):
        return
    for entry in rule["paths"]:
        is_plain = isinstance(entry, str)
        path = Path(posixpath.normpath(top / (entry if is_plain else entry["from"])))
        installed = Path(inside[1], path.name if is_plain else entry["to"])
        under = installed if rule["type"] == "directory" else installed.parent
        for root in filter(path.is_relative_to, (tree, build)):
            yield Header(path.relative_to(root), under.as_posix(), is_generated=root == build)


def _libraries(targets: list[dict[str, Any]]) -> list[CMakeLibrary]:
    own = [each for each in targets if not each.get("imported")]
    shared = {each["id"]: each["name"] for each in own if each["type"] == "SHARED_LIBRARY"}
    return [
        CMakeLibrary(
            each["name"],
            each["id"] in shared,
            [shared[d["id"]] for d in each.get("dependencies", ()) if d["id"] in shared],
            "version-script" in json.dumps(each.get("link", {}))
            or "-fvisibility=hidden" in json.dumps(each.get("compileGroups", [])),
            bool(re.search(r"-fopenmp(?!-simd)|libgomp\.", json.dumps(each))),
        )
        for each in own
        if each["type"] in ("SHARED_LIBRARY", "STATIC_LIBRARY")
    ]


def choose(found: list[CMakeLibrary], name: str, named: str | None) -> CMakeLibrary:
    """The `named` library, else the one called like the recipe, else the only shared one."""
    if not found:
        raise InputError(
            "upstream's CMake project builds no shared or static library",
            "Turn one on with --define, or name another --subdir.",
        )
    alike = [each for each in found if _plain(each.name) == _plain(name)] or found
    best = [each for each in alike if each.is_shared] or alike
    if named:
        best = [each for each in found if each.name == named]
    if len(best) != 1:
        what = f"no library `{named}`" if named else "several libraries"
        raise InputError(
            f"upstream's CMake project builds {what}",
            f"Pass --cmake-target with one of: {', '.join(each.name for each in found[:20])}.",
        )
    return best[0]


def _plain(name: str) -> str:
    squeezed = name.lower().replace("-", "").replace("_", "")
    return squeezed.removeprefix("lib").removesuffix("shared").removesuffix("static")
