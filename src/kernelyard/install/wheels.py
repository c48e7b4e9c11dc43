"""The pip or uv commands that install a target.

Each of our packages is named by its file's URL and digest, so no index is asked for one. Other
dependencies come from wherever the installer is set to look.
"""

import json
import shutil
import sys
from collections.abc import Iterator
from itertools import dropwhile
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from kernelyard.errors import InputError, KernelyardError
from kernelyard.install import choose, projects
from kernelyard.install.choose import Plan, Wanted
from kernelyard.install.environment import Environment, Installer
from kernelyard.install.site import REPUBLISH, IndexFile, Site
from kernelyard.model.formats import WHEEL
from kernelyard.model.names import OURS
from kernelyard.plumbing.cache import Cache


def plan(
    cache: Cache, site: Site, wanted: Wanted, environment: Environment, installer: Installer
) -> Plan:
    tags = set(environment.tags)

    def candidates(requirement: Requirement) -> list[IndexFile]:
        return [
            wheel
            for wheel in site.wheels(requirement.name)
            if requirement.specifier.contains(wheel.version, prereleases=True)
            and not tags.isdisjoint(map(str, parse_wheel_filename(wheel.filename)[3]))
        ]

    def ours(wheel: IndexFile, extras: set[str]) -> Iterator[Requirement]:
        settings = [environment.markers | {"extra": extra} for extra in extras or {""}]
        for each in wheel.requires(cache):
            applies = each.marker is None or any(map(each.marker.evaluate, settings))
            if applies and canonicalize_name(each.name).startswith(OURS):
                yield each

    def binary(front: IndexFile, target: dict[str, Any]) -> IndexFile | None:
        needed = (r for r in ours(front, {target["extra"]}) if r.name == OURS + target["name"])
        return next((wheel for each in needed for wheel in candidates(each)), None)

    fronts = choose.releases(site, wanted, candidates(Requirement(wanted.front)), WHEEL)
    # As pip would, go back from a front whose default target has been yanked.
    fronts = list(dropwhile(lambda f: not all(map(candidates, ours(f, set()))), fronts)) or fronts
    search = choose.Search(site, wanted, WHEEL, fronts, binary, lambda each: each)
    targets = environment.ranked(choose.targets_of(cache, fronts[0]))
    target, front, _, passed_over = search.best(targets)
    pinned = {wanted.front: front}
    waiting = list(ours(front, {target["extra"]}))
    for requirement in waiting:
        if (name := canonicalize_name(requirement.name)) not in pinned:
            if not (found := candidates(requirement)):
                raise KernelyardError(f"{site} has no {requirement}, which is needed", REPUBLISH)
            pinned[name] = found[0]
            waiting += ours(found[0], requirement.extras)

    install = _install_command(environment, installer)
    if installer == "uv" and (project := projects.uv_project(environment)):
        named = f"{wanted.front}[{target['extra']}]{'==' if wanted.version else '>='}"
        add = projects.uv_add(project, site.index_of(wanted.front), named + front.version)
        return Plan(target["name"], front.version, passed_over, [add])
    words = {name: f"{name} @ {w.url}#sha256={w.sha256}" for name, w in pinned.items()}
    # pip keeps whatever has the same name and version: an earlier build, or a stranger's package.
    others = [words[name] for name, wheel in pinned.items() if _differs(environment, name, wheel)]
    replace = [[*install, "--force-reinstall", "--no-deps", *others]] if others else []
    words[wanted.front] = words[wanted.front].replace(" @", f"[{target['extra']}] @", 1)
    commands = [*(replace if installer == "pip" else []), [*install, *words.values()]]
    return Plan(target["name"], front.version, passed_over, commands)


def _differs(environment: Environment, name: str, wheel: IndexFile) -> bool:
    """Whether this version is installed, and is not known to be from this file."""
    installed = environment.distribution(name)
    if installed is None or installed.version != wheel.version:
        return False
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    return bool(origin.get("archive_info", {}).get("hashes", {}).get("sha256") != wheel.sha256)


def _install_command(environment: Environment, installer: Installer) -> list[str]:
    python = str(environment.python)
    if installer == "uv":
        if shutil.which("uv") is None:
            raise InputError("uv is not on PATH", "Install it, or pass --installer pip.")
        return ["uv", "pip", "install", "--python", python]
    if environment.distribution("pip"):
        return [python, "-m", "pip", "install"]
    return [sys.executable, "-m", "pip", "--python", python, "install"]
