"""A Python environment: which one is meant, what is in it, and which tool owns it."""

import os
import re
import shutil
import sys
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

import packaging

from kernelyard.errors import InputError
from kernelyard.model import host
from kernelyard.model.platforms import host_platform
from kernelyard.runtime import child, frameworks
from kernelyard.runtime.host import ThisHost

Installer = Literal["pip", "uv", "conda"]

_WHERE = "answer = sys.prefix, sys.path"
# The interpreter works out its own tags and markers, with our copy of `packaging`.
_ACCEPTS = """
sys.path += arguments
from packaging import markers, tags
answer = list(map(str, tags.sys_tags())), markers.default_environment()
"""
_REMEDY = "Give --python an interpreter of Python 3.10 or later, or an environment's folder."


@dataclass(frozen=True)
class Environment:
    python: Path
    """It need not exist in a conda environment, where conda brings it."""
    prefix: Path
    path: list[str]
    """Its `sys.path`."""

    @classmethod
    def find(cls, named: str | None = None) -> "Environment":
        """The one named, else the active one (conda's base aside), else the tool's own."""
        in_base = os.environ.get("CONDA_DEFAULT_ENV") == "base"
        active = os.environ.get("VIRTUAL_ENV") or (not in_base and os.environ.get("CONDA_PREFIX"))
        chosen = named or active or sys.executable
        # An environment's folder is often called `env`, as a program on PATH is too.
        is_folder = any(Path(chosen, mark).exists() for mark in ("pyvenv.cfg", "conda-meta"))
        program = None if is_folder else shutil.which(chosen)
        if program is None and not Path(chosen).is_dir():
            raise InputError(f"{chosen} is neither a program nor a folder", _REMEDY)
        system, is_conda = host_platform().system, Path(chosen, "conda-meta").is_dir()
        inside = system.venv_python if Path(chosen, "pyvenv.cfg").exists() else system.conda_python
        python = Path(program or Path(chosen, inside)).absolute()
        if not python.exists() and is_conda:
            return cls(python, Path(chosen).absolute(), [])
        prefix, path = _ask(python, _WHERE)
        return cls(python, Path(prefix), [os.path.abspath(entry) for entry in path])

    @property
    def owner(self) -> Installer:
        if (self.prefix / "conda-meta").is_dir():
            return "conda"
        config = self.prefix / "pyvenv.cfg"
        by_uv = config.is_file() and re.search(rb"^uv *=", config.read_bytes(), re.M)
        return "uv" if by_uv and shutil.which("uv") else "pip"

    @cached_property
    def _accepts(self) -> Any:
        return _ask(self.python, _ACCEPTS, str(Path(packaging.__file__).parent.parent))

    @property
    def tags(self) -> list[str]:
        """The wheel tags that it takes, best first."""
        return list(self._accepts[0])

    @property
    def markers(self) -> dict[str, str]:
        return dict(self._accepts[1])

    @cached_property
    def host(self) -> ThisHost:
        """This machine, with the packages that are here."""
        host.cpu_level()  # It words a wrong override.
        return ThisHost(self.path, str(self.prefix))

    @cached_property
    def torch(self) -> frameworks.InstalledTorch | None:
        return frameworks.InstalledTorch.find(self.path)

    def distribution(self, name: str) -> metadata.Distribution | None:
        return next(iter(metadata.distributions(name=name, path=self.path)), None)


def _ask(python: Path, program: str, *arguments: str) -> Any:
    try:
        return child.evaluate([str(python)], program, *arguments)
    except child.ChildError as error:
        raise InputError(f"{python} does not answer as a working Python", _REMEDY) from error
