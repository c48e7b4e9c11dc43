"""A model of how glibc's loader, and macOS's, find the libraries that a binary needs."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal

from kernelyard.audit import host
from kernelyard.audit.layout import PREFIX, File, Layout
from kernelyard.audit.read.binary import ObjectFile
from kernelyard.runtime.cpu import LEVELS

ORIGIN = re.compile(r"\$(ORIGIN\b|\{ORIGIN\})|@loader_path\b")
HWCAPS = re.compile(r"/glibc-hwcaps/(x86-64-v[234])(?=/[^/]+$)")
GRAFTED = re.compile(r"(^|/)([^/]*\.libs|\.dylibs)/")
"""Where a repair tool puts the libraries that it bundles."""

Outcome = Literal["found", "loaded", "system", "external", "optional", "unloadable", "missing"]


@dataclass(eq=False)
class Node:
    """A binary in a process."""

    file: File
    binary: ObjectFile
    origin: str
    """The folder that it was found in, which a link may make different from its own."""
    parent: "Node | None" = None
    edges: list["Edge"] = field(default_factory=list)
    inherited: tuple["Folder", ...] = ()
    """The RPATH entries of those that led to it, nearest first."""


@dataclass(frozen=True)
class Folder:
    path: str
    source: str
    """The entry, and whose it is."""


@dataclass(frozen=True)
class Edge:
    name: str
    outcome: Outcome
    target: Node | None = None
    """For a missing library, the file that was probably meant: its faults are found too."""
    how: str = ""
    searched: Sequence[Folder] = ()


@dataclass
class Load:
    """What one `dlopen`, or one program, brings in."""

    root: Node
    nodes: dict[ObjectFile, Node]
    """In load order, which is also the order in which symbols are looked up."""
    names: dict[str, Node]

    def edges(self) -> Iterator[tuple[Node, Edge]]:
        return ((node, edge) for node in self.nodes.values() for edge in node.edges)


def inherits(binary: ObjectFile) -> bool:
    """Whether its path serves its dependencies too, and it uses those of its loaders."""
    return binary.rpath_kind != "RUNPATH"


class Loader:
    def __init__(self, layout: Layout, external: Sequence[str]) -> None:
        self._layout, self._external = layout, external

    def load_all(self) -> list[Load]:
        """Load each entry point, then each library that nothing else brought in."""
        package, loads = self._layout.package, []
        manifest = package.manifest
        opened = {*manifest.binaries, *manifest.opens} if manifest else set()
        own = [(name, binary) for name, binary in package.binaries() if binary.kind != "device"]
        needed = {posixpath.basename(name) for _, binary in own for name in binary.needed}

        def rank(name: str, binary: ObjectFile) -> int:
            if name in opened or binary.kind == "program" or binary.is_extension:
                return 0
            return 1 if needed.isdisjoint((posixpath.basename(name), binary.soname)) else 2

        reached: set[ObjectFile] = set()
        for name, binary in sorted(own, key=lambda each: rank(*each)):
            if binary not in reached or rank(name, binary) == 0:
                loads.append(self.load(self._layout.own[name], binary))
                reached.update(loads[-1].nodes)
        return loads

    def load(self, file: File, binary: ObjectFile) -> Load:
        root = Node(file, binary, posixpath.dirname(file.path))
        if self._layout.package.format == "conda" and file.path.startswith(self._layout.site):
            root.inherited = (Folder(f"{PREFIX}/lib", "the rpath of conda's python"),)
        load = Load(root, {binary: root}, {binary.soname: root} if binary.soname else {})
        queue = [root]
        for node in queue:
            folders = self._own_folders(node, root)
            handed_down = node.inherited
            if inherits(node.binary) or self._layout.package.tags.system == "musl":
                unique: dict[str, Folder] = {}
                for folder in (*folders, *node.inherited):
                    unique.setdefault(folder.path, folder)
                folders = handed_down = tuple(unique.values())
            for name in node.binary.needed:
                known = len(load.nodes)
                node.edges.append(edge := self._find(load, node, name, folders))
                if edge.target and len(load.nodes) > known:
                    edge.target.inherited = handed_down
                    queue.append(edge.target)
        return load

    def _own_folders(self, node: Node, root: Node) -> tuple[Folder, ...]:
        kind, owner = node.binary.rpath_kind, node.file.basename
        return tuple(
            Folder(path, f"{kind} {entry} of {owner}")
            for entry in node.binary.rpath
            if (path := self._expand(entry, node, root))
        )

    def _expand(self, entry: str, node: Node, root: Node) -> str | None:
        """None for a path that depends on the host or on the working directory."""
        if token := ORIGIN.match(entry):
            return node.origin + entry[token.end() :]
        if entry.startswith("@executable_path"):
            program = root.origin if root.binary.kind == "program" else f"{PREFIX}/bin"
            return program + entry.removeprefix("@executable_path")
        return relocated(entry, node.file)

    def _find(self, load: Load, node: Node, name: str, folders: Sequence[Folder]) -> Edge:
        tags = self._layout.package.tags
        if name in load.names:
            return Edge(name, "loaded", load.names[name], "already loaded")
        if name in host.IN_PYTHON and load.root.binary.kind != "program":
            return Edge(name, "system", how="from the system")
        for path, how in self._candidates(load, node, name, folders):
            if (file := self._layout.resolve(path)) is None:
                continue
            binary = _fitting(file, node.binary)
            if binary and binary.kind == "library":
                return Edge(name, "found", _enter(load, node, name, file, binary, path), how)
            # A binary for another machine is passed over; anything else ends the search.
            if binary or not file.member.binaries:
                return Edge(name, "unloadable", how=self._layout.label(file))
        if host.provides(name, tags.system, tags.floor if tags.system == "linux" else None):
            return Edge(name, "system", how="from the system")
        base = posixpath.basename(name)
        named = self._layout.named(base)
        if any(fnmatchcase(each, glob) for glob in self._external for each in (name, base)):
            # The host's own copy may have been given, so that its symbols can be checked.
            given = [each for each in named if each.owner is not self._layout.package]
            copy = _enter_any(load, node, name, given)
            return Edge(name, "external", copy, "from the host, as declared")
        if name in node.binary.optional:
            return Edge(name, "optional", how="absent, and linked weakly")
        return Edge(name, "missing", _enter_any(load, node, name, named), "not found", folders)

    def _candidates(
        self, load: Load, node: Node, name: str, folders: Sequence[Folder]
    ) -> Iterator[tuple[str, str]]:
        if name.startswith("@rpath/"):
            name = name.removeprefix("@rpath/")
        elif "/" in name or node.binary.format == "macho":
            if path := self._expand(name, node, load.root):
                yield path, "by its path"
            return
        # A build for a CPU level is loaded only where the builds up to that level are searched.
        level = HWCAPS.search(load.root.file.path)
        levels = LEVELS[LEVELS.index(level[1]) : 0 : -1] if level else ()
        for folder in folders:
            for subfolder in (*(f"glibc-hwcaps/{each}/" for each in levels), ""):
                yield f"{folder.path}/{subfolder}{name}", f"by {folder.source}"


def relocated(entry: str, file: File) -> str | None:
    """Where an absolute path leads if conda rewrites it as it installs the file."""
    listed = file.owner.record.get(file.name) if file.owner and file.owner.record else None
    if listed and listed.placeholder and entry.startswith(listed.placeholder):
        return PREFIX + entry.removeprefix(listed.placeholder)
    return None


def _fitting(file: File, wanted: ObjectFile) -> ObjectFile | None:
    kind = (wanted.format, wanted.machine)
    return next((b for b in file.member.binaries if (b.format, b.machine) == kind), None)


def _enter_any(load: Load, parent: Node, name: str, files: Sequence[File]) -> Node | None:
    for file in files:
        if (binary := _fitting(file, parent.binary)) and binary.kind == "library":
            return _enter(load, parent, name, file, binary, file.path)
    return None


def _enter(load: Load, parent: Node, name: str, file: File, binary: ObjectFile, path: str) -> Node:
    node = load.nodes.setdefault(binary, Node(file, binary, posixpath.dirname(path), parent))
    for alias in (None if ORIGIN.match(name) else name, binary.soname):
        if alias:
            load.names.setdefault(alias, node)
    return node
