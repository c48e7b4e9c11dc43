"""Environments that a uv project governs, whose next `uv sync` would undo a plain install."""

import tomllib
from itertools import count
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from kernelyard.errors import InputError
from kernelyard.install.environment import Environment
from kernelyard.install.site import Site
from kernelyard.plumbing.secrets import without_login


def uv_project(environment: Environment, wanted: str) -> Path | None:
    """The folder of the project whose environment this is, unless that is the `wanted` one."""
    folder = environment.prefix.parent
    if environment.prefix.name != ".venv" or not (folder / "pyproject.toml").is_file():
        return None
    settings = _settings(folder)
    name = settings.get("project", {}).get("name")
    is_managed = settings.get("tool", {}).get("uv", {}).get("managed", True)
    return folder if name and is_managed and canonicalize_name(name) != wanted else None


def extras(project: Path, name: str) -> set[str]:
    """Those with which the project depends on a package."""
    try:
        listed = list(map(Requirement, _settings(project)["project"].get("dependencies", [])))
    except InvalidRequirement as error:
        raise InputError(f"{project / 'pyproject.toml'}: {error}", "Correct it.") from error
    return {
        extra for each in listed if canonicalize_name(each.name) == name for extra in each.extras
    }


def uv_add(project: Path, site: Site, index: str, requirement: str) -> list[str]:
    """uv takes a package only from the first index that has it, so none of ours is a stranger's."""
    site.require_lasting("a uv project")
    if not site.serves_folder(index):
        raise InputError(
            f"a uv project needs an index, and {site} answers no folder's address",
            "Use a proxy that serves index.html for a folder, or pass --installer pip.",
        )
    named = f"{_index_name(project, index)}={index}"
    return ["uv", "add", "--project", str(project), "--index", named, requirement]


def _index_name(project: Path, index: str) -> str:
    """One name for each address. uv would point a taken name elsewhere, or rename a known address,
    and either breaks the packages that were added before."""
    listed = _settings(project).get("tool", {}).get("uv", {}).get("index", [])
    taken = {entry["name"]: str(entry.get("url", "")) for entry in listed if "name" in entry}
    for name, url in taken.items():
        address = url if "://" in url else (project / url).resolve().as_uri()
        if without_login(address).rstrip("/") == without_login(index):
            return str(name)
    last = index.rpartition("/")[2]
    stem = "kernelyard" if last == "simple" else f"kernelyard-{canonicalize_name(last)}"
    names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
    return next(name for name in names if name not in taken)


def _settings(project: Path) -> dict[str, Any]:
    path = project / "pyproject.toml"
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path}: {error}", "Correct it, or pass --installer pip.") from error
