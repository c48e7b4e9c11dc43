"""Putting a target's source and toolchain where its rendered projects look for them."""

from dataclasses import replace
from pathlib import Path

from kernelyard.build import licences
from kernelyard.fetch.source import fetch_source
from kernelyard.plumbing import files
from kernelyard.plumbing.cache import Cache
from kernelyard.recipe import Target
from kernelyard.render.manifest import manifest, records
from kernelyard.runtime.cann import STAND_IN
from kernelyard.toolchain.compilers import Toolchain, installed, require_buildable, toolchain
from kernelyard.toolchain.install import environment, local_channel
from kernelyard.toolchain.tools import tools


def place_of(root: Path, target: Target) -> Path:
    return root / ".kernelyard" / target.name / target.platform.name


def place(cache: Cache, target: Target, root: Path, locked: Toolchain | None = None) -> Path:
    """Fill the target's folder under `root/.kernelyard`, with links into the cache."""
    require_buildable(target, in_image=True)
    locked, folder = locked or toolchain(target), place_of(root, target)
    source = fetch_source(cache, target.library, target.recipe.source)
    texts = licences.of_source(source, target.recipe.package.license_files, "licenses")
    for name, headers in target.recipe.headers.items():
        tree = fetch_source(cache, target.library, headers)
        texts |= licences.of_source(tree, headers.license_files, f"licenses/{name}")
        files.symlink(folder / "headers" / name, tree)

    compilers = installed(cache, target, locked)
    host = environment(cache, f"the libraries of {target}", target.platform.subdir, locked.host)
    if target.settings.libraries:
        texts |= licences.of_libraries(target, host, local_channel(cache, locked.host))
    files.symlink(root / ".kernelyard/cache", cache.root)
    files.symlink(root / ".kernelyard/tools", tools(cache))
    files.symlink(folder / "toolchain", compilers)
    files.symlink(folder / "host", host)
    files.symlink(folder / "source", source)
    for python, pins in locked.pythons.items():
        prefix = environment(cache, f"Python {python} for {target}", target.platform.subdir, pins)
        files.symlink(folder / f"python{python}", prefix)
    if (source / STAND_IN).exists():
        locked = replace(locked, stand_in=True)
    files.write_tree(folder, texts | records(manifest(target, locked), target))
    return folder
