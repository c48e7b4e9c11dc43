"""rpath-absolute, rpath-relative and needed-unresolved."""

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from kernelyard.audit import host
from kernelyard.audit.layout import PREFIX, File
from kernelyard.audit.loader import ORIGIN, Edge, Load, Node, relocated
from kernelyard.audit.preload import may_preload
from kernelyard.audit.report import Finding, Severity, some
from kernelyard.audit.subject import Subject

_HASHED = re.compile(r"-[0-9a-f]{8}\.")
# Conda packages that nearly every binary depends on, and the only libraries that they bring.
_RUNTIMES = {
    "libgcc": r"lib(gcc_s|atomic|gomp|itm|quadmath)\.",
    "libstdcxx": r"libstdc\+\+\.",
    "libcxx": r"libc\+\+",
    "-openmp-mutex": r"libg?omp\.",
    "python-abi": r"libpython",
}
_GIVE = "Pass the dependency with --with, or declare a library of the host with --external."


class _Verdict(NamedTuple):
    severity: Severity
    why: str
    fix: str


def rpaths(subject: Subject) -> Iterator[Finding]:
    for name, binary in subject.host_binaries():
        file, is_macho = subject.layout.own[name], binary.format == "macho"
        loose = [
            entry
            for entry in binary.rpath
            if not (ORIGIN.match(entry) or relocated(entry, file))
            and not (is_macho and f"{entry}/".startswith(("@executable_path", *host.MACOS_FOLDERS)))
        ]
        fix = f"Remove it, or start it with {'@loader_path' if is_macho else '$ORIGIN'}"
        if absolute := [entry for entry in loose if entry.startswith("/")]:
            message = (
                f"its {binary.rpath_kind} holds {some(absolute)}: the loader takes whatever "
                "another machine has there, or finds nothing"
            )
            advice = f"{fix} (in CMake, set INSTALL_RPATH)."
            yield Finding("rpath-absolute", "error", name, message, advice)
        if relative := [entry or "an empty entry" for entry in loose if not entry.startswith("/")]:
            message = (
                f"its {binary.rpath_kind} holds {some(relative)}: the loader takes libraries "
                "from the working directory"
            )
            advice = f"{fix}; look for a stray colon, or a $ that a shell or make expanded."
            yield Finding("rpath-relative", "error", name, message, advice)


def unresolved(subject: Subject) -> Iterator[Finding]:
    causes: dict[tuple[str, str, _Verdict], list[str]] = {}
    for load in subject.loads:
        for node, edge in load.edges():
            if edge.outcome in ("missing", "unloadable"):
                key = (subject.blamed(node), subject.who(node), _judge(subject, load, node, edge))
                causes.setdefault(key, []).append(edge.name)
    for (file, who, verdict), names in causes.items():
        message = f"{who} needs {some(names, 20)}: {verdict.why}"
        yield Finding("needed-unresolved", verdict.severity, file, message, verdict.fix)


def _judge(subject: Subject, load: Load, node: Node, edge: Edge) -> _Verdict:
    if edge.outcome == "unloadable":
        why = f"the loader stops at {edge.how}, which is not a shared library"
        return _Verdict("error", why, "Ship the library itself: a wheel cannot hold a symlink.")
    if "/" in edge.name and not edge.name.startswith("@rpath/"):
        if subject.package.format == "conda" and edge.name.startswith("@") and not edge.target:
            return _from_absent(subject, load, node, edge) or _nowhere(edge)
        why = "that is a path, and the installed package has no library there"
        fix = "Give the library a soname (on macOS, an install name under @rpath) and link again."
        return _Verdict("error", why, fix)
    if edge.target:
        verdict = _unreached(subject, load, node, edge.name, edge.target.file)
        # A renamed copy is often a leftover of a library that a dependency brings.
        renamed = edge.target.file.basename != posixpath.basename(edge.name)
        return (_from_absent(subject, load, node, edge) if renamed else None) or verdict
    return _from_absent(subject, load, node, edge) or _nowhere(edge)


