"""The command that installs a published binary package, with its front if it has one."""

import shlex
from collections.abc import Iterable, Sequence

from packaging.requirements import Requirement

from kernelyard.model import contents
from kernelyard.model.formats import CONDA, WHEEL
from kernelyard.model.names import OURS, conda_builds
from kernelyard.model.platforms import WINDOWS
from kernelyard.site.ledger import Offer, SiteFile
from kernelyard.site.pages.simple import links_page

SITE = "$SITE"
"""Stands for the site's address, which only the browser knows."""
INSTALLERS = {"pip": WHEEL, "uv": WHEEL, "conda": CONDA}
_PIP = {"pip": ("pip install", "--index-url"), "uv": ("uv pip install", "--default-index")}


def install_command(
    installer: str, binary: SiteFile, offer: Offer, fronts: Sequence[SiteFile], serves_folders: bool
) -> str | None:
    """None if no front leads to it. `fronts` are its library's, of its format, newest first."""
    own, requires = binary.identity, binary.requires
    builds = conda_builds(offer.conda, offer.conda_stem or offer.extra)
    if combination := binary.promise and binary.promise.combination:
        # With no version, pip would be content with whichever of the project's builds it has.
        index, for_pip = f"whl/{combination}", f"{own.name}=={own.version}"
        for_conda = [builds.removesuffix("*") + "py*"]  # `cpu_*` would match `cpu_v3` too.
    else:
        live = [each for each in fronts if not each.yanked]
        if (front := next((each for each in live if leads_to(each, binary)), None)) is None:
            return None
        name, version = front.identity.name, front.identity.version
        # uv and pip pass over a pre-release unless it is asked for, or nothing else is there.
        is_preferred = version == live[0].identity.version and not version.is_prerelease
        pin = "" if is_preferred else f"=={version}"
        index, for_pip, for_conda = "simple", f"{name}[{offer.extra}]{pin}", [name + pin, builds]
        requires = [*requires, *front.requires]
    join = _for_cmd if own.platform and own.platform.system is WINDOWS else shlex.join
    if installer == "conda":
        return f"conda install -c {SITE}/conda -c conda-forge {join(for_conda)}"
    # What is not ours comes first, from the user's own index. Were both indexes named at once,
    # a stranger's package of one of our names could be taken.
    others = [
        line.replace(" ", "") if ";" not in line else line
        for line in requires
        if not line.startswith(OURS) and "extra ==" not in line
    ]
    program, option = _PIP[installer]
    where = f"{option} {SITE}/{index}"
    if not serves_folders:
        where = f"--no-index --find-links {SITE}/{links_page(binary)}"
    ours = f"{program} {where} {join([for_pip])}"
    return f"{program} {join(others)}\n{ours}" if others else ours


def _for_cmd(words: Iterable[str]) -> str:
    """Windows' own shell knows only double quotes."""
    return " ".join('"' + word.replace('"', "'") + '"' for word in words)


def leads_to(front: SiteFile, binary: SiteFile) -> bool:
    """Whether a published front offers a published binary package."""
    wanted = binary.identity
    lines = [line for line in front.requires if line.startswith(wanted.name)]
    return any(
        each.name == wanted.name and each.specifier.contains(wanted.version, prereleases=True)
        for each in (
            contents.our_conda_requirements(lines)
            if wanted.format is CONDA
            else map(Requirement, lines)
        )
    )
