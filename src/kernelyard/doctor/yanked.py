"""Installed packages that their index has since withdrawn."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from kernelyard.doctor import projects
from kernelyard.doctor.shadows import Problem
from kernelyard.errors import KernelyardError
from kernelyard.install import yanks
from kernelyard.install.environment import Environment
from kernelyard.install.site import Site
from kernelyard.model.formats import WHEEL
from kernelyard.model.names import OURS, module_of
from kernelyard.model.platforms import host_platform

_DIST_INFO = f"{module_of(OURS)}*.dist-info"
_SITE = re.compile(r"(.+)/(simple|conda)/[^/]+/[^/]+")


def sites(environment: Environment) -> list[str]:
    """Those that our packages record as their origins. pip records none for a plain name."""
    return sorted(set(filter(None, _origins(environment).values())))


def _origins(environment: Environment) -> dict[str, str | None]:
    """Each of our installed packages' site, by the package's name, where that is on record."""
    urls = {}
    for info in _infos(environment):
        name = info.name.partition("-")[0].replace("_", "-")
        urls[name] = ""
        with suppress(OSError, ValueError, LookupError):
            urls[name] = json.loads((info / "direct_url.json").read_bytes())["url"]
        if (metadata.Distribution.at(info).read_text("INSTALLER") or "").strip() == "conda":
            del urls[name]
    for path in _conda_records(environment):
        with suppress(ValueError, LookupError):
            record = json.loads(path.read_bytes())
            urls[record["name"]] = record["url"]
    matches = {name: _SITE.fullmatch(url) for name, url in urls.items()}
    return {name: found[1] if found else None for name, found in matches.items()}


def _infos(environment: Environment) -> Iterator[Path]:
    yield from (path for folder in environment.path for path in Path(folder).glob(_DIST_INFO))
    yield from projects.infos(environment)


def _conda_records(environment: Environment) -> Iterator[Path]:
    names = [f"{OURS}*"]
    names += [
        f"{info.name.partition('-')[0].replace('_', '-')}-[0-9]*"
        for info in projects.infos(environment)
    ]
    return (path for name in names for path in environment.prefix.glob(f"conda-meta/{name}.json"))


def problems(environment: Environment, withdrawn: list[yanks.Withdrawal]) -> Iterator[Problem]:
    wheels, packages = set(), set()
    for info in _infos(environment):
        found = metadata.Distribution.at(info)
        build = re.search(r"^Build: (\d+)", found.read_text("WHEEL") or "", re.M)
        name, _, version = info.stem.partition("-")
        if (found.read_text("INSTALLER") or "").strip() != "conda":
            wheels.add((name.replace("_", "-"), version, int(build[1]) if build else 0))
    for path in _conda_records(environment):
        with suppress(ValueError, LookupError):
            record = json.loads(path.read_bytes())
            packages.add(f"conda/{record['subdir']}/{record['fn']}")
    for each in withdrawn:
        named = each.identity
        is_for_here = named.format is WHEEL and named.platform in (None, host_platform())
        is_wheel = is_for_here and (named.name, str(named.version), named.build) in wheels
        if is_wheel or each.location in packages:
            yield Problem(str(each), "`kernelyard install` replaces it with the newest good build.")


@dataclass(frozen=True)
class SiteAnswers:
    sites: list[Site]
    """Those that have answered."""
    withdrawn: list[yanks.Withdrawal]
    unchecked: list[str]


def ask(environment: Environment, index: Site | None) -> SiteAnswers:
    """Ask `index` or, given none, the sites that the packages came from."""
    origins, answers = _origins(environment), SiteAnswers([], [], [])
    # A binary that a site keeps elsewhere, as on GitHub, came from where its front did.
    if origins and not (index or any(origins.values())):
        answers.unchecked.append(
            f"whether any of {', '.join(sorted(origins))} is yanked, since the installer kept no "
            "record of their site. Name it with --index."
        )
    for site in [index] if index else map(Site, sites(environment)):
        try:
            if origins and site.ledger is None:
                _require_answer(site, origins)
            answers.withdrawn.extend(yanks.of(site, sorted(origins)))
            answers.sites.append(site)
        except KernelyardError as error:
            answers.unchecked.append(
                f"whether anything from {site} is yanked: {error.cause}. Try again, or give "
                "--index the site's address, with its login if it has one."
            )
    return answers


def _require_answer(site: Site, names: Iterable[str]) -> None:
    """An index with no ledger can still mark its wheels, unless it is gone."""
    if not any(map(site.has_project, names)):
        raise KernelyardError("it lists none of the installed packages", "")
