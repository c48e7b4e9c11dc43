"""Asking a question in a child process, where a driver that crashes or hangs does no harm.

It also leaves this process free to fork, and to set a driver's variables later.
"""

from __future__ import annotations

import json
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import Any

_MARK = "kernelyard-answer:"
_BEFORE = "import importlib, json, sys\narguments = json.loads(sys.argv[1])\n"
_AFTER = f'\nprint("\\n{_MARK}" + json.dumps(answer), flush=True)'
_CALL = """
sys.path[:], module, name, values = arguments
answer = getattr(importlib.import_module(module), name)(*values)
"""


class ChildError(Exception):
    """The child gave no answer. The message says what happened to it."""


def ask(function: Callable[..., Any], *arguments: object, seconds: float = 60) -> Any:
    """What a module's own `function` returns in a new interpreter. Values travel as JSON."""
    call = [list(map(str, sys.path)), function.__module__, function.__name__, arguments]
    return evaluate([sys.executable, "-S"], _CALL, *call, seconds=seconds)


def evaluate(python: list[str], program: str, *arguments: object, seconds: float = 60) -> Any:
    """What `program` leaves in `answer`, under any interpreter.

    It finds `arguments`, `importlib`, `json` and `sys` defined.
    """
    try:
        child = subprocess.run(
            [*python, "-c", _BEFORE + program + _AFTER, json.dumps(arguments)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise ChildError(f"did not answer in {seconds:.0f} s") from None
    except OSError as error:
        raise ChildError(f"could not be tried: {error}") from None
    if child.returncode < 0:
        raise ChildError(f"crashed ({signal.strsignal(-child.returncode)})")
    for line in child.stdout.splitlines():
        if line.startswith(_MARK):
            return json.loads(line.removeprefix(_MARK))
    last = child.stderr.strip().rpartition("\n")[2]
    raise ChildError(f"failed: {last or f'exit {child.returncode}'}")
