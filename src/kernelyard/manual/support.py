"""The support table: what each tested file holds, and what has been shown of it."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from kernelyard.manual.evidence import HostNeeds, Run
from kernelyard.model.formats import FORMATS
from kernelyard.model.host import hardware_name
from kernelyard.model.receipt import Evidence
from kernelyard.model.toolchain import Toolchain
from kernelyard.plumbing.markdown import plain, table
from kernelyard.recipe import Cell, LibrarySpec
from kernelyard.recipe.matrix import one_for_each_id
from kernelyard.runtime.devices import family

_HEAD = ("Target", "Platform", "Needs", "Wheel", "Conda package")


def support_table(libraries: Sequence[LibrarySpec], runs: Sequence[Run]) -> str:
    sections, current = [], list[Run]()
    for library in libraries:
        package, rows = library.recipe.package, []
        for cell in one_for_each_id(library.cells()):
            key = (cell.name, cell.platform.name, package.version)
            own = [run for run in runs if (run.target, run.platform, run.version) == key]
            current += own
            shown = [_shown(cell, [run for run in own if run.package == form]) for form in FORMATS]
            rows.append((f"`{cell.name}`", cell.platform.name, _needs(cell, own), *shown))
        sections += [f"## {library.name} {package.version}\n", f"{plain(package.summary)}.\n"]
        sections.append(table(_HEAD, rows))
        waivers = {t.name: t.settings.waiver for t in library.cells() if t.settings.waiver}
        if waivers:
            listed = [(f"`{name}`", plain(reason)) for name, reason in waivers.items()]
            sections.append(table(("Target", "Waiver"), listed))
    return "\n".join(sections + _places(current))


def _places(runs: Sequence[Run]) -> list[str]:
    hosts = {(run.host, run.emulator or "", run.created[:10]) for run in runs}
    if not hosts:
        return []
    machines = [[plain(fact) for fact in host] for host in sorted(hosts)]
    sections = ["## Where the tests ran\n", table(("CPU", "Emulator", "Date"), machines)]
    # A row above does not say which of a target's many devices it ran on.
    on_devices = [
        (f"`{run.target}`", run.package, plain(run.device), _shown_once(run), run.created[:10])
        for run in runs
        if run.device
    ]
    if on_devices:
        sections.append(table(("Target", "Package", "Device", "Result", "Date"), on_devices))
    return sections


def _shown_once(run: Run) -> str:
    return _deepest(run.binaries) if run.passed else "**failed**"


def _needs(cell: Cell, runs: Sequence[Run]) -> str:
    """What the tested files hold. The recipe speaks only of what has not been built."""
    if not runs:
        intended = HostNeeds.of(cell.kind.planned(cell, Toolchain()))
        return ": ".join(filter(None, ["planned", _spelled(intended, cell.settings.pythons)]))
    known = [(run, run.needs) for run in runs if run.needs]
    if not known:  # The first release recorded no manifest. Only a wheel's name still speaks.
        floors = {m[1] for run in runs if (m := re.search(r"manylinux_2_(\d+)", run.artifact))}
        return "; ".join(
            [*(f"glibc 2.{minor}" for minor in sorted(floors)), "the rest not recorded"]
        )
    builds: dict[str, list[tuple[Run, HostNeeds]]] = {}
    for run, needs in known:
        builds.setdefault(_spelled(needs, []), []).append((run, needs))
    said = []
    for same in builds.values():
        text = _spelled(same[0][1], sorted({run.python for run, _ in same if run.python}))
        formats = ", ".join(dict.fromkeys(run.package for run, _ in same))
        said.append(f"{formats}: {text}" if len(builds) > 1 else text)
    return " / ".join(said)


def _spelled(needs: HostNeeds, pythons: Sequence[str]) -> str:
    parts = []
    if needs.hardware != "cpu":
        devices = ", ".join(dict.fromkeys(map(family, needs.devices)))
        parts.append(f"{hardware_name(needs.hardware)} {devices}".strip())
    if needs.cuda:
        parts.append(f"a CUDA {needs.cuda.partition('.')[0]} driver")
    parts += filter(None, [needs.cpu_level, needs.glibc and f"glibc {needs.glibc}"])
    parts += [f"{name} {version}" for name, version in needs.host_requires.items()]
    if needs.torch:
        parts.append(f"torch {needs.torch}")
    if pythons:
        parts.append(f"Python {', '.join(pythons)}")
    return "; ".join(parts)


def _shown(cell: Cell, runs: Sequence[Run]) -> str:
    """The deepest evidence for each binary."""
    if not runs:
        return "no receipt"
    if not all(run.passed for run in runs):
        return "**failed**"
    by_file: dict[str, list[Evidence]] = {}
    for each in (each for run in runs for each in run.binaries):
        by_file.setdefault(each.file, []).append(each)
    if len(by_file) == 1 or not cell.cpu_levels:
        return "; ".join(dict.fromkeys(map(_deepest, by_file.values())))
    return "; ".join(f"{_level(cell, file)} {_deepest(all_)}" for file, all_ in by_file.items())


def _deepest(evidence: list[Evidence]) -> str:
    """The deepest real result and, where it went further, the deepest of another kind."""
    ranked = sorted(evidence, key=lambda each: each.reach)
    real = [each for each in ranked if each.environment == "real"]
    best = [each for each in (*real[-1:], ranked[-1]) if each.depth != "unrun"]
    return ", ".join(dict.fromkeys(f"{e.depth} ({e.environment})" for e in best)) or "unrun"


def _level(cell: Cell, file: str) -> str:
    folder = PurePosixPath(file).parent.name
    return folder if folder in cell.cpu_levels else cell.cpu_levels[0]
