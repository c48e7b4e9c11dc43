"""CANN as a vendor's toolchain: it is found as the runtime finds it, and need not be on PATH."""

import os
import shutil

from kernelyard.recipe import Target
from kernelyard.runtime import LoadError
from kernelyard.runtime.cann import Toolkit


def toolkit(target: Target) -> Toolkit | None:
    """The host's CANN, if it has one and the target is compiled with it."""
    if not target.uses_cann:
        return None
    try:
        return Toolkit.find()
    except LoadError:
        return None


def compiler(target: Target, program: str) -> str | None:
    """The program, from the toolkit's own folders or from PATH."""
    if (found := toolkit(target)) is None:
        return None
    own = os.pathsep.join(f"{found.home}/{each}" for each in ("bin", "compiler/ccec_compiler/bin"))
    return shutil.which(program, path=own) or shutil.which(program)


def why_missing(target: Target, program: str) -> str | None:
    """What the host's CANN lacks for building the target, if anything."""
    try:
        found = Toolkit.find()
        found.require(target.settings.host_requires.get("cann"))
    except LoadError as error:
        return str(error)
    return None if compiler(target, program) else f"the CANN in {found.home} has no {program}"


def host_glibc() -> str:
    """CANN's compilers use the system's headers and libraries, so this is their output's floor."""
    return (os.confstr("CS_GNU_LIBC_VERSION") or "").rpartition(" ")[2]
