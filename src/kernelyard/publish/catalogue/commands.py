"""The command that installs a published binary with its front."""

import shlex
from collections.abc import Iterable, Sequence

from packaging.requirements import Requirement

from kernelyard.model.formats import CONDA, WHEEL
from kernelyard.model.names import OURS, conda_builds
from kernelyard.model.platforms import WINDOWS
from kernelyard.publish.contents import our_conda_requirements
from kernelyard.publish.ledger import Offer, SiteFile

SITE = "$SITE"
"""Stands for the site's address, which only the browser knows."""
INSTALLERS = {"pip": WHEEL, "uv": WHEEL, "conda": CONDA}
_PIP = {"pip": ("pip install", "--index-url"), "uv": ("uv pip install", "--default-index")}


def install_command(
    installer: str, binary: SiteFile, offer: Offer, fronts: Sequence[SiteFile]
) -> str | None:
    """None if no front leads to it. `fronts` are its library's, of its format, newest first."""
    live = [each for each in fronts if not each.yanked]
    front = next((each for each in live if _leads_to(each, binary)), None)
    if front is None:
        return None
    name, version = front.identity.name, front.identity.version
    # uv and pip pass over a pre-release unless it is asked for, or nothing else is there.
    is_preferred = version == live[0].identity.version and not version.is_prerelease
    pin = "" if is_preferred else f"=={version}"
    platform = binary.identity.platform
    join = _for_cmd if platform and platform.system is WINDOWS else shlex.join
    if installer == "conda":
        build = conda_builds(offer.conda, offer.conda_stem or offer.extra)
        return f"conda install -c {SITE}/conda -c conda-forge {join([name + pin, build])}"
    # What is not ours comes first, from the user's own index. Were both indexes named at once,
    # a stranger's package of one of our names could be taken.
    others = [
        line.replace(" ", "") if ";" not in line else line
        for line in (*binary.requires, *front.requires)
        if not line.startswith(OURS) and "extra ==" not in line
    ]
    program, index = _PIP[installer]
    ours = f"{program} {index} {SITE}/simple {join([f'{name}[{offer.extra}]{pin}'])}"
    return f"{program} {join(others)}\n{ours}" if others else ours


def _for_cmd(words: Iterable[str]) -> str:
    """Windows' own shell knows only double quotes."""
    return " ".join('"' + word.replace('"', "'") + '"' for word in words)


def _leads_to(front: SiteFile, binary: SiteFile) -> bool:
    wanted = binary.identity
    lines = [line for line in front.requires if line.startswith(wanted.name)]
    return any(
        each.name == wanted.name and each.specifier.contains(wanted.version, prereleases=True)
        for each in (
            our_conda_requirements(lines) if wanted.format is CONDA else map(Requirement, lines)
        )
    )
