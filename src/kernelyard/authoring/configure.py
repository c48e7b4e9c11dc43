"""Asking CMake, through its file API, which libraries upstream's project builds."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelyard import files
from kernelyard.build.place import place
from kernelyard.cache import Cache
from kernelyard.errors import InputError
from kernelyard.recipe import Target
from kernelyard.render import render_target
from kernelyard.steps import step

_API = ".cmake/api/v1"


@dataclass(frozen=True)
class CMakeLibrary:
    name: str
    is_shared: bool
    needs_shared: list[str]
    """The project's other shared libraries that it depends on."""
    has_version_script: bool


def libraries(cache: Cache, target: Target, cmake: Path, wrapper: bytes) -> list[CMakeLibrary]:
    """Configure `wrapper` as a build of the target would, and list the libraries in it."""
    with cache.scratch("configure") as root:
        source = root / "wheels" / target.library.name
        files.write_tree(root, files.read_tree(cmake, "cmake"))
        files.write_tree(root, render_target(target.library, target.variant))
        files.write(source / "CMakeLists.txt", wrapper)
        files.write(root / "build" / _API / "query/codemodel-v2", b"")
        tools = (place(cache, target, root) / "toolchain").readlink() / "bin"
        command: list[str | Path] = [tools / "cmake", "-GNinja", "-S", source, "-B", root / "build"]
        command += [f"-DCMAKE_MAKE_PROGRAM={tools / 'ninja'}", f"-DKY_TARGET={target.name}"]
        with step(cache, f"Configure {target.library.name}") as current:
            current.run(
                [*command, "-DKY_FORMAT=wheel", f"-DKY_PLATFORM={target.platform.name}"],
                remedy="Set upstream's options with --define, add the conda-forge packages that "
                "it needs with --link, or name another --subdir.",
            )
        replies = sorted((root / "build" / _API / "reply").glob("target-*.json"))
        return _describe([json.loads(path.read_bytes()) for path in replies])


def _describe(targets: list[dict[str, Any]]) -> list[CMakeLibrary]:
    own = [each for each in targets if not each.get("imported")]
    shared = {each["id"]: each["name"] for each in own if each["type"] == "SHARED_LIBRARY"}
    return [
        CMakeLibrary(
            each["name"],
            each["id"] in shared,
            [shared[d["id"]] for d in each.get("dependencies", ()) if d["id"] in shared],
            "version-script" in json.dumps(each.get("link", {})),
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
