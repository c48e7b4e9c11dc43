"""Installed packages that their index has since withdrawn."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from kernelyard.doctor import projects
from kernelyard.doctor.shadows import Problem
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
    origins = set()
    for info in _infos(environment):
        with suppress(OSError, ValueError, LookupError):
            origins.add(json.loads((info / "direct_url.json").read_bytes())["url"])
    for path in _conda_records(environment):
        with suppress(ValueError, LookupError):
            origins.add(json.loads(path.read_bytes())["url"])
    return sorted({site[1] for site in map(_SITE.fullmatch, origins) if site})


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


def problems(environment: Environment, index: Site | None) -> Iterator[Problem]:
    """It asks `index` or, given none, the sites that the packages came from."""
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
    if index:
        withdrawn = yanks.of(index, sorted({name for name, _, _ in wheels}))
    else:
        withdrawn = [each for root in sites(environment) for each in yanks.on_site(Site(root))]
    for each in withdrawn:
        named = each.identity
        is_for_here = named.format is WHEEL and named.platform in (None, host_platform())
        is_wheel = is_for_here and (named.name, str(named.version), named.build) in wheels
        if is_wheel or each.location in packages:
            yield Problem(str(each), "`kernelyard install` replaces it with the newest good build.")
