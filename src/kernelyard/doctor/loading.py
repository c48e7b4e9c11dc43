"""Trying to load what is installed, each time in a child, where a crash does no harm."""

import json
import signal
import subprocess
from dataclasses import dataclass

from kernelyard.install.environment import Environment
from kernelyard.runtime import child
from kernelyard.runtime.installed import Installed

# Longer than the runtime waits for a driver, so that the runtime's own reason is the one shown.
_SECONDS = 100
_PROGRAM = """
import importlib, json, os, sys
front = importlib.import_module(sys.argv[1])
if sys.argv[2]:
    os.environ[front.library.override] = sys.argv[2]
try:
    binary = front.load()
    answer = {"target": binary.target, "path": str(binary.path)}
except ImportError as error:
    verdict = front.library.verdicts.get(sys.argv[2], "")
    answer = {"error": verdict.partition("cannot be used: ")[2] or str(error)}
print("\\nkernelyard-doctor:" + json.dumps(answer), flush=True)
"""


@dataclass(frozen=True)
class Trial:
    target: str | None = None
    path: str | None = None
    error: str | None = None


def through_front(environment: Environment, module: str, target: str | None = None) -> Trial:
    """What the front's `load()` gives in that environment: for `target`, or by its own choice."""
    try:
        ran = subprocess.run(
            [environment.python, "-c", _PROGRAM, module, target or ""],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return Trial(error=f"loading it did not end in {_SECONDS} s")
    if ran.returncode < 0:
        return Trial(error=f"loading it crashed Python ({signal.strsignal(-ran.returncode)})")
    _, marked, answer = ran.stdout.rpartition("\nkernelyard-doctor:")
    if marked:
        return Trial(**json.loads(answer.partition("\n")[0]))
    return Trial(error=ran.stderr.strip().rpartition("\n")[2] or f"exit {ran.returncode}")


def without_front(package: Installed) -> Trial:
    """For a binary package on its own, as a C program would have it."""
    try:
        return Trial(package.target, child.ask(_load, package.locator))
    except child.ChildError as error:
        return Trial(error=f"loading it {error}")


def _load(locator: list[str]) -> str:
    return str(Installed(*locator).load().path)
