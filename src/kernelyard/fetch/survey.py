"""What can be read from a source tree: its CMake project, licence, version and options."""

import re
from collections.abc import Iterable, Iterator
from email.parser import HeaderParser
from pathlib import Path

from kernelyard.errors import InputError
from kernelyard.plumbing import files

_MAX_READ_BYTES = 1 << 20
_LICENCE_FILE = re.compile(r"(licen[cs]e|copying|copyright|notice)([-._].*)?", re.I)
# Every phrase must be in the text.
_LICENCES = {
    "Apache-2.0": ("apache license", "version 2.0"),
    "BSL-1.0": ("boost software license",),
    "MPL-2.0": ("mozilla public license version 2.0",),
    "MIT": ("permission is hereby granted, free of charge", "shall be included in all"),
    "BSD-3-Clause": ("redistribution and use in source and binary", "to endorse or promote"),
    "BSD-2-Clause": ("redistribution and use in source and binary",),
    "Zlib": ("altered source versions must be plainly marked",),
}
_BINDINGS = re.compile(r"find_package\s*\(\s*(Python\w*|pybind11|nanobind)\b[^)]*REQUIRED|SKBUILD")
_OPTION = re.compile(
    r'^\s*(?:cmake_dependent_)?option\s*\(\s*(?P<name>\w+)\s+(?:"[^"]*"\s*(?P<off>OFF\b|\)))?',
    re.I | re.M,
)
_UNWANTED = re.compile(
    r"(?!(\w+_)?(NO|DISABLE|SKIP|WITHOUT)_)(\w+_)?"
    r"(NATIVE(_ARCH)?|TESTS?|TESTING|BENCHMARKS?|EXAMPLES?|TOOLS|PROGRAMS|DOCS?)",
    re.I,
)


def text_of(path: Path) -> str:
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(_MAX_READ_BYTES)


def cmake_project(tree: Path, named: str | None) -> Path:
    """The folder of the outermost CMake project, passing over one that builds Python bindings."""
    lists = sorted(tree.rglob("CMakeLists.txt"), key=lambda path: (len(path.parts), path))
    if named is not None and tree / named / "CMakeLists.txt" in lists:
        return tree / named
    projects = [
        path for path in lists if re.search(r"^\s*project\s*\(", text_of(path), re.I | re.M)
    ]
    found = [path for path in projects if not _BINDINGS.search(text_of(path))] or projects or lists
    outermost = [path.parent for path in found if len(path.parts) == len(found[0].parts)]
    if named is None and len(outermost) == 1:
        return outermost[0]
    if not lists:
        raise InputError(
            "the source has no CMakeLists.txt",
            "Name a source that builds with CMake; an sdist sometimes leaves that part out.",
        )
    choices = ", ".join(str(path.parent.relative_to(tree)) for path in (projects or lists)[:10])
    cause = f"no CMakeLists.txt in {named}" if named else "several CMake projects"
    raise InputError(f"the source has {cause}", f"Pass --subdir with one of: {choices}.")


def licence_files(tree: Path, project: Path) -> list[Path]:
    """Those of the project's folder, or else of the nearest folder above it that has any."""
    for folder in (each for each in (project, *project.parents) if each.is_relative_to(tree)):
        found = [p for p in folder.iterdir() if p.is_file() and _LICENCE_FILE.fullmatch(p.name)]
        if found:
            return sorted(found)
    return []


def licence(paths: Iterable[Path]) -> str | None:
    """An SPDX expression for the texts that are well known."""
    names = []
    for text in (" ".join(re.findall(r"[^\s*#]+", text_of(path).lower())) for path in paths):
        found = [n for n, phrases in _LICENCES.items() if all(p in text for p in phrases)]
        # The three clauses hold the two.
        names += [n for n in found if n != "BSD-2-Clause" or "BSD-3-Clause" not in found]
    return " AND ".join(dict.fromkeys(names)) or None


def project_version(project: Path) -> str | None:
    pattern = r'^\s*project\s*\([^)]*\bVERSION\s+"?(\d+(?:\.\d+)*)'
    found = re.search(pattern, text_of(project / "CMakeLists.txt"), re.I | re.M)
    return found[1] if found else None


def summary(tree: Path, project: Path) -> str | None:
    pattern = r'^\s*project\s*\([^)]*\bDESCRIPTION\s+"([^"$\n]+)"'
    if found := re.search(pattern, text_of(project / "CMakeLists.txt"), re.I | re.M):
        return found[1]
    # An sdist that only vendors the project describes something else.
    if project == tree and (tree / "PKG-INFO").is_file():
        return " ".join(
            HeaderParser().parsestr(text_of(tree / "PKG-INFO")).get("Summary", "").split()
        )
    return None


def unwanted_options(project: Path) -> list[str]:
    """Upstream's options that may be on, and tune it to this machine or build more than it."""
    text = text_of(project / "CMakeLists.txt")
    names = (found["name"] for found in _OPTION.finditer(text) if not found["off"])
    return [name for name in dict.fromkeys(names) if _UNWANTED.fullmatch(name)]


def cpu_check(project: Path) -> Path | None:
    """A source file that asks the CPU for its features, if any does."""
    asks = re.compile(r"\b(__builtin_cpu_supports|__get_cpuid\w*|__cpuid\w*)\s*\(|\"cpuid\b")
    return next((p for p in _own_files(project, "*.[ch]*") if asks.search(text_of(p))), None)


def must_be_top_level(project: Path) -> bool:
    """Whether it uses CMAKE_SOURCE_DIR for more than asking whether it is the top-level project."""
    scripts = [*_own_files(project, "CMakeLists.txt"), *_own_files(project, "*.cmake")]
    lines = (line.partition("#")[0] for path in scripts for line in text_of(path).splitlines())
    return any("${CMAKE_SOURCE_DIR}" in line and "STREQUAL" not in line for line in lines)


def _own_files(project: Path, pattern: str) -> list[Path]:
    """Those that are not a test's, a benchmark's or an example's."""
    found = (path for path in sorted(project.rglob(pattern)) if path.is_file())
    return [p for p in found if not re.search(r"test|bench|example", str(p.relative_to(project)))]


def code_in(tree: Path) -> Iterator[str]:
    """The text of each C, C++ and CUDA file."""
    suffixes = (".c", ".cc", ".cpp", ".cxx", ".cu", ".h", ".hh", ".hpp", ".cuh")
    return (text_of(path) for path in files.walk(tree) if path.suffix in suffixes)
