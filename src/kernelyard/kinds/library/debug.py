"""Debug information, kept beside the stripped artifact: for backtraces, and for the ABI check."""

import re
import shutil
import zipfile
from pathlib import Path

from kernelyard.model.artifact import Artifact, artifacts_in
from kernelyard.plumbing.cache import Cache

# An ELF note: the sizes of its name and of a SHA-1, the type NT_GNU_BUILD_ID, and the name.
_BUILD_ID = re.compile(rb"\x04\0\0\0\x14\0\0\0\x03\0\0\0GNU\0(.{20})", re.S)


def keep_debug_files(cache: Cache, folder: Path) -> None:
    """Zip what the build left in the cache for each artifact, as debuggers look for it."""
    for artifact in artifacts_in(folder):
        paths = (cache.folder("debug") / each for each in _build_ids(artifact))
        if kept := [path for path in paths if path.exists()]:
            artifact.debug_archive.parent.mkdir(exist_ok=True)
            with zipfile.ZipFile(artifact.debug_archive, "w") as archive:
                for path in kept:
                    member = zipfile.ZipInfo(f".build-id/{path.name[:2]}/{path.name[2:]}.debug")
                    member.compress_type, member.external_attr = zipfile.ZIP_DEFLATED, 0o644 << 16
                    member.file_size = path.stat().st_size
                    with path.open("rb") as source, archive.open(member, "w") as packed:
                        shutil.copyfileobj(source, packed)


def _build_ids(artifact: Artifact) -> list[str]:
    libraries = artifact.members(re.compile(r"\.so(\.|$)").search).values()
    return sorted({found[1].hex() for each in libraries if (found := _BUILD_ID.search(each))})
