"""The tool's cache: finished entries under their keys, scratch folders and logs."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from kernelyard.errors import InputError


@dataclass(frozen=True)
class Cache:
    root: Path

    @classmethod
    def default(cls) -> "Cache":
        chosen = os.environ.get("KERNELYARD_CACHE") or platformdirs.user_cache_path("kernelyard")
        return cls(Path(chosen).expanduser().resolve())

    def folder(self, name: str) -> Path:
        path = self.root / name
        path.mkdir(parents=True, exist_ok=True)
        return path

    def path(self, kind: str, key: str) -> Path:
        """Where the entry is, or will be."""
        if not re.fullmatch(r"[\w./+@-]+", str(self.root), re.ASCII):
            raise InputError(
                f"the cache's path, {self.root}, has a space or another special character, "
                "which conda's compilers cannot work under",
                "Set KERNELYARD_CACHE to a path of ASCII letters, digits and . _ - only.",
            )
        return self.folder(kind) / key

    def entry(
        self,
        kind: str,
        key: str,
        make: Callable[[Path], object],
        intact: Callable[[Path], bool] = Path.is_dir,
    ) -> Path:
        """The folder stored under `key`, which `make` fills if it is missing or not `intact`.

        One process makes an entry while the others wait. It is filled under a name of its own and
        then renamed, so neither a killed run nor a child that outlives one can spoil it.
        """
        final = self.path(kind, key)
        if intact(final):
            with suppress(OSError):
                os.utime(final)  # Pruning goes by the time of last use.
            return final
        from filelock import FileLock  # It is slow to import, and most runs make nothing.

        with FileLock(self.folder("locks") / f"{kind}-{key}"):
            if not intact(final):
                for leftover in (final, *final.parent.glob(f"{key}.partial-*")):
                    shutil.rmtree(leftover, ignore_errors=True)
                with _temporary(final.parent, f"{key}.partial-") as partial:
                    make(partial)
                    partial.chmod(0o755)
                    partial.rename(final)
        return final

    @contextmanager
    def scratch(self, label: str) -> Iterator[Path]:
        with _temporary(self.path("scratch", label).parent, f"{label}-") as folder:
            yield folder


@contextmanager
def _temporary(parent: Path, prefix: str) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
