"""The support table: what each recipe promises, beside what has been shown."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from kernelyard.manual.evidence import Run
from kernelyard.model.host import hardware_name
from kernelyard.model.receipt import Evidence
from kernelyard.plumbing.markdown import plain, table
from kernelyard.recipe import Library, Target
from kernelyard.runtime.devices import family

_HEAD = ("Target", "Platform", "Needs", "Wheel", "Conda package")


def support_table(libraries: Sequence[Library], runs: Sequence[Run]) -> str:
    sections, hosts = [], set[tuple[str, str, str]]()
    for library in libraries:
        package, rows = library.recipe.package, []
        for target in library.targets():
            cell = (target.name, target.platform.name, package.version)
            own = [run for run in runs if (run.target, run.platform, run.version) == cell]
            hosts |= {(run.host, run.emulator or "", run.created[:10]) for run in own}
            shown = [
                _shown(target, [run for run in own if run.package == form])
                for form in ("wheel", "conda")
            ]
            rows.append((f"`{target.name}`", target.platform.name, _needs(target), *shown))
        sections += [f"## {library.name} {package.version}\n", f"{plain(package.summary)}.\n"]
        sections.append(table(_HEAD, rows))
        waivers = {t.name: t.settings.waiver for t in library.targets() if t.settings.waiver}
        if waivers:
            listed = [(f"`{name}`", plain(reason)) for name, reason in waivers.items()]
            sections.append(table(("Target", "Waiver"), listed))
    if hosts:
        machines = [[plain(fact) for fact in host] for host in sorted(hosts)]
        sections += ["## Where the tests ran\n", table(("CPU", "Emulator", "Date"), machines)]
    return "\n".join(sections)


def _needs(target: Target) -> str:
    settings, needs = target.settings, []
    if settings.hardware != "cpu":
        devices = ", ".join(dict.fromkeys(map(family, settings.devices)))
        needs.append(f"{hardware_name(settings.hardware)} {devices}".strip())
    if target.cuda:
        needs.append(f"a CUDA {target.cuda.partition('.')[0]} driver")
    needs += target.cpu_levels[:1]
    if target.platform.is_linux:
        needs.append(f"glibc {target.glibc}")
    needs += [f"{name} {version}" for name, version in settings.host_requires.items()]
    if settings.pythons:
        needs.append(f"Python {', '.join(settings.pythons)}")
    return "; ".join(needs)


def _shown(target: Target, runs: Sequence[Run]) -> str:
    """The deepest evidence for each binary."""
    if not runs:
        return "no receipt"
    if not all(run.passed for run in runs):
        return "**failed**"
    by_file: dict[str, list[Evidence]] = {}
    for each in (each for run in runs for each in run.binaries):
        by_file.setdefault(each.file, []).append(each)
    if len(by_file) == 1 or not target.cpu_levels:
        return "; ".join(dict.fromkeys(map(_deepest, by_file.values())))
    return "; ".join(f"{_level(target, file)} {_deepest(all_)}" for file, all_ in by_file.items())


def _deepest(evidence: list[Evidence]) -> str:
    """The deepest real result and, where it went further, the deepest of another kind."""
    ranked = sorted(evidence, key=lambda each: each.reach)
    real = [each for each in ranked if each.environment == "real"]
    best = [each for each in (*real[-1:], ranked[-1]) if each.depth != "unrun"]
    return ", ".join(dict.fromkeys(f"{e.depth} ({e.environment})" for e in best)) or "unrun"


def _level(target: Target, file: str) -> str:
    folder = PurePosixPath(file).parent.name
    return folder if folder in target.cpu_levels else target.cpu_levels[0]
