"""Putting a target's source and toolchain where its rendered projects look for them."""

from pathlib import Path

from kernelyard import files
from kernelyard.cache import Cache
from kernelyard.errors import InputError, KernelyardError
from kernelyard.fetch.source import fetch_source
from kernelyard.platforms import host_platform
from kernelyard.recipe import Target
from kernelyard.render.manifest import manifest
from kernelyard.toolchain.compilers import toolchain, why_unbuildable
from kernelyard.toolchain.install import environment
from kernelyard.toolchain.tools import tools


def require_buildable(target: Target) -> None:
    if reason := why_unbuildable(target):
        raise KernelyardError(
            f"{target} cannot be built here: {reason}",
            "`kernelyard list` shows what this machine can build.",
        )


def place_of(root: Path, target: Target) -> Path:
    return root / ".kernelyard" / target.name / target.platform.name


def place(cache: Cache, target: Target, root: Path) -> Path:
    """Fill the target's folder under `root/.kernelyard`, with links into the cache."""
    require_buildable(target)
    source = fetch_source(cache, target.library, target.recipe.source)
    licences = {}
    for name in target.recipe.package.license_files:
        if not (source / name).is_file():
            raise InputError(
                f"the source of {target.library.name} has no licence file {name}",
                "Correct `license-files` in the recipe.",
            )
        licences[f"licenses/{name}"] = (source / name).read_bytes()

    locked, folder = toolchain(target), place_of(root, target)
    compilers = environment(
        cache, f"the toolchain of {target}", host_platform().subdir, locked.build
    )
    host = environment(cache, f"the libraries of {target}", target.platform.subdir, locked.host)
    files.symlink(root / ".kernelyard/cache", cache.root)
    files.symlink(root / ".kernelyard/tools", tools(cache))
    files.symlink(folder / "toolchain", compilers)
    files.symlink(folder / "host", host)
    files.symlink(folder / "source", source)
    described = files.json_bytes(manifest(target, locked).model_dump())
    files.write_tree(folder, licences | {"manifest.json": described})
    return folder
