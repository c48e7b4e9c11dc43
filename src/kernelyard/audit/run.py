"""An audit from start to end: read, lay out, load, judge, waive."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from kernelyard.audit.dependencies import declared
from kernelyard.audit.layout import Layout
from kernelyard.audit.loader import Edge, Loader, Node
from kernelyard.audit.read.package import Distribution, read_packages
from kernelyard.audit.report import (
    LOADER_RULES,
    RULES,
    ArtifactReport,
    BinaryReport,
    Finding,
    Report,
    Resolution,
)
from kernelyard.audit.rules import CHECKS
from kernelyard.audit.subject import Subject
from kernelyard.errors import InputError
from kernelyard.plumbing.archive import MAX_UNPACKED
from kernelyard.runtime.cpu import LEVELS
from kernelyard.runtime.devices import NAME, named_in


def audit(
    paths: Sequence[Path],
    *,
    with_: Sequence[Path] = (),
    external: Sequence[str] = (),
    cpu_level: str | None = None,
    devices: Sequence[str] = (),
    waivers: Mapping[str, str] | None = None,
    size_limit: int | None = None,
    explain: bool = False,
    max_unpacked: int = MAX_UNPACKED,
) -> Report:
    """Audit wheels, conda packages, binaries and folders of them.

    `waivers` maps a rule, or `rule:glob` for some files, to the reason for accepting it.
    Raises `InputError` for a wrong argument and for input that is damaged or past a limit.
    """
    devices = [device for each in devices for device in named_in(each) or [each]]
    _validate(paths, cpu_level, devices, waivers or {})
    packages, given = read_packages(paths, max_unpacked), read_packages(with_, max_unpacked)
    reports = []
    for package in packages:
        beside, neighbours = _company(package, given, packages)
        layout = Layout(package, beside)
        promised = [glob for p in (package, *beside) if p.manifest for glob in p.manifest.external]
        loads = Loader(layout, [*external, *promised]).load_all()
        subject = Subject(package, layout, loads, cpu_level, devices, size_limit, neighbours)
        own = package.manifest.waivers if package.manifest else {}
        accepted = {k: v for k, v in own.items() if k.partition(":")[0] not in LOADER_RULES}
        found = dict.fromkeys(finding for check in CHECKS for finding in check(subject))
        findings = [_waive(finding, {**accepted, **(waivers or {})}) for finding in found]
        findings.sort(key=lambda each: (not each.fails, each.severity, each.rule, each.file))
        tree = list(_tree(subject)) if explain else []
        reports.append(ArtifactReport(package.path, _binaries(package), findings, tree))
    return Report(reports)


def _validate(
    paths: Sequence[Path], cpu_level: str | None, devices: Sequence[str], waivers: Mapping[str, str]
) -> None:
    if not paths:
        raise InputError("there is nothing to audit", "Name at least one artifact.")
    if cpu_level not in (None, *LEVELS):
        raise InputError(f"{cpu_level!r} is no CPU level", f"Choose from {', '.join(LEVELS)}.")
    for device in devices:
        if not re.fullmatch(NAME, device):
            raise InputError(f"{device!r} is no device", "Write sm_86, gfx1100 or ascend910b3.")
    for key, reason in waivers.items():
        if (rule := key.partition(":")[0]) not in RULES:
            raise InputError(f"{rule!r} is no rule", f"Choose from {', '.join(sorted(RULES))}.")
        if not reason.strip():
            raise InputError(f"the waiver of {rule} has no reason", "Write RULE=REASON.")


def _company(
    package: Distribution, given: Sequence[Distribution], audited: Sequence[Distribution]
) -> tuple[list[Distribution], list[Distribution]]:
    """What is installed with a package, and what else in this audit could be."""
    beside = {each.name: each for each in reversed(given) if _fits(package, each)}
    rest = [each for each in audited if each.format == package.format and _fits(package, each)]
    pending = [package]
    for dependant in pending:
        needs = declared(dependant)
        for each in rest:
            if each.name in needs and beside.setdefault(each.name, each) is each:
                pending += [] if each in pending else [each]
    neighbours = [each for each in rest if each.name not in beside and each.format != "loose"]
    return list(beside.values())[::-1], neighbours


def _fits(package: Distribution, other: Distribution) -> bool:
    """Whether the two can be in one environment."""
    ours, theirs = package.tags, other.tags
    if other.name == package.name:
        return False
    if not (ours.machines and theirs.machines):
        return True
    pythons = [{abi for abi in tags.abis if abi.startswith("cp")} for tags in (ours, theirs)]
    same_python = not all(pythons) or bool(pythons[0] & pythons[1])
    return ours.system == theirs.system and bool(ours.machines & theirs.machines) and same_python


def _waive(finding: Finding, waivers: Mapping[str, str]) -> Finding:
    for key, reason in waivers.items():
        rule, _, glob = key.partition(":")
        covered = (fnmatchcase(file, glob or "*") for file in (finding.file, *finding.also))
        if rule == finding.rule and reason.strip() and all(covered):
            return replace(finding, waived=reason)
    return finding


def _binaries(package: Distribution) -> list[BinaryReport]:
    return [
        BinaryReport(file, b.machine, b.soname, b.needed, b.rpath, b.rpath_kind, b.device_code)
        for file, b in package.binaries()
    ]


def _tree(subject: Subject) -> Iterator[Resolution]:
    for load in subject.loads:
        root = load.root
        yield Resolution(0, root.file.basename, root.file.name, root.binary.kind)
        stack: list[tuple[int, Node, Edge]] = [(1, root, edge) for edge in root.edges[::-1]]
        expanded = {root}
        while stack:
            depth, node, edge = stack.pop()
            target = edge.target
            found = target and edge.outcome != "missing"
            file = subject.layout.label(target.file) if target and found else None
            how = f"{edge.how} is no library" if edge.outcome == "unloadable" else edge.how
            yield Resolution(depth, edge.name, file, how)
            if target and target.parent is node and target not in expanded:
                expanded.add(target)
                stack += [(depth + 1, target, each) for each in target.edges[::-1]]
