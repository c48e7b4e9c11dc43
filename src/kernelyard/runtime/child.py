"""Asking a question in a child process, where a driver that crashes or hangs does no harm.

It also leaves this process free to fork, and to set a driver's variables later.
"""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import Any

PATIENCE = "KERNELYARD_DRIVER_SECONDS"

# A child asks no child of its own, so no mistake about `sys.executable` can multiply processes.
_IN_CHILD = "KERNELYARD_IN_CHILD"
_APP_FLAG = "--kernelyard-child"
_app_serves = False
_MARK = "kernelyard-answer:"
_WINDOWS_EXCEPTIONS = 0xC0000000  # There, a crash is an exit code from this one on.
_BEFORE = "import importlib, json, sys\narguments = json.loads(sys.argv[1])\n"
_AFTER = f'\nprint("\\n{_MARK}" + json.dumps(answer), flush=True)'
_CALL = """
sys.path[:], module, name, values = arguments
answer = getattr(importlib.import_module(module), name)(*values)
"""


class ChildError(Exception):
    """The child gave no answer. The message says what happened to it."""


class _LateError(ChildError):
    pass


def driver_seconds() -> float:
    """How long to wait for a driver. With many GPUs and no persistence, one takes minutes."""
    try:
        return max(float(os.environ[PATIENCE]), 0.1)
    except (KeyError, ValueError):
        return 300


def ask(function: Callable[..., Any], *arguments: object, seconds: float | None = None) -> Any:
    """What a module's own `function` returns in a new interpreter. Values travel as JSON.

    Where no interpreter can be started, it is called in this one.
    """
    call = [list(map(str, sys.path)), function.__module__, function.__name__, arguments]
    if _IN_CHILD in os.environ or (command := _own_interpreter()) is None:
        try:
            return json.loads(json.dumps(function(*arguments)))
        except Exception as error:
            raise ChildError(f"failed: {type(error).__name__}: {error}") from error
    try:
        env = {**os.environ, _IN_CHILD: "1"}
        return _answer([*command, json.dumps(call)], seconds or driver_seconds(), env)
    except _LateError as error:
        raise ChildError(f"{error}; {PATIENCE} sets the limit") from None


def evaluate(python: list[str], program: str, *arguments: object, seconds: float = 60) -> Any:
    """What `program` leaves in `answer`, under any interpreter.

    It finds `arguments`, `importlib`, `json` and `sys` defined.
    """
    return _answer([*python, "-c", _BEFORE + program + _AFTER, json.dumps(arguments)], seconds)


def serve_in_frozen_app() -> None:
    """Called before the app's own code, so that the app can be its own child."""
    global _app_serves
    _app_serves = True
    if _IN_CHILD in os.environ and sys.argv[1:2] == [_APP_FLAG]:
        del sys.argv[1]
        try:
            exec(_BEFORE + _CALL + _AFTER, {})
        except Exception as error:
            print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
        os._exit(0)


def _own_interpreter() -> list[str] | None:
    """In a frozen or embedding app, `sys.executable` is the app, which would start again."""
    if _app_serves:
        return [sys.executable, _APP_FLAG]
    name = os.path.basename(sys.executable or "").lower()
    is_python = ("python" in name or "pypy" in name) and os.path.isfile(sys.executable)
    if getattr(sys, "frozen", False) or not is_python:
        return None
    return [sys.executable, "-S", "-c", _BEFORE + _CALL + _AFTER]


def _answer(command: list[str], seconds: float, env: dict[str, str] | None = None) -> Any:
    try:
        child = subprocess.run(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise _LateError(f"did not answer in {seconds:.0f} s") from None
    except OSError as error:
        raise ChildError(f"could not be tried: {error}") from None
    if child.returncode >= _WINDOWS_EXCEPTIONS:
        raise ChildError(f"crashed (exception {child.returncode:#x})")
    if child.returncode < 0:
        raise ChildError(f"crashed ({signal.strsignal(-child.returncode)})")
    for line in child.stdout.splitlines():
        if line.startswith(_MARK):
            return json.loads(line.removeprefix(_MARK))
    last = child.stderr.strip().rpartition("\n")[2]
    raise ChildError(f"failed: {last or f'exit {child.returncode}'}")
