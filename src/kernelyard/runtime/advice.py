"""What to tell a user for whom no binary could be chosen."""

from __future__ import annotations

import os
import sys
from typing import Any

from . import hardware
from .choice import NOT_INSTALLED


def advise(
    library: str, targets: dict[str, Any], verdicts: dict[str, str], wanted: str | None
) -> str | None:
    """The command that installs a target that would work, or None if no target fits the devices.

    It adds to `verdicts` why each better target that is not installed would not fit.
    """
    machine = f"{sys.platform}-{os.uname().machine}".replace("darwin", "macos")
    offered = [
        target
        for name, target in targets.items()
        if machine in target["platforms"] and wanted in (None, name)
    ]
    if not offered:
        return f"{wanted or library} is not built for {machine}."
    for target in offered:
        name = target["name"]
        is_installed = verdicts[name] != NOT_INSTALLED
        reason = None if wanted else hardware.incompatibility(target)
        if reason is None:
            mend = f"Mend what is said of {name} above, or install it again"
            advice = mend if is_installed else "Install the one that fits"
            return f"{advice}: {_command(library, target)}"
        if not is_installed:
            verdicts[name] += f", and would not fit: {reason}"
    return None


def _command(library: str, target: dict[str, Any]) -> str:
    command = f"pip install 'kernelyard-{library}[{target['extra']}]'"
    if os.path.isdir(os.path.join(sys.prefix, "conda-meta")):
        command += f" (or conda install '{target['conda']}')"
    return command
