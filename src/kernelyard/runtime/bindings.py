"""The ctypes declarations that a binary package may hold, bound to one of its libraries."""

from __future__ import annotations

import ctypes
from importlib import util
from types import ModuleType

from .installed import Installed, LoadError


def bind(package: Installed, cdll: ctypes.CDLL) -> ModuleType:
    """A module of its own for each library, since several builds may be loaded at once."""
    path = package.native_prefix / "lib" / "kernelyard" / package.target / "api.py"
    if not path.is_file():
        raise LoadError(
            f"this build of {package.target} has no bindings. Upgrade it, or call through `.cdll`."
        )
    spec = util.spec_from_file_location(f"{package.target.replace('-', '_')}_api", path)
    assert spec is not None
    assert spec.loader is not None
    module = util.module_from_spec(spec)
    vars(module)["__cdll__"] = cdll
    spec.loader.exec_module(module)
    return module
