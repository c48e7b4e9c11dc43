"""Trying to load what is installed, each time in a child, where a crash does no harm."""

from dataclasses import dataclass

from kernelyard.doctor.shadows import Problem
from kernelyard.install.environment import Environment
from kernelyard.runtime import child
from kernelyard.runtime.installed import Installed

# Longer than the runtime waits for a driver, so that the runtime's own reason is the one shown.
_DRIVER_WAITS = 4
_PROGRAM = """
import os
module, target = arguments
front = importlib.import_module(module)
if target:
    os.environ[front.library.override] = target
try:
    binary = front.load()
    answer = {"target": binary.target, "path": str(binary.path)}
except ImportError as error:
    answer = {"error": str(front.library.faults.get(target, error))}
"""
_CHECK_SECONDS = 300
_CHECK = """
front, answer = importlib.import_module(arguments[0]), None
try:
    getattr(front, "check_environment", bool)()
except Exception as error:
    answer = str(error) if isinstance(error, ImportError) else f"{front.__name__}: {error!r}"
"""


@dataclass(frozen=True)
class Trial:
    target: str | None = None
    path: str | None = None
    error: str | None = None


def through_front(environment: Environment, module: str, target: str | None = None) -> Trial:
    """What the front's `load()` gives in that environment: for `target`, or by its own choice."""
    python, seconds = [str(environment.python)], _DRIVER_WAITS * child.driver_seconds() + 60
    try:
        return Trial(**child.evaluate(python, _PROGRAM, module, target, seconds=seconds))
    except child.ChildError as error:
        return Trial(error=f"loading it {error}")


def without_front(package: Installed) -> Trial:
    """For a binary package on its own, as a C program would have it."""
    try:
        return Trial(package.target, child.ask(_load, package.locator))
    except child.ChildError as error:
        return Trial(error=f"loading it {error}")


def _load(locator: list[str]) -> str:
    return str(Installed(*locator).load().path)


def front_refusal(environment: Environment, module: str) -> Problem | None:
    """What the front's own `check_environment()`, if it has one, holds against other packages."""
    try:
        said = child.evaluate([str(environment.python)], _CHECK, module, seconds=_CHECK_SECONDS)
    except child.ChildError:
        return None  # Its `load()` has failed in the same way, and that is reported.
    if not said:
        return None
    cause, _, remedy = str(said).partition("\n")
    return Problem(cause, remedy or "Mend that, and run this again.")
