"""What a Python project's files say of it, without running any of its code."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from kernelyard.errors import InputError
from kernelyard.fetch.survey import text_of

_USES_TORCH = re.compile(r"^\s*(from|import)\s+torch\b|find_package\s*\(\s*Torch\b", re.M)
# setuptools tags a wheel abi3 only if `bdist_wheel` is told which Python is the oldest.
_LIMITED_API = re.compile(r"""py[-_]limited[-_]api["']?\s*[:=]\s*["']?cp3(\d+)""")


@dataclass(frozen=True)
class Declared:
    build_requires: list[str]
    """Less torch, since each cell has its own."""
    uses_torch: bool
    version: str | None
    abi: str
    oldest_python: str | None
    """That of an `abi3` wheel."""


def declared(tree: Path) -> Declared:
    if not any((tree / name).is_file() for name in ("pyproject.toml", "setup.py")):
        raise InputError(
            "the source has neither pyproject.toml nor setup.py at its top",
            "Name the folder that `pip install` takes. For a CMake library, leave out --project.",
        )
    document = _document(tree / "pyproject.toml")
    try:
        requires = document.get("build-system", {}).get("requires", ["setuptools"])
        own = without_torch(requires)
        version = document.get("project", {}).get("version")
        api = document.get("tool", {}).get("scikit-build", {}).get("wheel", {}).get("py-api", "")
        is_any_python = re.fullmatch(r"py[23].*", api)
    except (InvalidRequirement, AttributeError, TypeError) as error:
        cause = f"the project's pyproject.toml is not as the standard has it: {error}"
        raise InputError(cause, "Correct it, or patch it.") from error
    names = ("setup.py", "setup.cfg", "pyproject.toml", "CMakeLists.txt")
    scripts = "\n".join(text_of(tree / name) for name in names if (tree / name).is_file())
    limited = re.fullmatch(r"cp3(\d+)", api) or _LIMITED_API.search(scripts)
    return Declared(
        own,
        uses_torch=len(own) < len(requires) or bool(_USES_TORCH.search(scripts)),
        version=version if isinstance(version, str) else None,
        abi="none" if is_any_python else "abi3" if limited else "cpython",
        oldest_python=f"3.{limited[1]}" if limited else None,
    )


def without_torch(requires: list[str]) -> list[str]:
    parsed = map(Requirement, requires)
    return [str(each) for each in parsed if canonicalize_name(each.name) != "torch"]


def _document(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig")) if path.is_file() else {}
    except ValueError as error:
        raise InputError(
            f"cannot read the project's {path.name}: {error}", "Correct it."
        ) from error
