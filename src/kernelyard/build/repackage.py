"""Upstream's own wheels as our packages: the same machine code, laid out and described truly."""

import fnmatch
import os
from email.parser import BytesHeaderParser
from pathlib import Path, PurePosixPath

from packaging.version import Version

from kernelyard.audit.read.binary import ObjectFile as Binary
from kernelyard.audit.read.member import read_file
from kernelyard.build.pack import Contents, pack_conda, pack_wheel
from kernelyard.errors import DamagedError, InputError
from kernelyard.fetch.source import fetch_source
from kernelyard.model.artifact import Format
from kernelyard.model.manifest import Manifest
from kernelyard.model.names import cpython_tag
from kernelyard.plumbing import files
from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.steps import Step, step
from kernelyard.recipe import Target
from kernelyard.recipe.model import Source
from kernelyard.recipe.upstream import PinnedWheel, UpstreamWheels
from kernelyard.render.manifest import manifest
from kernelyard.toolchain.compilers import Toolchain
from kernelyard.toolchain.tools import tools

_REMEDY = "Correct `upstream-wheels` in the recipe."


def repackage(cache: Cache, target: Target, form: Format, root: Path, out: Path) -> None:
    """Make a package from each of the wheels that are pinned for the target's platform."""
    upstream = target.settings.upstream_wheels
    assert upstream is not None
    patchelf = tools(cache) / "bin/patchelf"
    for pin in upstream.of(target.platform.name):
        tree = fetch_source(cache, target.library, Source(pypi=upstream.pypi, sha256=pin.sha256))
        info = _dist_info(target, pin, tree)
        title = " ".join(filter(None, [f"Repackage {target} {form}", pin.python]))
        with step(cache, title) as current:
            contents = Contents(target, pin.python, root / pin.sha256, _licences(info))
            _lay_out(upstream, tree, contents.folder)
            floors = [target.recipe.toolchain.glibc]
            for path, binary in _binaries(contents.folder):
                path.chmod(0o755)
                _relink(current, patchelf, upstream, contents, form, path)
                floors += _glibcs(binary)
            if form == "wheel" and pin.manylinux:
                floors.append(pin.manylinux)
            locked = Toolchain(glibc=max(floors, key=Version))
            described = _manifest(target, locked, upstream, pin, info)
            if form == "wheel":
                pack_wheel(cache, current, contents, described, out)
            else:
                pack_conda(contents, described, out)


def _dist_info(target: Target, pin: PinnedWheel, tree: Path) -> Path:
    """The wheel's metadata folder, once that shows it to be the wheel that the recipe says."""
    info = next(tree.glob("*.dist-info"), None)
    if info is None:
        raise InputError(f"the file with sha256 {pin.sha256} is not a wheel", _REMEDY)
    version, tag = _header(info / "METADATA", "Version"), _header(info / "WHEEL", "Tag")
    python, _, platform = tag.split("-")
    if (
        Version(version) != Version(target.recipe.package.version)
        or not platform.endswith(target.platform.machine)
        or python != (cpython_tag(pin.python) if pin.python else "py3")
    ):
        raise InputError(
            f"the wheel pinned for {pin.platform} and Python {pin.python or 3} is version "
            f"{version}, for {tag}; the recipe's version is {target.recipe.package.version}",
            _REMEDY,
        )
    return info


def _header(path: Path, name: str) -> str:
    return str(BytesHeaderParser().parsebytes(path.read_bytes())[name])


def _licences(info: Path) -> dict[str, bytes]:
    found = files.read_tree(info / "licenses")
    found |= {path.name: path.read_bytes() for path in info.glob("LICEN[CS]E*")}
    if not found:
        raise InputError(f"{info.name} holds no licence to pass on", "Build it from source.")
    return found


def _lay_out(upstream: UpstreamWheels, tree: Path, folder: Path) -> None:
    """Copy each file by the longest rule that covers it. A file that none covers is left out."""
    rules: dict[str, str | None] = {**upstream.layout, **dict.fromkeys(upstream.leave_out)}
    if absent := [name for name in rules if not (tree / name).exists()]:
        raise InputError(f"upstream's wheel has no {absent[0]}", _REMEDY)
    for path in files.walk(tree):
        name = PurePosixPath(path.relative_to(tree))
        rule = next((str(each) for each in (name, *name.parents) if str(each) in rules), "")
        if destination := rules.get(rule):
            files.copy(path, folder / destination / name.relative_to(rule))


def _binaries(folder: Path) -> list[tuple[Path, Binary]]:
    """The libraries and programs that run on the host."""
    try:
        read = [(path, read_file(path, path.name)) for path in files.walk(folder)]
    except DamagedError as error:
        raise InputError(f"upstream's wheel is damaged: {error}", _REMEDY) from error
    return [(path, b) for path, member in read for b in member.binaries if b.kind != "device"]


def _relink(
    current: Step,
    patchelf: Path,
    upstream: UpstreamWheels,
    contents: Contents,
    form: Format,
    binary: Path,
) -> None:
    """Give it an rpath to the package's libraries and its dependencies', and what it forgot."""
    site = contents.folder.parent
    if form == "conda":
        site = contents.folder / f"lib/python{contents.python}/site-packages"
    dependencies = contents.target.settings.from_dependencies.values()
    reached = [contents.folder / "lib"]
    if form == "wheel" or contents.python:
        reached += [site / each for each in dict.fromkeys(dependencies)]
    rpath = [PurePosixPath("$ORIGIN", os.path.relpath(each, binary.parent)) for each in reached]
    current.run([patchelf, "--set-rpath", ":".join(map(str, rpath)), binary], remedy=_REMEDY)
    for pattern, sonames in upstream.add_needed.items():
        if fnmatch.fnmatchcase(binary.name, pattern):
            added = [word for soname in sonames for word in ("--add-needed", soname)]
            current.run([patchelf, *added, binary], remedy=_REMEDY)


def _glibcs(binary: Binary) -> list[str]:
    """The glibc releases whose symbols it uses."""
    names = (name for versions in binary.needed_versions.values() for name in versions)
    return [name.removeprefix("GLIBC_") for name in names if name.startswith("GLIBC_2.")]


def _manifest(
    target: Target, locked: Toolchain, upstream: UpstreamWheels, pin: PinnedWheel, info: Path
) -> Manifest:
    wheel = f"{info.stem}-{_header(info / 'WHEEL', 'Tag')}.whl"
    origin = {"pypi": upstream.pypi, "wheel": wheel, "sha256": pin.sha256}
    changes = {"source": origin, "repackaged": True, "headers": {}, "cpu_probe": None}
    return manifest(target, locked).model_copy(update=changes)
