"""What can be read from a source tree: its CMake project, licence, version and public API."""

import re
from collections.abc import Iterable
from email.parser import HeaderParser
from pathlib import Path

from kernelyard.errors import InputError

_MAX_READ_BYTES = 1 << 20
_LICENCE_FILE = re.compile(r"(licen[cs]e|copying|copyright|notice)([-._].*)?", re.I)
# Every phrase must be in the text. The first licence that fits is taken.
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
_NOT_DECLARATIONS = re.compile(r'/\*.*?\*/|//[^\n]*|^[ \t]*#(?:\\\n|[^\n])*|"[^"\n]*"', re.S | re.M)
_PROTOTYPE = re.compile(r"[\s*)]([A-Za-z]\w*)\s*\((?!\s*\*)(?:[^(){};]|\([^(){};]*\))*\)[\w\s]*$")


def _text(path: Path) -> str:
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(_MAX_READ_BYTES)


def cmake_project(tree: Path, named: str | None) -> Path:
    """The folder of the outermost CMake project, passing over one that builds Python bindings."""
    lists = sorted(tree.rglob("CMakeLists.txt"), key=lambda path: (len(path.parts), path))
    if named is not None and tree / named / "CMakeLists.txt" in lists:
        return tree / named
    projects = [path for path in lists if re.search(r"^\s*project\s*\(", _text(path), re.I | re.M)]
    found = [path for path in projects if not _BINDINGS.search(_text(path))] or projects or lists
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
    for text in (" ".join(re.findall(r"[^\s*#]+", _text(path).lower())) for path in paths):
        names += [n for n, phrases in _LICENCES.items() if all(p in text for p in phrases)][:1]
    return " AND ".join(dict.fromkeys(names)) or None


def project_version(project: Path) -> str | None:
    pattern = r'^\s*project\s*\([^)]*\bVERSION\s+"?(\d+(?:\.\d+)*)'
    found = re.search(pattern, _text(project / "CMakeLists.txt"), re.I | re.M)
    return found[1] if found else None


def summary(tree: Path, project: Path) -> str | None:
    pattern = r'^\s*project\s*\([^)]*\bDESCRIPTION\s+"([^"$\n]+)"'
    if found := re.search(pattern, _text(project / "CMakeLists.txt"), re.I | re.M):
        return found[1]
    # An sdist that only vendors the project describes something else.
    if project == tree and (tree / "PKG-INFO").is_file():
        return " ".join(
            HeaderParser().parsestr(_text(tree / "PKG-INFO")).get("Summary", "").split()
        )
    return None


def public_headers(project: Path) -> list[Path]:
    """The outermost `include` folder, or else the headers beside the CMakeLists.txt."""
    folders = [path for pattern in ("include", "*/include") for path in project.glob(pattern)]
    return folders[:1] or sorted(project.glob("*.h")) + sorted(project.glob("*.hpp"))


def api(headers: Iterable[Path]) -> tuple[list[str], list[str]]:
    """The C functions that the headers declare, and symbol patterns for all that they declare."""
    functions: set[str] = set()
    namespaces: set[str] = set()
    for header in headers:
        for path in header.rglob("*.h*") if header.is_dir() else [header]:
            text = _NOT_DECLARATIONS.sub(" ", _text(path)) if path.is_file() else ""
            namespaces.update(re.findall(r"(?<!using )\bnamespace\s+(\w+)", text))
            for statement in _file_scope(text).split(";"):
                found = _PROTOTYPE.search(statement[-2000:].rstrip())
                if found and not re.search(r"\b(typedef|static)\b", statement):
                    functions.add(found[1])
    functions = {name for name in functions if not name.isupper()}
    patterns = {
        re.sub(r"^([A-Z]?[a-z0-9]+|[A-Z0-9]+)(_|(?=[A-Z])).+", r"\1\2*", f) for f in functions
    }
    mangled = [f"{len(name)}{name}" for name in sorted(namespaces - {"std", "detail", "internal"})]
    cxx = [f"_Z{kind}{name}*" for name in mangled for kind in ("N", "NK", "T?N")]
    return sorted(functions), sorted(patterns) + cxx


def _file_scope(text: str) -> str:
    """`text` without what braces enclose, but for those of `extern "C"`."""
    kept, hidden = [], list[bool]()
    for piece in re.split(r"(\bextern\s*\{|[{}])", text):
        if piece.endswith("{"):
            hidden.append(piece == "{")
            kept.append(" = ;")
        elif piece == "}":
            del hidden[-1:]
        elif not any(hidden):
            kept.append(piece)
    return "".join(kept)


def native_options(project: Path) -> list[str]:
    """Upstream's options that would tune the build to the machine that compiles it."""
    text = _text(project / "CMakeLists.txt")
    return re.findall(r"^\s*(?i:option)\s*\(\s*((?:\w+_)?NATIVE(?:_ARCH)?)\s", text, re.M)


def cpu_check(project: Path) -> Path | None:
    """A source file that asks the CPU for its features, if any does."""
    asks = re.compile(r"\b(__builtin_cpu_supports|__get_cpuid\w*|__cpuid\w*)\s*\(|\"cpuid\b")
    code = (path for path in sorted(project.rglob("*.[ch]*")) if path.is_file())
    own = (p for p in code if not re.search(r"test|bench|example", str(p.relative_to(project))))
    return next((path for path in own if asks.search(_text(path))), None)