def _nowhere(edge: Edge) -> _Verdict:
    tried = some(folder.source for folder in edge.searched)
    where = f"the loader searches {tried}" if tried else "no rpath applies"
    return _Verdict(
        "error",
        f"not in the package, in a dependency or on every host ({where})",
        "Bundle it, or depend on its package and add an rpath to it, "
        "or declare that the host provides it with --external.",
    )


def _unreached(subject: Subject, load: Load, node: Node, name: str, held: File) -> _Verdict:
    """The library is installed, but not where the loader looks."""
    token = "@loader_path" if node.binary.format == "macho" else "$ORIGIN"
    folder = posixpath.dirname(held.path)
    entry = f"{token}/{posixpath.relpath(folder, node.origin)}".removesuffix("/.")
    why = f"no rpath reaches {subject.layout.label(held, folder=True)}"
    fix = f"Add {entry} to the rpath of {node.file.basename}."
    if held.basename != posixpath.basename(name):
        why = f"no file has that name, though it is the soname of {subject.layout.label(held)}"
        fix = f"Ship the file under its soname, with {entry} in the rpath."
    elif _stopped_by_runpath(node, folder):
        why += " (a RUNPATH serves only the binary that holds it, and turns off inherited RPATHs)"
    if load.root.binary.kind != "program" and may_preload(subject, load, node, held):
        return _Verdict("warning", f"{why}, so it loads only if Python code loads that first", fix)
    return _Verdict("error", why, fix)


def _stopped_by_runpath(node: Node, folder: str) -> bool:
    """Whether the binary that loads this one has the folder on its own path."""
    parent = node.parent
    entries = (ORIGIN.sub("", each) for each in parent.binary.rpath) if parent else ()
    return any(parent and posixpath.normpath(parent.origin + each) == folder for each in entries)


def _from_absent(subject: Subject, load: Load, node: Node, edge: Edge) -> _Verdict | None:
    """A warning, if a dependency that was not given could make the library load."""
    package, site, name = subject.package, subject.layout.site, posixpath.basename(edge.name)
    required, optional = subject.absent.required, subject.absent.optional
    folders = {posixpath.normpath(folder.path) for folder in edge.searched}
    in_python = load.root.binary.kind != "program"
    if package.format == "conda":
        required = [d for d in required if re.match(_RUNTIMES.get(d.removesuffix("-ng"), ""), name)]
        reachable = edge.name.startswith("@loader") or any(f.startswith(PREFIX) for f in folders)
        candidates = required if reachable else []
    elif package.manifest and node.file.owner is package:
        folder = package.manifest.from_dependencies.get(name)
        if folder is None:
            return None
        if not (
            posixpath.normpath(f"{site}/{folder}") in folders or package.python.opens_libraries
        ):
            entry = f"$ORIGIN/{posixpath.relpath(f'{site}/{folder}', node.origin)}"
            why = f"the manifest expects that in {folder}, which no rpath reaches"
            return _Verdict("error", why, f"Add {entry} to the rpath of {node.file.basename}.")
        candidates = required or optional
    elif _HASHED.search(name):
        candidates = []
    elif any(_leaves(subject, folder) for folder in folders):
        candidates = required or optional
    elif in_python and (required or optional):
        code = package.python
        opened = required + optional if code.opens_libraries else []
        candidates = [each for each in required if code.imports(each.partition("-")[0])] or opened
    else:
        candidates = []
    if not candidates:
        return None
    why = f"undecided, with the symbols, since a dependency was not given ({some(candidates)})"
    return _Verdict("warning", why, _GIVE)


def _leaves(subject: Subject, folder: str) -> bool:
    """Whether a folder is in the prefix, and is not one that the package fills itself."""
    inside = f"{folder}/"
    own = subject.layout.own
    return folder.startswith(PREFIX) and not any(
        own[name].path.startswith(inside) for name, _ in subject.package.binaries()
    )
