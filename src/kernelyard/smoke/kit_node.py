"""One smoke run from a kit. This is carried to the node, so it keeps to the standard library."""

import _ctypes
import hashlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from importlib import metadata
from pathlib import Path
from typing import Any

from kernelyard.errors import InputError, KernelyardError
from kernelyard.runtime import LoadError, cann, hardware, metal
from kernelyard.runtime.host import ThisHost, device_fault
from kernelyard.smoke import driver, observed

PLAN = "kit.json"
PYTHON = sysconfig.get_python_version() + ("t" if "t" in getattr(sys, "abiflags", "") else "")
_COPY_AGAIN = "Copy the kit's whole folder to this machine again."
_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "TMPDIR")


def read_plan(kit: Path) -> dict[str, Any]:
    """A receipt speaks of exact bytes, so each wheel is checked after its journey."""
    try:
        plan: dict[str, Any] = json.loads((kit / PLAN).read_bytes())
        for name, expected in plan["sha256"].items():
            digest = hashlib.sha256()
            with (kit / "wheels" / name).open("rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
            if digest.hexdigest() != expected:
                raise InputError(f"{name} has changed since the kit was made", _COPY_AGAIN)
    except (OSError, ValueError, LookupError) as error:
        raise InputError(f"the kit is damaged: {error}", _COPY_AGAIN) from error
    return plan


def smoke(kit: Path, run: dict[str, Any], log: Path, *, require_device: bool) -> dict[str, Any]:
    """Install and test one artifact, and return its receipt."""
    subject, kind = run["receipt"], run["promise"]["hardware"]
    here = ThisHost().platform()
    if subject["platform"] != here:
        raise InputError(
            f"{subject['artifact']} is for {subject['platform']}, and this is {here}",
            f"Make the kit with --platform {here}.",
        )
    reason = device_fault(run["promise"])
    if reason and require_device:
        raise KernelyardError(
            f"this node has no device for {subject['target']}: {reason}",
            "Run it where the device is, as in a job that was given one.",
        )
    _require_left_out(run["left_out"], has_device=reason is None)
    is_stand_in, borrows = kind == "ascend" and _cann_is_stand_in(), any(run["left_out"].values())
    with tempfile.TemporaryDirectory(prefix="kernelyard-kit-") as scratch, log.open("w") as output:
        root, tests = Path(scratch, "fresh env"), Path(scratch, "smoke tests")
        python = _install(kit, [*run["ours"], *_wheels(run)], root, borrows=borrows)
        shutil.copytree(kit / run["tests"], tests, copy_function=shutil.copyfile)
        tests.chmod(0o700)  # The kit may be read-only.
        env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        # A cluster's Python may itself find libpython and libffi only through LD_LIBRARY_PATH.
        own = filter(None, [sys.executable, getattr(_ctypes, "__file__", None)])
        env |= driver.variables(kind, Path(scratch, "driver"), own)
        env |= {"PYTHONPATH": str(tests), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONUTF8": "1"}
        facts = {
            "target": subject["target"],
            "format": "wheel",
            "has_device": reason is None,
            "is_stand_in": is_stand_in,
            "root": str(root),
            "binaries": run["binaries"],
            **run["facts"],
            "launcher": [],
            "drivers": env.get(driver.PATH),
        }
        (tests / "run.json").write_text(json.dumps(facts))
        command = [str(python), *observed.PYTEST]
        failed = subprocess.call(command, cwd=tests, env=env, stdout=output, stderr=output)
        environment = "real"
        if is_stand_in:
            environment = "stand-in"
        elif kind == "metal" and metal.is_paravirtual():
            environment = "emulated"
        outcome = observed.outcome(tests, run["binaries"], environment, ok=not failed)
    device = None if reason or kind == "cpu" else hardware.describe(kind)
    return {**subject, "host": observed.host(here, None, device), "fresh": not borrows, **outcome}


def _wheels(run: dict[str, Any]) -> list[str]:
    """Those for this Python, or else a set that any Python can load."""
    by_python: dict[str, list[str]] = run["wheels"]
    portable = (each for each in by_python.values() if all("py3-none-" in name for name in each))
    if found := by_python.get(PYTHON) or next(portable, None):
        return found
    raise InputError(
        f"the kit is for Python {', '.join(by_python)}, and this is {PYTHON}",
        f"Run it with that Python, or make it again with --python-version {PYTHON}.",
    )


def _require_left_out(left_out: dict[str, list[str]], *, has_device: bool) -> None:
    names = left_out["always"] + left_out["on_device"] * has_device
    if missing := [
        name for name in names if not any(True for _ in metadata.distributions(name=name))
    ]:
        raise InputError(
            f"the kit was made without {', '.join(missing)}, which {sys.executable} lacks",
            "Run it with a Python that has them, or make it again without leaving them out.",
        )


def _cann_is_stand_in() -> bool:
    try:
        return cann.Toolkit.find().is_stand_in
    except LoadError:
        return False


def _install(kit: Path, wheels: list[str], root: Path, *, borrows: bool) -> Path:
    venv.create(root, symlinks=True)
    python, paths = root / "bin/python", [kit / "wheels" / name for name in wheels]
    # pip runs from inside its own wheel. --isolated keeps it from the node's pip configuration.
    (pip,) = (path for path in paths if path.name.startswith("pip-"))
    options = ["--isolated", "install", "--no-index", "--no-deps", "--no-compile", "--no-cache-dir"]
    done = subprocess.run(
        [python, "-I", pip / "pip", *options, *(path for path in paths if path != pip)],
        capture_output=True,
        errors="replace",
    )
    if done.returncode:
        raise KernelyardError(
            f"the kit's wheels do not install here: {done.stderr.strip()[-500:]}",
            "Use the Python and platform that it was made for, and a TMPDIR that has room.",
        )
    if borrows:
        # Not system-site-packages, which would miss this Python's own if it is itself a venv.
        theirs = [each for each in sys.path if os.path.isdir(each) and not kit.samefile(each)]
        (site,) = root.glob("lib/python*/site-packages")
        (site / "node.pth").write_text("\n".join(map(os.path.abspath, theirs)))
    return python
