"""The command that installs a published binary with its front."""

import shlex
from collections.abc import Sequence

from packaging.requirements import Requirement

from kernelyard.model.formats import CONDA
from kernelyard.model.names import OURS, conda_builds
from kernelyard.publish.contents import our_conda_requirements
from kernelyard.publish.ledger import Offer, SiteFile

SITE = "$SITE"
"""Stands for the site's address, which only the browser knows."""


def install_command(binary: SiteFile, offer: Offer, fronts: Sequence[SiteFile]) -> str | None:
    """None if no front leads to it. `fronts` are its library's, of its format, newest first."""
    live = [each for each in fronts if not each.yanked]
    front = next((each for each in live if _leads_to(each, binary)), None)
    if front is None:
        return None
    name, version = front.identity.name, front.identity.version
    # Given a pre-release, pip would rather take any final one of that name from another index.
    is_preferred = version == live[0].identity.version and not version.is_prerelease
    pin = "" if is_preferred else f"=={version}"
    if binary.identity.format is CONDA:
        build = conda_builds(offer.conda, offer.conda_stem or offer.extra)
        return f"conda install -c {SITE}/conda -c conda-forge {shlex.join([name + pin, build])}"
    # The user's own index is asked only where something must come from it.
    needs_others = any(not line.startswith(OURS) for line in (*binary.requires, *front.requires))
    option = "--extra-index-url" if needs_others else "--index-url"
    return f"pip install {option} {SITE}/simple {shlex.quote(f'{name}[{offer.extra}]{pin}')}"


def _leads_to(front: SiteFile, binary: SiteFile) -> bool:
    wanted = binary.identity
    lines = [line for line in front.requires if line.startswith(wanted.name)]
    return any(
        each.name == wanted.name and each.specifier.contains(wanted.version, prereleases=True)
        for each in (
            our_conda_requirements(lines) if wanted.format is CONDA else map(Requirement, lines)
        )
    )
