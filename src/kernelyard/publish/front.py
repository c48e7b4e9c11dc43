"""Keeping a front from pointing at what its destination does not hold.

A front is built with an extra for every target in its recipe, and a release may hold only some of
them. The wheel that is published then lacks the other extras, and differs from the tested one in
nothing else. Its build tag counts the extras that it has, so each wider edition ranks higher.
"""

import base64
import csv
import hashlib
import io
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement

from kernelyard.model.artifact import Artifact
from kernelyard.model.formats import CONDA, identity
from kernelyard.model.names import OURS, RUNTIME
from kernelyard.publish import contents
from kernelyard.publish.published import PublishedFile

_EXTRA = re.compile(r"""extra == ["']([^"']+)""")


def edition(front: Artifact, present: Sequence[PublishedFile], folder: Path) -> Artifact:
    """The front to publish beside `held`: itself, or a narrower wheel, written into `folder`."""
    if front.format is CONDA:
        return front
    dropped = {
        extra
        for requirement in _requirements(front)[1]
        if not _meeting(requirement, front, present)
        for extra in _EXTRA.findall(str(requirement.marker))
    }
    kept = len(contents.headers(front).get_all("Provides-Extra", [])) - len(dropped)
    own = identity(front.location)
    narrower_is_out = any(
        (other.series, other.version) == (own.series, own.version) and other.build
        for other in (each.identity for each in present)
    )
    if not kept or not (dropped or narrower_is_out):
        return front
    path = folder / front.path.name.replace("-py3-none-any", f"-{kept}-py3-none-any")
    _rewrite(front, path, dropped, kept)
    return Artifact(path)


def dangling(front: Artifact, present: Sequence[PublishedFile]) -> str | None:
    """Why the front would be of no use beside `held`, if it would."""
    needed, optional = _requirements(front)
    live = [each for each in present if not each.yanked]
    for requirement in needed:
        if not _meeting(requirement, front, live):
            return f"it needs {requirement}, which is not published"
    targets = [each for each in needed + optional if each.name != RUNTIME]
    if not any(_meeting(each, front, live) for each in targets):
        return "none of its targets is published"
    return None


def _requirements(front: Artifact) -> tuple[list[Requirement], list[Requirement]]:
    """Which of our packages it needs, and which it merely offers."""
    if front.format is CONDA:
        index = contents.conda_index(front)
        return (
            contents.our_conda_requirements(index.get("depends", [])),
            contents.our_conda_requirements(index.get("constrains", [])),
        )
    lines = contents.headers(front).get_all("Requires-Dist", [])
    ours = [Requirement(line) for line in lines if line.startswith(OURS)]
    optional = [each for each in ours if _EXTRA.search(str(each.marker))]
    return [each for each in ours if each not in optional], optional


def _meeting(requirement: Requirement, front: Artifact, present: Sequence[PublishedFile]) -> bool:
    return any(
        (other.format, other.name) == (front.format, requirement.name)
        and requirement.specifier.contains(other.version, prereleases=True)
        for other in (each.identity for each in present)
    )


def _rewrite(front: Artifact, path: Path, dropped: set[str], build: int) -> None:
    members = front.members(lambda name: not name.endswith(".dist-info/RECORD"))
    info = next(name for name in members if name.endswith(".dist-info/WHEEL")).removesuffix("WHEEL")

    def is_kept(line: str) -> bool:
        key, _, value = line.partition(": ")
        extras = {"Provides-Extra": [value], "Requires-Dist": _EXTRA.findall(value)}
        return dropped.isdisjoint(extras.get(key, ()))

    head, gap, body = members[f"{info}METADATA"].decode().partition("\n\n")
    members[f"{info}METADATA"] = (
        "\n".join(filter(is_kept, head.split("\n"))) + gap + body
    ).encode()
    members[f"{info}WHEEL"] = members[f"{info}WHEEL"].rstrip() + f"\nBuild: {build}\n".encode()
    rows = [(name, _record_hash(content), len(content)) for name, content in members.items()]
    record = io.StringIO()
    csv.writer(record, lineterminator="\n").writerows([*rows, (f"{info}RECORD", "", "")])
    members[f"{info}RECORD"] = record.getvalue().encode()
    # Stored, so that the bytes do not depend on this machine's zlib.
    with zipfile.ZipFile(path, "w") as wheel:
        for name, content in members.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o100644 << 16
            wheel.writestr(member, content)


def _record_hash(content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest())
    return "sha256=" + digest.decode().rstrip("=")
