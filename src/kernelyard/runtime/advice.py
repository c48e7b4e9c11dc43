"""What to tell a user for whom no binary could be chosen."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Sequence
from importlib import metadata

from . import origin
from .fit import Needs, fits, rank
from .host import ThisHost

# As a marker spells each platform.
_MARKERS = {"macos-arm64": ("darwin", "arm64"), "windows-x86_64": ("win32", "AMD64")}


def advise(
    library: str,
    targets: Sequence[Needs],
    installed: Collection[str],
    verdicts: dict[str, str],
    wanted: str | None,
) -> str | None:
    """The command that installs a target that would work, or None if no target fits the devices.

    It adds to `verdicts` why each better target that is not installed would not do.
    """
    host, front = ThisHost(), f"kernelyard-{library}"
    platform = host.platform()
    built = [t for t in targets if platform in (t.platforms or ()) and wanted in (None, t.name)]
    if not built:
        return f"{wanted or library} is not built for {platform}."
    published, unpublished = offered_targets(front, platform, sys.path), []
    for target in rank(built, host):
        misfit = fits(target.but(hardware="cpu") if wanted else target, host)
        if target.name in installed:
            if misfit is None:
                mend = f"Mend what is said of {target.name} above, or install it again"
                return f"{mend}: {_command(front, target)}"
        elif misfit:
            verdicts[target.name] += f", and would not fit: {misfit}"
        elif published is None:
            return f"Install the one that fits, if it is published: {_command(front, target)}"
        elif target.name in published:
            return f"Install the one that fits: {_command(front, target)}"
        else:
            verdicts[target.name] += ", and not published"
            unpublished.append(target.name)
    if unpublished:
        return (
            f"{unpublished[0]} was not published for {platform} when this {front} was. If it has "
            f"been since, a newer {front} offers it: {origin.pip_command(front, '-U', front)}"
        )
    return None


def offered_targets(front: str, platform: str, path: Sequence[str]) -> set[str] | None:
    """Those that were published with the front's wheel, whose extras name no others.

    None where that is not known: a conda package's metadata is the same on every channel.
    """
    found = next(iter(metadata.distributions(name=front, path=list(path))), None)
    if found is None or not found.requires or "conda" in (found.read_text("INSTALLER") or ""):
        return None
    system, machine = _MARKERS.get(platform) or platform.split("-")
    marker = f"""sys_platform == ["']{system}["'] and platform_machine == ["']{machine}["']"""
    offers = (re.match(rf"kernelyard-([\w-]+).*;.*{marker}", line) for line in found.requires)
    return {offer[1] for offer in offers if offer}


def _command(front: str, target: Needs) -> str:
    if conda := origin.conda_command(front, origin.quote(target.facts["conda"])):
        return conda
    ours = origin.pip_command(front, origin.quote(f"{front}[{target.facts['extra']}]"))
    # The front's index lacks other projects' wheels, so they come first, from the user's own.
    if others := target.facts.get("requires"):
        return f"`pip install {' '.join(map(origin.quote, others))}`, and then {ours}"
    # A front that was made for runtime 1.1 or before does not list them.
    if others is None and target.facts.get("needs_others", bool(target.cuda)):
        return f"the packages that its site's front page lists for it, and then {ours}"
    return ours
