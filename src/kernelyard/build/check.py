"""What every binary artifact must satisfy before it leaves the build."""

import io
import re
from typing import cast

from kernelyard.artifact import Artifact
from kernelyard.errors import KernelyardError


def check(artifact: Artifact) -> None:
    problems = list(_problems(artifact))
    if problems:
        raise KernelyardError(
            f"{artifact.path.name} failed its checks:\n  " + "\n  ".join(problems),
            "Correct the wrapper's CMakeLists.txt.",
        )


def _problems(artifact: Artifact) -> list[str]:
    from elftools.elf.dynamic import DynamicSegment
    from elftools.elf.elffile import ELFFile

    manifest = artifact.manifest
    if manifest is None:
        return ["it has no manifest: the wrapper must call kernelyard_package()"]
    problems, names = [], []
    for name, content in artifact.members(lambda _: True):
        if not content.startswith(b"\x7fELF"):
            continue
        names.append(name)
        for dynamic in ELFFile(io.BytesIO(content)).iter_segments("PT_DYNAMIC"):
            for tag in cast(DynamicSegment, dynamic).iter_tags():
                rpath = getattr(tag, "rpath", None) or getattr(tag, "runpath", "$ORIGIN")
                if not all(entry.startswith("$ORIGIN") for entry in rpath.split(":")):
                    problems.append(f"{name} has the rpath {rpath}")
    problems += [
        f"it lacks {binary.file}"
        for binary in manifest.binaries
        if not any(name.endswith(binary.file) for name in names)
    ]
    if artifact.format == "wheel" and manifest.glibc:
        tags = re.findall(r"manylinux_2_(\d+)", artifact.path.name)
        if not any(int(minor) <= int(manifest.glibc.split(".")[1]) for minor in tags):
            problems.append(f"it needs a newer glibc than {manifest.glibc}")
    return problems
