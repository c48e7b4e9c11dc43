"""Seeing what the cache holds, and pruning it while nothing is using it."""

import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from kernelyard.errors import KernelyardError
from kernelyard.plumbing.cache import Cache

if TYPE_CHECKING:
    from filelock import BaseFileLock

KINDS = {
    "artifacts": "built packages",
    "audits": "passed audits, and what was read in locked wheels",
    "ccache": "compiled objects",
    "channels": "locked conda packages",
    "changed": "edits to fetched sources",
    "conda-packages": "conda-build's unpacked packages",
    "debug": "debug information",
    "downloads": "archives, by digest",
    "envs": "toolchains and tools",
    "logs": "logs",
    "packages": "unpacked conda packages",
    "repodata": "channel indexes",
    "scratch": "work in progress",
    "seals": "digests of unpacked sources",
    "sources": "unpacked sources",
    "wheels": "projects' locked wheels",
}
# Other tools keep these in an order of their own, so each is pruned whole or not at all.
_WHOLE = ("ccache", "packages", "repodata")
# What earlier releases made, and nothing reads now.
_OBSOLETE = ("nvcc",)
# KERNELYARD_CACHE may name a folder that holds other things too, which are left alone.
_KEYED = r"(\w+-)?[0-9a-f]{24,64}(\.partial-\w+)?"
_NAMES = {"logs": r"\d{8}-\d{6}-\d+-.*\.log", "scratch": r"[a-z-]+-[a-z0-9_]{8}"}
_GATE, _RUN = "pruning", "run-"
_DAY = 24 * 60 * 60


@dataclass(frozen=True)
class CacheEntry:
    kind: str
    path: Path
    used: float
    files: dict[int, int]
    """Bytes on disk by inode, since entries share files through hard links."""


def entries(cache: Cache) -> list[CacheEntry]:
    """Everything that can be pruned, the longest unused first."""
    found = []
    for folder in cache.root.glob("*/") if (cache.root / "locks").is_dir() else ():
        if folder.name == "locks":
            continue
        kind = folder.name
        named = (p for p in folder.iterdir() if re.fullmatch(_NAMES.get(kind, _KEYED), p.name))
        for path in [folder] if kind in (*_WHOLE, *_OBSOLETE) else named:
            stats = list(_stats(path))
            used = max(
                (each.st_mtime for each in stats[: None if kind in _WHOLE else 1]), default=0
            )
            found.append(CacheEntry(kind, path, used, {s.st_ino: _on_disk(s) for s in stats}))
    return sorted(found, key=lambda entry: entry.used)


def _stats(path: Path) -> Iterator[os.stat_result]:
    """Of `path`, then of all under it. A running build may remove any of them meanwhile."""
    inside = () if path.is_symlink() else os.walk(path)
    below = (os.path.join(top, name) for top, dirs, files in inside for name in dirs + files)
    for each in (str(path), *below):
        with suppress(FileNotFoundError):
            yield os.lstat(each)


def _on_disk(stats: os.stat_result) -> int:
    # Windows counts no blocks.
    return stats.st_blocks * 512 if hasattr(stats, "st_blocks") else stats.st_size


def size(some: Iterable[CacheEntry]) -> int:
    return sum({inode: bytes_ for entry in some for inode, bytes_ in entry.files.items()}.values())


def surplus(found: list[CacheEntry], *, days: float | None, limit: int | None) -> list[CacheEntry]:
    """What killed runs left, what is unused for `days`, and then the oldest, down to `limit`."""
    since = time.time() - days * _DAY if days is not None else 0
    kept: list[CacheEntry] = []
    counted: set[int] = set()
    total = 0
    for entry in reversed(found):
        if entry.kind in ("scratch", *_OBSOLETE) or ".partial-" in entry.path.name:
            continue
        total += sum(bytes_ for inode, bytes_ in entry.files.items() if inode not in counted)
        if entry.used < since or (limit is not None and total > limit):
            break
        counted.update(entry.files)
        kept.append(entry)
    staying = {entry.path for entry in kept}
    return [entry for entry in found if entry.path not in staying]


def remove(cache: Cache, entry: CacheEntry) -> None:
    if entry.path.is_symlink() or entry.path.is_file():
        entry.path.unlink()
        return
    # Moved away first, so that an interruption cannot leave half an entry under its key.
    with cache.scratch("prune") as bin_:
        shutil.move(entry.path, bin_)


@contextmanager
def in_use(cache: Cache) -> Iterator[None]:
    """Keep the cache from being pruned. A cache that cannot be written needs no such care."""
    with ExitStack() as stack:
        with suppress(OSError), _lock(cache, _GATE):
            # Each run holds a lock of its own, which ends with its process, however that ends.
            own = _lock(cache, f"{_RUN}{os.getpid()}-{os.urandom(4).hex()}")
            stack.callback(_forget, Path(own.lock_file))
            stack.enter_context(own)
        yield


@contextmanager
def unused(cache: Cache) -> Iterator[None]:
    """Keep other runs waiting, or fail if one is at work."""
    with _lock(cache, _GATE):
        for path in cache.folder("locks").glob(f"{_RUN}*"):
            try:
                with _lock(cache, path.name).acquire(blocking=False):
                    pass
            except TimeoutError as error:
                cause = f"another kernelyard is using {cache.root}"
                raise KernelyardError(cause, "Prune it when that run has ended.") from error
            _forget(path)
        yield


def _lock(cache: Cache, name: str) -> "BaseFileLock":
    from filelock import FileLock  # It is slow to import, and some commands hold nothing.

    return FileLock(cache.folder("locks") / name)


def _forget(lock: Path) -> None:
    with suppress(OSError):
        lock.unlink()
