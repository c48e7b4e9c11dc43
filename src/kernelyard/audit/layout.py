"""Where files are once a package and its dependencies are installed."""

import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelyard.audit.read.member import Member, read_file
from kernelyard.audit.read.package import Distribution
from kernelyard.errors import DamagedError, InputError
from kernelyard.plumbing.archive import REFETCH

PREFIX = "/<prefix>"

_MAX_LINKS = 40
_SCHEME = re.compile(r"[^/]+\.data/(purelib|platlib|scripts|headers|data)/(.+)", re.DOTALL)
_SITE = re.compile(r"lib/python3\.[0-9]+t?/site-packages(?=/)")


@dataclass(frozen=True, eq=False)
class File:
    path: str
    member: Member
    owner: Distribution | None
    """None for a file that was found on disk, near a loose binary."""

    @property
    def name(self) -> str:
        return self.member.name

    @property
    def basename(self) -> str:
        return posixpath.basename(self.path)


class Layout:
    """An imaginary prefix for archives; the real folders for loose binaries."""

    def __init__(self, package: Distribution, others: Sequence[Distribution]) -> None:
        self.package, self.others = package, others
        self.site = f"{PREFIX}/{_site([package, *others])}"
        self.files: dict[str, File] = {}
        self.collisions: list[tuple[File, File]] = []
        self._folders = {"/"}
        self._on_disk = package.format == "loose"
        self._by_name: dict[str, list[File]] = {}
        self.own = self._install(package)
        for each in others:
            self._install(each)

    def place(self, package: Distribution, name: str) -> str:
        if package.format == "loose":
            if self._on_disk:
                return f"{self.package.folder}/{name}".replace("//", "/")
            return f"{self.site if self.package.format == 'wheel' else PREFIX + '/lib'}/{name}"
        if package.format == "conda":
            if package.tags.system == "any" and name.startswith("site-packages/"):
                return self.site + name.removeprefix("site-packages")
            return f"{PREFIX}/{name}"
        if moved := _SCHEME.fullmatch(name):
            headers = f"{PREFIX}/include/{package.name}"
            folders = {"scripts": f"{PREFIX}/bin", "headers": headers, "data": PREFIX}
            return f"{folders.get(moved[1], self.site)}/{moved[2]}"
        return f"{self.site}/{name}"

    def _install(self, package: Distribution) -> dict[str, File]:
        installed = {}
        for name, member in package.members.items():
            file = installed[name] = File(self.place(package, name), member, package)
            if (first := self.files.setdefault(file.path, file)) is not file:
                self.collisions.append((first, file))
            folder, _, base = file.path.rpartition("/")
            if member.binaries or member.symlink:
                self._by_name.setdefault(base, []).append(file)
            for soname in {posixpath.basename(b.soname or base) for b in member.binaries} - {base}:
                self._by_name.setdefault(soname, []).append(file)
            while folder and folder not in self._folders:
                self._folders.add(folder)
                folder = folder.rpartition("/")[0]
        return installed

    def named(self, name: str) -> list[File]:
        """The binaries with this file name or soname, wherever they are."""
        listed = sorted(self._by_name.get(name, ()), key=lambda each: each.basename != name)
        found = (self.resolve(each.path) for each in listed)
        return [each for each in dict.fromkeys(found) if each and each.member.binaries]

    def resolve(self, path: str) -> File | None:
        """As the kernel does: links are followed, and `a/..` needs `a` to exist."""
        pending, at, links = path.split("/")[::-1], "", 0
        while pending:
            part = pending.pop()
            if part == "..":
                at = at.rpartition("/")[0]
            elif part not in ("", "."):
                step = f"{at}/{part}"
                file = self.files.get(step) or self._from_disk(step)
                if file is None:
                    if step not in self._folders:
                        return None
                    at = step
                elif (target := file.member.symlink) is None:
                    return None if pending else file
                elif (links := links + 1) > _MAX_LINKS:
                    return None
                else:
                    at = "" if target.startswith("/") else at
                    pending += target.split("/")[::-1]
        return None

    def _from_disk(self, path: str) -> File | None:
        if not self._on_disk or path in self._folders:
            return None
        name = os.path.relpath(path, self.package.folder)
        try:
            if os.path.islink(path):
                member = Member(name, symlink=os.readlink(path))
            elif os.path.isfile(path):
                member = read_file(Path(path), name)
            else:
                self._folders.update([path] if os.path.isdir(path) else [])
                return None
        except (DamagedError, OSError) as error:
            raise InputError(f"cannot read {path}: {error}", REFETCH) from error
        return self.files.setdefault(path, File(path, member, None))

    def label(self, file: File, *, folder: bool = False) -> str:
        """A file's name or its folder's, and its package's if that is a dependency."""
        name = f"{posixpath.dirname(file.name) or '.'}/" if folder else file.name
        foreign = file.owner not in (None, self.package)
        return f"{name} (in {file.owner.name})" if file.owner and foreign else name


def _site(packages: Sequence[Distribution]) -> str:
    for package in packages:
        if package.format == "conda":
            if found := next(filter(None, map(_SITE.match, package.members)), None):
                return found[0]
        elif abi := re.search(r"cp3([0-9]+t?)", " ".join(sorted(package.tags.abis))):
            return f"lib/python3.{abi[1]}/site-packages"
    return "lib/python3/site-packages"
