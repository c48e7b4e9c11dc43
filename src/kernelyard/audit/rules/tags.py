"""tag-libc and tag-machine."""

import posixpath
import re
from collections.abc import Iterator

from kernelyard.audit import host
from kernelyard.audit.dependencies import declared
from kernelyard.audit.read.binary import ObjectFile, dotted, numbers
from kernelyard.audit.report import Finding, Severity, some
from kernelyard.audit.subject import Subject

_CONDA_GLIBC = (2, 17)
"""What conda-forge assumes where a package states no bound."""
_FIRST_ARM_MACOS = (11, 0)
_CPYTHON = re.compile(r"\.cpython-([0-9]+t?)[dm]*-[^/]+\.so$")
_FORMATS = {"linux": "elf", "musl": "elf", "macos": "macho"}


def libc(subject: Subject) -> Iterator[Finding]:
    package = subject.package
    system, floor = package.tags.system, package.tags.floor
    is_conda = package.format == "conda"
    promised = f"`{package.tags.platform}`"
    if is_conda and floor:
        promised = f"`{'__osx' if system == 'macos' else '__glibc'} >={dotted(floor)}`"
    versions = _host_versions(subject)
    for file, binary in subject.host_binaries():
        if system == "macos" and floor and binary.macos:
            oldest = max(floor, _FIRST_ARM_MACOS) if binary.machine == "aarch64" else floor
            if binary.macos > oldest:
                message = f"it needs macOS {dotted(binary.macos)}, but {promised} promises older"
                fix = f"Build with MACOSX_DEPLOYMENT_TARGET={dotted(oldest)}, or promise less."
                yield Finding("tag-libc", "error", file, message, fix)
        elif system == "musl" and "libc.so.6" in binary.needed:
            message = f"it is linked against glibc, but {promised} promises musl"
            yield Finding("tag-libc", "error", file, message, "Build it in a musllinux image.")
        elif system == "linux" and (floor or is_conda):
            bound = floor or _CONDA_GLIBC
            late = {
                version: symbol
                for version, symbol in versions.get(binary, {}).items()
                if not host.allows(version, binary.machine, bound)
                and not (is_conda and _from_conda(subject, version))
            }
            if late:
                yield _too_new(file, binary, late, promised if floor else None, is_conda)


def _from_conda(subject: Subject, version: str) -> bool:
    """Whether a dependency, rather than the host, may provide this version."""
    return not version.startswith("GLIBC_") and bool(declared(subject.package))


def _too_new(
    file: str, binary: ObjectFile, late: dict[str, str], promised: str | None, is_conda: bool
) -> Finding:
    newest = {v.partition("_")[0]: v for v in sorted(late, key=numbers)}.values()
    needs = some(f"{each} (for {late[each]})" if late[each] else each for each in newest)
    fix = "Build against an older sysroot (a manylinux image), or link libstdc++ statically"
    if honest := host.oldest_glibc(list(late), binary.machine):
        bound = f"__glibc >={dotted(honest)}" if is_conda else f"manylinux_2_{honest[1]}"
        fix += f"; or promise {bound}"
    if promised is None:
        message = f"it needs {needs}, and the package has no `__glibc` bound"
        return Finding("tag-libc", "warning", file, message, f"{fix}.")
    message = f"it needs {needs}, so it does not load on the oldest hosts that {promised} admits"
    return Finding("tag-libc", "error", file, message, f"{fix}.")


def _host_versions(subject: Subject) -> dict[ObjectFile, dict[str, str]]:
    """The symbol versions that each binary takes from the system, with a symbol for each."""
    found: dict[ObjectFile, dict[str, str]] = {}
    for load in subject.loads:
        system = {edge.name for _, edge in load.edges() if edge.outcome == "system"}
        for binary, node in load.nodes.items():
            if binary in found or node.file.owner is not subject.package:
                continue
            asked = binary.needed_versions
            versions = found[binary] = {v: "" for n in asked if n in system for v in asked[n]}
            for each in binary.imports:
                if each.version in versions:
                    versions[each.version] = each.name
                elif not (each.version or each.weak):
                    first = host.first_version(each.name)
                    if (
                        first
                        and first not in versions
                        and not any(each.name in other.exports for other in load.nodes)
                    ):
                        versions[first] = each.name
    return found


def machine(subject: Subject) -> Iterator[Finding]:
    package, tags = subject.package, subject.package.tags
    if tags.system == "other":
        message = f"binaries for `{tags.platform}` are not checked: only Linux's and macOS's are"
        yield Finding("tag-machine", "warning", package.path.name, message, "Use another tool.")
    if tags.system in (None, "other"):
        return
    for file, member in package.members.items():
        binaries = [each for each in member.binaries if each.kind != "device"]
        if not binaries:
            continue
        fitting = {b.machine for b in binaries if b.format == _FORMATS.get(tags.system or "")}
        if not (fitting and tags.machines <= fitting):
            system = "Linux" if binaries[0].format == "elf" else "macOS"
            message = (
                f"it is for {some(each.machine for each in binaries)} {system}, "
                f"but the package is for `{tags.platform}`"
            )
            fix = "Build it for that platform, or correct the package's tag."
            yield Finding("tag-machine", "error", file, message, fix)
        elif finding := _python_abi(subject, file, binaries[0]):
            yield finding


def _python_abi(subject: Subject, file: str, binary: ObjectFile) -> Finding | None:
    abis, suffix = subject.package.tags.abis, _CPYTHON.search(file)
    if suffix is None or not abis:
        return None
    fix = "Build it with the Python that the tag names, or correct the tag."
    named = re.search(r"-(x86_64|aarch64)-linux", suffix[0])
    if named and named[1] != binary.machine:
        message = f"it is named for {named[1]}, so Python on {binary.machine} never imports it"
        return Finding("tag-machine", "error", file, message, fix)
    if any(re.fullmatch(rf"cp{suffix[1]}[dmu]*", abi) for abi in abis):
        return None
    # A package may hold one module for each Python.
    stem = file[: suffix.start()]
    others = (n for n, _ in subject.host_binaries() if n != file and n.startswith(f"{stem}."))
    severity: Severity = "warning" if any(others) else "error"
    message = (
        f"only cp{suffix[1]} imports {posixpath.basename(stem)} from it, "
        f"but the package's Python ABI is `{some(sorted(abis))}`"
    )
    return Finding("tag-machine", severity, file, message, fix)
