"""The whole examination, as data."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelyard.doctor import loading, projects, shadows, yanked
from kernelyard.doctor.shadows import Problem
from kernelyard.install.environment import Environment
from kernelyard.install.site import Site
from kernelyard.model import host
from kernelyard.model.formats import CONDA, WHEEL
from kernelyard.model.manifest import Manifest
from kernelyard.model.names import OURS, module_of
from kernelyard.model.platforms import host_platform
from kernelyard.plumbing.secrets import redact
from kernelyard.runtime import hardware
from kernelyard.runtime.advice import offered_targets
from kernelyard.runtime.fit import fits, listed_needs, rank
from kernelyard.runtime.installed import Installed, LoadError, read_json

# What a damaged or a newer package's files raise on being read.
_UNREADABLE = (OSError, ValueError, LookupError, TypeError, LoadError)


@dataclass(frozen=True)
class TargetReport:
    target: str
    fits: bool
    reason: str | None
    """Why it does not fit."""
    installed: str | None = None
    """The installed version."""
    loads: bool | None = None
    path: str | None = None
    error: str | None = None
    published: bool | None = None
    """Whether its site has it for this platform, if that is known."""


@dataclass(frozen=True)
class LibraryReport:
    library: str
    version: str
    best: str | None
    """The target to install."""
    selected: str | None
    """The target that `load()` gives now."""
    targets: list[TargetReport]


@dataclass(frozen=True)
class Diagnosis:
    format: int
    host: dict[str, Any]
    environment: dict[str, str]
    libraries: list[LibraryReport]
    problems: list[Problem]
    unchecked: list[str]
    """What could not be checked, with why."""


def examine(repository: Path, environment: Environment, index: Site | None = None) -> Diagnosis:
    """The libraries are those installed, and those whose fronts the repository has rendered."""
    problems: list[Problem] = []
    with ThreadPoolExecutor() as pool:
        devices = pool.map(hardware.describe, hardware.MODULES)
        described = _fronts(sorted(repository.glob("wheels/*/front")), problems)
        fronts = _fronts(map(Path, reversed(environment.path)), problems)
        packages = {each.target: each for each in _packages(environment, problems)}
        known = described | fronts
        for package in packages.values():
            if package.manifest["library"] not in known:
                known[package.manifest["library"]] = _alone(package.manifest)
        machine = {
            "platform": host_platform().name,
            "cpu_level": host.cpu_level(),
            "glibc": host.glibc(),
            "devices": dict(zip(hardware.MODULES, devices, strict=True)),
        }
        asked = yanked.ask(environment, index)
        findings = pool.map(
            lambda each: _library(each, each["name"] in fronts, packages, environment, asked.sites),
            known.values(),
        )
        reports = []
        for report, found in findings:
            reports.append(report)
            problems += found
    for info in projects.infos(environment):
        try:
            installed = projects.InstalledBuild.read(info)
        except _UNREADABLE as error:
            problems.append(_damaged(info, error))
        else:
            reports.append(_project(installed, environment, problems))
    for package in packages.values():
        problems += [*shadows.on_library_path(package), *shadows.in_conda_prefix(package)]
    if fronts:
        problems += shadows.clashing_packages(environment)
    problems += yanked.problems(environment, asked.withdrawn)
    place = {"python": str(environment.python), "installer": environment.owner}
    return Diagnosis(1, machine, place, reports, list(dict.fromkeys(problems)), asked.unchecked)


def _needs(manifest: dict[str, Any]) -> dict[str, Any]:
    return Manifest.model_validate(manifest, extra="ignore").needs()


def _alone(manifest: dict[str, Any]) -> dict[str, Any]:
    """What a `library.json` would say of a binary package whose front is not here."""
    target = {"name": manifest["target"], **_needs(manifest)}
    return {"name": manifest["library"], "version": manifest["version"], "targets": [target]}


def _damaged(path: Path, error: Exception) -> Problem:
    return Problem(f"cannot read {path}: {error}", "Upgrade kernelyard, or install it again.")


def _fronts(folders: Iterable[Path], problems: list[Problem]) -> dict[str, dict[str, Any]]:
    """Each front's `library.json`, by library. A later folder's replaces an earlier one's."""
    fronts = {}
    for path in (p for folder in folders for p in sorted(folder.glob("kernelyard_*/library.json"))):
        try:
            found = read_json(str(path))
            fronts[found["name"]] = {key: found[key] for key in ("name", "version", "targets")}
        except _UNREADABLE as error:
            problems.append(_damaged(path, error))
    return fronts


