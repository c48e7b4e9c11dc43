"""What a package's Python code might load before its binaries. It is searched, never parsed."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

_IMPORTS = (
    re.compile(rb"import[ \t(_'\"]+(?:module\(['\"])?([\w., ]{1,200})"),
    re.compile(rb"from ([\w.]{1,200}) import"),
)
_LOADERS = (b"CDLL(", b"LoadLibrary(", b"load_library(", b"dlopen(", b"_dynamic_lib(")
_WORD = re.compile(rb"[A-Za-z0-9]+")


@dataclass(frozen=True)
class PythonCode:
    imported: set[bytes] = field(default_factory=set)
    """The words of its import statements."""
    near_loaders: set[bytes] = field(default_factory=set)
    """The words of the files that open libraries."""

    @classmethod
    def union(cls, parts: Iterable["PythonCode"]) -> "PythonCode":
        whole = cls()
        for part in parts:
            whole.imported.update(part.imported)
            whole.near_loaders.update(part.near_loaders)
        return whole

    @property
    def opens_libraries(self) -> bool:
        return bool(self.near_loaders)

    @property
    def opens_globally(self) -> bool:
        return b"global" in self.near_loaders

    def imports(self, module: str) -> bool:
        return self.imported.issuperset(_words(module.encode(errors="replace")))

    def may_open(self, library: str) -> bool:
        """Whether code that opens libraries names this one, or lists a folder."""
        stem = library.partition(".")[0].encode(errors="replace")
        spellings = (_words(stem), _words(stem.removeprefix(b"lib")))
        listing = {b"glob", b"rglob", b"listdir", b"iterdir", b"scandir"} & self.near_loaders
        return bool(listing) or any(map(self.near_loaders.issuperset, spellings))


def read_python(chunks: Iterable[bytes]) -> PythonCode:
    code = PythonCode()
    for source in chunks:
        statements = b" ".join(each for pattern in _IMPORTS for each in pattern.findall(source))
        code.imported.update(_words(statements))
        if b"setdlopenflags(" in source or any(loader in source for loader in _LOADERS):
            code.near_loaders.update(_words(source))
    return code


def _words(text: bytes) -> list[bytes]:
    return _WORD.findall(text.lower())
