"""The pip or uv commands that install a target.

Each of our packages is named by its file's URL and digest, so no index is asked for one. Other
dependencies come from wherever the installer is set to look.
"""

import json
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from itertools import dropwhile
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from kernelyard.errors import InputError, KernelyardError
from kernelyard.install import choose, uv_projects
from kernelyard.install.builds import BuildSearch
from kernelyard.install.choose import Plan, Wanted
from kernelyard.install.environment import Environment, Installer
from kernelyard.install.site import REPUBLISH, IndexFile, Site
from kernelyard.install.torches import TorchKeeper
from kernelyard.model.formats import WHEEL
from kernelyard.model.manifest import Manifest
from kernelyard.model.names import OURS
from kernelyard.plumbing.cache import Cache


def plan(
    cache: Cache, site: Site, wanted: Wanted, environment: Environment, installer: Installer
) -> Plan:
    keeper = TorchKeeper(environment, wanted.replace_torch)
    is_project = not site.wheels(wanted.front) and site.has_project(wanted.library)
    return (_of_project if is_project else _of_library)(cache, site, wanted, keeper, installer)


def _installable(site: Site, environment: Environment, wanted: Requirement) -> list[IndexFile]:
    tags = set(environment.tags)
    return [
        wheel
        for wheel in site.wheels(wanted.name)
        if wanted.specifier.contains(wheel.version, prereleases=True)
        and not tags.isdisjoint(map(str, parse_wheel_filename(wheel.filename)[3]))
    ]


def _of_project(
    cache: Cache, site: Site, wanted: Wanted, keeper: TorchKeeper, installer: Installer
) -> Plan:
    environment, name = keeper.environment, wanted.library

    def conflict(wheel: IndexFile) -> str | None:
        return keeper.wheel_conflict(wheel.requires(cache))

    search = BuildSearch(cache, site, wanted, keeper, lambda each: each, conflict)
    wheel, manifest, passed_over = search.best(_installable(site, environment, Requirement(name)))
    install, link = _install_command(environment, installer), _link(name, wheel)
    if installer == "uv" and (folder := uv_projects.uv_project(environment)):
        index = f"{site.root}/whl/{manifest.combination}"
        commands = [uv_projects.uv_add(folder, site, index, f"{name}=={wheel.version}")]
        return Plan(manifest.target, site.title(wheel), passed_over, commands)
    commands, torch = [], keeper.wheel_pin()
    if (exact := _torch_to_bring(environment, manifest)) and manifest.project:
        # `==` would take any local version of the release, and so any CUDA.
        torch = [f"torch==={exact}"]
        if "+" in exact and (theirs := manifest.project.torch_index):
            commands.append([*install, "--no-deps", "--index-url", theirs, *torch])
    if installer == "pip" and _differs(environment, name, wheel):
        commands.append([*install, "--force-reinstall", "--no-deps", link])
    return Plan(
        manifest.target, site.title(wheel), passed_over, [*commands, [*install, link, *torch]]
    )


def _torch_to_bring(environment: Environment, manifest: Manifest) -> str | None:
    """The version that a CUDA build was made with, unless the environment's torch suits it."""
    has_one = environment.torch and not environment.torch.incompatibility(manifest.needs())
    if has_one or not (manifest.cuda and manifest.project):
        return None
    locked = (name.split("-") for name in manifest.project.dependencies)
    return next((parts[1] for parts in locked if parts[0] == "torch"), None)


def _link(name: str, wheel: IndexFile) -> str:
    return f"{name} @ {wheel.url}#sha256={wheel.sha256}"


def _of_library(
    cache: Cache, site: Site, wanted: Wanted, keeper: TorchKeeper, installer: Installer
) -> Plan:
    environment = keeper.environment
    candidates = partial(_installable, site, environment)

    def conflict(wheel: IndexFile, needs: dict[str, Any]) -> str | None:
        return keeper.conflict(needs) or keeper.wheel_conflict(wheel.requires(cache))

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
    search = choose.Search(site, wanted, WHEEL, fronts, binary, lambda each: each, conflict)
    targets = environment.ranked(choose.targets_of(cache, fronts[0]))
    target, front, chosen, passed_over = search.best(targets)
    pinned = {wanted.front: front}
    waiting = list(ours(front, {target["extra"]}))
    for requirement in waiting:
        if (name := canonicalize_name(requirement.name)) not in pinned:
            if not (found := candidates(requirement)):
                raise KernelyardError(f"{site} has no {requirement}, which is needed", REPUBLISH)
            pinned[name] = found[0]
            waiting += ours(found[0], requirement.extras)

    install = _install_command(environment, installer)
    if installer == "uv" and (project := uv_projects.uv_project(environment)):
        named = f"{wanted.front}[{target['extra']}]{'==' if wanted.version else '>='}"
        index = site.index_of(wanted.front)
        add = uv_projects.uv_add(project, site, index, named + front.version)
        return Plan(target["name"], site.title(chosen), passed_over, [add])
    words = {name: _link(name, wheel) for name, wheel in pinned.items()}
    # pip keeps whatever has the same name and version: an earlier build, or a stranger's package.
    others = [words[name] for name, wheel in pinned.items() if _differs(environment, name, wheel)]
    replace = [[*install, "--force-reinstall", "--no-deps", *others]] if others else []
    words[wanted.front] = words[wanted.front].replace(" @", f"[{target['extra']}] @", 1)
    # Only another project's package could bring a torch with it.
    needed = (each for wheel in pinned.values() for each in wheel.requires(cache))
    torch = (
        keeper.wheel_pin()
        if keeper.kept and any(not r.name.startswith(OURS) for r in needed)
        else []
    )
    commands = [*(replace if installer == "pip" else []), [*install, *words.values(), *torch]]
    return Plan(target["name"], site.title(chosen), passed_over, commands)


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
