"""Installed packages that their index has since withdrawn."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from kernelyard.doctor.shadows import Problem
from kernelyard.install import yanks
from kernelyard.install.environment import Environment
from kernelyard.install.site import Site
from kernelyard.model.formats import WHEEL
from kernelyard.model.names import OURS, module_of
from kernelyard.model.platforms import host_platform

_DIST_INFO = f"{module_of(OURS)}*.dist-info"
_SITE = re.compile(r"(.+)/(simple|conda)/[^/]+/[^/]+")


def problems(environment: Environment, index: Site | None) -> Iterator[Problem]:
    """It asks `index` or, given none, the sites that the packages record as their origins."""
    wheels, packages, origins = set(), set(), set()
    for info in (p for folder in environment.path for p in Path(folder).glob(_DIST_INFO)):
        found = metadata.Distribution.at(info)
        build = re.search(r"^Build: (\d+)", found.read_text("WHEEL") or "", re.M)
        name, _, version = info.stem.partition("-")
        if (found.read_text("INSTALLER") or "").strip() != "conda":
            wheels.add((name.replace("_", "-"), version, int(build[1]) if build else 0))
        with suppress(ValueError, LookupError):
            origins.add(json.loads(found.read_text("direct_url.json") or "")["url"])
    for path in environment.prefix.glob(f"conda-meta/{OURS}*.json"):
        with suppress(ValueError, LookupError):
            record = json.loads(path.read_bytes())
            packages.add(f"conda/{record['subdir']}/{record['fn']}")
            origins.add(record["url"])
    if index:
        withdrawn = yanks.of(index, sorted({name for name, _, _ in wheels}))
    else:
        roots = {site[1] for site in map(_SITE.fullmatch, origins) if site}
        withdrawn = [each for root in sorted(roots) for each in yanks.on_site(root) or ()]
    for each in withdrawn:
        named = each.identity
        is_for_here = named.format is WHEEL and named.platform in (None, host_platform())
        is_wheel = is_for_here and (named.name, str(named.version), named.build) in wheels
        if is_wheel or each.location in packages:
            yield Problem(str(each), "`kernelyard install` replaces it with the newest good build.")
