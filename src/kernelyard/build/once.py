"""Building once for each set of inputs, and taking the result from the cache after that."""

import functools
from collections.abc import Callable
from pathlib import Path

from kernelyard.errors import KernelyardError
from kernelyard.model.artifact import Artifact, artifacts_in
from kernelyard.model.manifest import Manifest
from kernelyard.model.toolchain import Toolchain
from kernelyard.plumbing import files
from kernelyard.plumbing.cache import Cache
from kernelyard.recipe import Cell
from kernelyard.render.manifest import manifest
from kernelyard.toolchain.install import pins_key
from kernelyard.toolchain.tools import tools_pins

SHAPING = (
    *("runtime", "plumbing", "model", "recipe", "fetch", "toolchain", "render", "build", "kinds"),
)
"""The stages whose code is in every build's key."""
AUDITING = ("audit", "resolve", "repair")
"""The stages that read finished binaries. A change to them never has anything compiled again."""


@functools.cache
def _code_digest(stages: tuple[str, ...]) -> str:
    package = Path(__file__).parent.parent
    return files.digest([files.read_tree(package / stage) for stage in stages])


def audit_code_digest() -> str:
    """For the key of a step that audits a package, or edits one by what the audit reads."""
    return _code_digest(SHAPING + AUDITING)


def build_once(cache: Cache, inputs: object, make: Callable[[Path, Path], None]) -> list[Artifact]:
    """Unless these inputs have been built, call `make` with a scratch folder and one to fill."""

    def digests(folder: Path) -> bytes:
        return files.json_bytes({built.location: built.sha256 for built in artifacts_in(folder)})

    def fill(out: Path) -> None:
        with cache.scratch("build") as root:
            make(root, out)
        if not artifacts_in(out):
            raise KernelyardError("the build left no package", "Read the build's log for why.")
        files.write(out / "sha256.json", digests(out))

    def intact(out: Path) -> bool:
        recorded = out / "sha256.json"
        return recorded.is_file() and recorded.read_bytes() == digests(out)

    key = files.digest(inputs, pins_key(tools_pins(cache)), _code_digest(SHAPING))
    return artifacts_in(cache.entry("artifacts", key, fill, intact))


def require_unchanged(cell: Cell, locked: Toolchain, described: Manifest) -> None:
    """The key was worked out before the build's files were read, and must still stand for them."""
    if manifest(cell, locked) != described:
        raise KernelyardError(f"the files of {cell} changed as they were read", "Run it again.")
