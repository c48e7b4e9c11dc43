"""The CUDA that an environment's JAX or torch already uses. Neither is imported to find out."""

from __future__ import annotations

import os
import re
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Any


def cuda_major(path: Sequence[str], prefix: str) -> int | None:
    """For the environment with this `sys.path` and prefix.

    JAX counts before torch: a library that it calls shares its CUDA runtime. With both of its
    plugins installed, JAX takes the newer.
    """
    plugins = _numbers(path, r"jax_cuda([0-9]+)_plugin")
    # conda holds every package of an environment to one `cuda-version`.
    pinned = _numbers([os.path.join(prefix, "conda-meta")], r"cuda-version-([0-9]+)\..*")
    return max(plugins, default=None) or _of_torch(path) or max(pinned, default=None)


def in_order(
    targets: Iterable[dict[str, Any]], path: Sequence[str] | None = None, prefix: str | None = None
) -> list[dict[str, Any]]:
    """A `library.json`'s targets, with that CUDA's ahead of other CUDAs'. The rest stay put."""
    listed = list(targets)
    with_cuda = [each for each in listed if each.get("cuda")]
    if len(set(map(_major, with_cuda))) < 2:
        return listed
    used = cuda_major(sys.path if path is None else path, prefix or sys.prefix)
    ranked = iter(sorted(with_cuda, key=lambda each: _major(each) != used))
    return [next(ranked) if each.get("cuda") else each for each in listed]


def _major(target: dict[str, Any]) -> int:
    return int(target["cuda"].partition(".")[0])


def _numbers(folders: Iterable[str], pattern: str) -> list[int]:
    found = []
    for folder in folders:
        try:
            names = os.listdir(folder or ".")
        except OSError:  # `sys.path` may name zip files, and folders that do not exist.
            continue
        found += [int(match[1]) for match in map(re.compile(pattern).fullmatch, names) if match]
    return found


def _of_torch(path: Iterable[str]) -> int | None:
    for folder in path:
        try:
            with open(os.path.join(folder, "torch", "version.py"), "rb") as file:
                found = re.search(rb"^cuda\b.*= *['\"]([0-9]+)\.", file.read(), re.M)
        except OSError:
            continue
        return int(found[1]) if found else None
    return None
