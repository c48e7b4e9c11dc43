"""What every binary artifact must satisfy before it leaves the build."""

import re
from pathlib import Path

from kernelyard.errors import KernelyardError, listing
from kernelyard.model.artifact import Artifact, artifacts_in
from kernelyard.model.formats import WHEEL


def check_all(folder: Path) -> None:
    for artifact in artifacts_in(folder):
        if problems := _problems(artifact):
            raise KernelyardError(
                listing(f"{artifact.path.name} failed its audit:", problems, 6),
                "Correct the wrapper's CMakeLists.txt or the recipe; "
                "docs/audit.md explains each rule.",
            )


def _problems(artifact: Artifact) -> list[str]:
    from kernelyard.audit import RULES, audit
    from kernelyard.audit.report import LOADER_RULES

    manifest = artifact.manifest
    if manifest is None:
        return ["it has no manifest: the wrapper must call kernelyard_package()"]
    (report,) = audit([artifact.path]).artifacts
    problems = [
        f"it lacks {promised}"
        for promised in (*(binary.file for binary in manifest.binaries), *manifest.opens)
        if not any(f"/{each.file}".endswith(f"/{promised}") for each in report.binaries)
    ]
    if artifact.format is WHEEL and manifest.glibc:
        tags = re.findall(r"manylinux_2_(\d+)", artifact.path.name)
        if not any(int(minor) <= int(manifest.glibc.split(".")[1]) for minor in tags):
            problems.append(f"it needs a newer glibc than {manifest.glibc}")
    for rule in manifest.audit_waivers:
        if rule in LOADER_RULES:
            problems.append(f"the recipe waives {rule}, but the loader would refuse it regardless")
        elif rule not in RULES:
            problems.append(f"the recipe waives {rule}, which is no rule")
    return problems + [
        f"{each.rule}: {each.file}: {each.message}. {each.fix}"
        for each in report.findings
        if each.fails
    ]