def _packages(environment: Environment, problems: list[Problem]) -> Iterator[Installed]:
    """The installed binary packages; last, those that the runtime finds first."""
    prefix = environment.prefix
    places = [(prefix, path) for path in prefix.glob("share/kernelyard/*/manifest.json")]
    for entry in reversed(environment.path):
        places += [(path.parent, path) for path in Path(entry).glob("kernelyard_*/manifest.json")]
    for folder, path in places:
        try:
            target = read_json(str(path))["target"]
            package = Installed(target, str(folder), str(path.relative_to(folder)))
            _needs(package.manifest)
            yield package
        except _UNREADABLE as error:
            problems.append(_damaged(path, error))


def _reinstall(name: str, environment: Environment, index: str | None = None) -> str:
    index = next(iter(yanked.sites(environment)), index or "URL")
    return f"`kernelyard install {name} --index {redact(index)}` installs the target that fits."


def _project(
    installed: projects.InstalledBuild, environment: Environment, problems: list[Problem]
) -> LibraryReport:
    own, reason = installed.manifest, installed.mismatch(environment)
    error, remedy = installed.import_error(environment), _reinstall(own.library, environment)
    if reason:
        problems.append(Problem(f"{own.target} does not suit this environment: {reason}", remedy))
    elif error:
        problems.append(Problem(f"{own.target} does not import: {error}", remedy))
    found = (own.version, error is None, str(installed.info), error)
    target = TargetReport(own.target, reason is None, reason, *found)
    return LibraryReport(own.library, own.version, None if reason else own.target, None, [target])


def _library(
    description: dict[str, Any],
    has_front: bool,
    packages: dict[str, Installed],
    environment: Environment,
    sites: list[Site],
) -> tuple[LibraryReport, list[Problem]]:
    name, targets, problems = description["name"], [], []
    module = module_of(OURS + name)
    reinstall = _reinstall(name, environment, description.get("index"))
    published = _published(name, environment, sites)
    listed = [
        target.but(**_needs(packages[target.name].manifest)) if target.name in packages else target
        for target in listed_needs(description["targets"])
    ]
    for target in rank(listed, environment.host):
        package, misfit = packages.get(target.name), fits(target, environment.host)
        reason = str(misfit) if misfit else None
        is_published = None if published is None else target.name in published
        if package is None:
            targets.append(TargetReport(target.name, not misfit, reason, published=is_published))
            continue
        if has_front:
            trial = loading.through_front(environment, module, package.target)
        else:
            trial = loading.without_front(package)
        found = (package.manifest["version"], trial.error is None, trial.path, trial.error)
        targets.append(TargetReport(package.target, reason is None, reason, *found, is_published))
        if trial.error and reason is None:
            problems.append(Problem(f"{package.target} does not load: {trial.error}", reinstall))
    choice = loading.through_front(environment, module) if has_front else loading.Trial()
    if choice.error and not problems:
        problems.append(Problem(f"{module}.load() fails: {choice.error}", reinstall))
    if has_front and (refusal := loading.front_refusal(environment, module)):
        problems.append(refusal)
    best = next(
        (each.target for each in targets if each.fits and each.published is not False), None
    )
    return LibraryReport(name, description["version"], best, choice.target, targets), problems


def _published(library: str, environment: Environment, sites: list[Site]) -> set[str] | None:
    """The targets that can be had here: by the site's ledger, or else by the installed front."""
    platform, form = host_platform().name, CONDA if environment.owner == "conda" else WHEEL
    for site in sites:
        if site.ledger and library in site.ledger.libraries:
            live = (e for e in site.ledger.entries if e.identity.format is form and not e.yanked)
            return {e.promise.target for e in live if e.promise and e.promise.platform == platform}
    return offered_targets(OURS + library, platform, environment.path)
