"""Built wheels and conda packages, read back from their own bytes."""

import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from kernelyard.errors import KernelyardError
from kernelyard.model.manifest import Manifest
from kernelyard.model.names import MANIFEST
from kernelyard.plumbing import strict
from kernelyard.plumbing.files import sha256_file

Format = Literal["wheel", "conda"]

_DAMAGE = (zipfile.BadZipFile, zlib.error, tarfile.TarError, LookupError, EOFError)
_REBUILD = "Delete it and build it again."


@dataclass(frozen=True)
class Artifact:
    path: Path
    """A wheel, or a conda package in a folder that is named after its subdir."""

    @property
    def format(self) -> Format:
        return "wheel" if self.path.suffix == ".whl" else "conda"

    @property
    def location(self) -> str:
        """Its place in a dist folder. Conda file names repeat from one subdir to the next."""
        if self.format == "wheel":
            return self.path.name
        return f"conda/{self.path.parent.name}/{self.path.name}"

    @cached_property
    def _parts(self) -> list[str]:
        if self.format == "conda":
            if len(parts := self.path.stem.rsplit("-", 2)) != 3:
                raise KernelyardError(f"{self.path} is not named NAME-VERSION-BUILD", _REBUILD)
            return parts
        try:
            return [str(part) for part in parse_wheel_filename(self.path.name)[:2]]
        except InvalidWheelFilename as error:
            raise KernelyardError(f"{self.path}: {error}", _REBUILD) from error

    @property
    def name(self) -> str:
        return self._parts[0]

    @property
    def version(self) -> str:
        return self._parts[1]

    @property
    def python(self) -> str | None:
        """The one CPython that it is for, such as 3.12, if it holds an extension."""
        found = re.search(r"-cp3(\d+)-cp3|_py3(\d+)_\d+\.conda$", self.path.name)
        return f"3.{found[1] or found[2]}" if found else None

    @property
    def is_pure(self) -> bool:
        return self.path.name.endswith("-none-any.whl") or "/noarch/" in self.location

    @cached_property
    def sha256(self) -> str:
        return sha256_file(self.path)

    @cached_property
    def manifest(self) -> Manifest | None:
        """None for a front, the runtime, or a package that is not ours."""
        for name, content in self.members(MANIFEST.fullmatch):
            return strict.parse(Manifest, content, f"{self.path}: {name}", remedy=_REBUILD)
        return None

    def members(
        self, wanted: Callable[[str], Any], component: str = "pkg"
    ) -> Iterator[tuple[str, bytes]]:
        """The wanted files' names and contents. A conda package's `component` is pkg or info."""
        from conda_package_streaming.package_streaming import stream_conda_component
        from zstandard import ZstdError

        try:
            if self.format == "wheel":
                with zipfile.ZipFile(self.path) as wheel:
                    yield from ((n, wheel.read(n)) for n in wheel.namelist() if wanted(n))
                return
            with self.path.open("rb") as file:
                for tar, member in stream_conda_component(self.path, file, component):
                    if (
                        wanted(member.name)
                        and member.isfile()
                        and (data := tar.extractfile(member))
                    ):
                        yield member.name, data.read()
        except (*_DAMAGE, ZstdError) as error:
            raise KernelyardError(f"{self.path} is damaged: {error}", _REBUILD) from error


def artifacts_in(dist: Path) -> list[Artifact]:
    return [Artifact(p) for p in sorted([*dist.glob("*.whl"), *dist.glob("conda/*/*.conda")])]
