"""A library's public headers, and the C functions that they declare."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from kernelyard.fetch.survey import text_of

_NOT_DECLARATIONS = re.compile(r'/\*.*?\*/|//[^\n]*|^[ \t]*#(?:\\\n|[^\n])*|"[^"\n]*"', re.S | re.M)
_MACRO = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)\(", re.M)
_CALLED = re.compile(r"\b([A-Za-z]\w*)\s*\(\)(?!\s*\()")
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
    paths = (p for each in headers for p in (each.rglob("*.h*") if each.is_dir() else [each]))
    texts = [text_of(path) for path in paths if path.is_file()]
    scopes = [_file_scope(_NOT_DECLARATIONS.sub(" ", text)) for text in texts]
    if any(map(_CXX.search, scopes)):
        return []
    macros = {name for text in texts for name in _MACRO.findall(text)}
    return sorted({name for scope in scopes for name in _declared(scope, macros)})


def _declared(scope: str, macros: set[str]) -> Iterator[str]:
    for statement in scope.split(";"):
        if not re.search(r"\b(typedef|static)\b", statement):
            names = _CALLED.findall(_emptied(statement))
            # Beside another name, one in capitals is a macro that decorates it.
            own = [name for name in names if not name.isupper()]
            yield from own or (name for name in names[-1:] if name not in macros)


def _emptied(statement: str) -> str:
    """`statement` with nothing between its parentheses."""
    kept, depth = [], 0
    for piece in re.split(r"([()])", statement):
        depth -= piece == ")"
        kept += [piece] if depth <= 0 else []
        depth += piece == "("
    return "".join(kept)


def patterns(functions: Iterable[str]) -> list[str]:
    """Their prefixes, as in `fft_*`, so that a later release's additions are exported too."""
    prefix = r"^([A-Z]?[a-z0-9]+(?:_|(?=[A-Z]))|[A-Z0-9]+(?:_|(?=[A-Z][a-z]))).+"
    return sorted({re.sub(prefix, r"\1*", name) for name in functions})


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
