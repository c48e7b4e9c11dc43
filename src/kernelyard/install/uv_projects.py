"""Environments that a project's lock file governs, which would undo a plain install."""

from pathlib import Path

from kernelyard.errors import InputError
from kernelyard.install.environment import Environment
from kernelyard.install.site import Site

INDEX = "kernelyard"


def uv_project(environment: Environment) -> Path | None:
    """The folder of the uv project whose environment this is, if it is one."""
    folder = environment.prefix.parent
    is_project = all((folder / name).is_file() for name in ("pyproject.toml", "uv.lock"))
    return folder if is_project and environment.prefix.name == ".venv" else None


def uv_add(project: Path, site: Site, index: str, requirement: str) -> list[str]:
    """uv takes a package only from the first index that has it, so none of ours is a stranger's."""
    site.require_lasting("a uv project")
    if not site.serves_folder(index):
        raise InputError(
            f"a uv project needs an index, and {site} answers no folder's address",
            "Use a proxy that serves index.html for a folder, or pass --installer pip.",
        )
    return ["uv", "add", "--project", str(project), "--index", f"{INDEX}={index}", requirement]
