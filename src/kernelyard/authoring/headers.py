"""A library's public headers, and the C functions that they declare."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from kernelyard.authoring.survey import text_of

_NOT_DECLARATIONS = re.compile(r'/\*.*?\*/|//[^\n]*|^[ \t]*#(?:\\\n|[^\n])*|"[^"\n]*"', re.S | re.M)
_PROTOTYPE = re.compile(r"[\s*)]([A-Za-z]\w*)\s*\((?!\s*\*)(?:[^(){};]|\([^(){};]*\))*\)[\w\s]*$")
_CXX = re.compile(r"\b(namespace|template|class)\b|::|&\s*\w*\s*[,)]")


@dataclass(frozen=True)
class Header:
    """A file, or a folder of them."""

    path: Path
    """Relative to the source or, if it is generated, to the build folder."""
    under: str = "."
    """Where the file, or what the folder holds, goes in `include/`."""
    is_generated: bool = False


def guess(tree: Path, project: Path, name: str) -> list[Header]:
    """For a project that installs none: `include/`, else those beside it, else those so named."""
    folders = [path for pattern in ("include", "*/include") for path in project.glob(pattern)]
    found = folders[:1] or [*sorted(project.glob("*.h")), *sorted(project.glob("*.hpp"))]
    stem = name.removeprefix("lib")
    if not found and (named := sorted(tree.rglob(f"{stem}.h"), key=lambda p: len(p.parts))):
        found = sorted(named[0].parent.glob(f"{stem}*.h"))
    return [Header(path.relative_to(tree)) for path in found]


def c_functions(headers: Iterable[Path]) -> list[str]:
    """Those that the headers declare; none if they hold C++, whose API cannot be read so."""
    functions = set()
    for header in headers:
        for path in header.rglob("*.h*") if header.is_dir() else [header]:
            text = _NOT_DECLARATIONS.sub(" ", text_of(path)) if path.is_file() else ""
            scope = _file_scope(text)
            if _CXX.search(scope):
                return []
            for statement in scope.split(";"):
                found = _PROTOTYPE.search(statement[-2000:].rstrip())
                if found and not re.search(r"\b(typedef|static)\b", statement):
                    functions.add(found[1])
    return sorted(name for name in functions if not name.isupper())


def patterns(functions: Iterable[str]) -> list[str]:
    """Their prefixes, as in `fft_*`, so that a later release's additions are exported too."""
    prefix = r"^([A-Z]?[a-z0-9]+|[A-Z0-9]+)(_|(?=[A-Z])).+"
    return sorted({re.sub(prefix, r"\1\2*", name) for name in functions})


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
