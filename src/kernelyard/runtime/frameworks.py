"""Which torch an environment has, and which CUDA it or JAX uses. Neither is imported."""

from __future__ import annotations

import os
import re

from .fit import TorchFacts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

_ACCELERATORS = {"cuda": "CUDA", "hip": "ROCm", "xpu": "Intel GPUs"}


class InstalledTorch(TorchFacts):
    """As its `version.py` describes it, which pip's builds and conda's both have."""

    def __init__(self, folder: str) -> None:
        with open(os.path.join(folder, "version.py"), encoding="utf-8", errors="replace") as file:
            facts = dict(re.findall(r"^(\w+)(?::[^=]+)? *= *['\"](.+)['\"]", file.read(), re.M))
        cuda = int(facts.get("cuda", "0").partition(".")[0])
        super().__init__(facts.get("__version__", ""), cuda)
        self.accelerator = next((name for key, name in _ACCELERATORS.items() if key in facts), None)

    @classmethod
    def find(cls, path: Iterable[str]) -> InstalledTorch | None:
        for folder in path:
            try:
                return cls(os.path.join(folder, "torch"))
            except OSError:
                continue
        return None

    def __str__(self) -> str:
        kind = f"CUDA {self.cuda}" if self.cuda else self.accelerator or "the CPU"
        return f"torch {self.version}, built for {kind}"


def cuda_major(path: Sequence[str], prefix: str) -> int | None:
    """For the environment with this `sys.path` and prefix.

    JAX counts before torch: a library that it calls shares its CUDA runtime. With both of its
    plugins installed, JAX takes the newer.
    """
    plugins = _numbers(path, r"jax_cuda([0-9]+)_plugin")
    # conda holds every package of an environment to one `cuda-version`.
    pinned = _numbers([os.path.join(prefix, "conda-meta")], r"cuda-version-([0-9]+)\..*")
    torch = InstalledTorch.find(path)
    return (
        max(plugins, default=None) or (torch.cuda if torch else None) or max(pinned, default=None)
    )


def _numbers(folders: Iterable[str], pattern: str) -> list[int]:
    found = []
    for folder in folders:
        try:
            names = os.listdir(folder or ".")
        except OSError:  # `sys.path` may name zip files, and folders that do not exist.
            continue
        found += [int(match[1]) for match in map(re.compile(pattern).fullmatch, names) if match]
    return found
