"""What publishing reads from a package: its metadata, its requirements and its content."""

import hashlib
import json
import re
from email.message import Message
from email.parser import BytesHeaderParser
from typing import Any

from packaging.requirements import Requirement

from kernelyard.errors import KernelyardError
from kernelyard.model.artifact import Artifact
from kernelyard.model.names import OURS
from kernelyard.plumbing import files

# conda's own metadata, and the files in which pip records the folder that it installed from.
_NOT_CONTENT = re.compile(r"info/.*|.*\.dist-info/(direct_url\.json|RECORD)")


def _member(artifact: Artifact, pattern: str) -> bytes:
    if (content := artifact.member(pattern)) is None:
        raise KernelyardError(f"{artifact.path} has no metadata", "Delete it and build it again.")
    return content


def core_metadata(wheel: Artifact) -> bytes:
    return _member(wheel, r"[^/]+\.dist-info/METADATA")


def headers(wheel: Artifact) -> Message:
    return BytesHeaderParser().parsebytes(core_metadata(wheel))


def conda_index(package: Artifact) -> dict[str, Any]:
    return dict(json.loads(_member(package, r"info/index\.json")))


def our_conda_requirements(specs: list[str]) -> list[Requirement]:
    """Those on our own packages, whose versions compare in conda as they do in pip."""
    parts = ([*spec.split(), ""] for spec in specs if spec.startswith(OURS))
    return [Requirement(p[0] + ("==" if p[1][:1].isdigit() else "") + p[1]) for p in parts]


def content_digest(package: Artifact) -> str:
    """The same for two conda builds that install and require the same things.

    Their bytes always differ, since conda-build records when and where it ran.
    """
    installed = {
        name: hashlib.sha256(content).hexdigest()
        for name, content in package.members(lambda name: not _NOT_CONTENT.fullmatch(name)).items()
    }
    exports = package.members("info/run_exports.json".__eq__)
    return files.digest(installed, exports, conda_index(package) | {"timestamp": None})
