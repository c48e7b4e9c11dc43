"""Libraries and packages that stand in front of ours."""

import csv
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from kernelyard.install.environment import Environment
from kernelyard.model.names import OURS, module_of
from kernelyard.runtime.installed import Installed, LoadError


@dataclass(frozen=True)
class Problem:
    cause: str
    remedy: str


def _own_libraries(package: Installed) -> dict[str, Path]:
    """The files that the package means the loader to use, by name."""
    listed = [each["file"] for each in package.manifest["binaries"]] + package.manifest["opens"]
    paths = [package.prefix / file for file in listed]
    if package.is_wheel:
        paths += package.prefix.glob("lib/*.so*")
    with suppress(LoadError):
        paths += map(Path, package.dependencies().values())
    return {path.name: path for path in paths}


def on_library_path(package: Installed) -> Iterator[Problem]:
    """Other files of the same name in the folders that the loader looks in first."""
    own = _own_libraries(package)
    for variable in ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "LD_PRELOAD"):
        value = os.environ.get(variable, "")
        if variable == "LD_PRELOAD":
            others = [Path(word) for word in re.split(r"[:\s]+", value)]
        else:
            folders = [Path(word) for word in re.split("[:;]", value)] if value else []
            folders += [level for f in folders for level in f.glob("glibc-hwcaps/*")]
            others = [folder / name for folder in folders for name in own]
        for other in dict.fromkeys(others):
            if other.name in own and os.path.isfile(other):
                ours = own[other.name].resolve()
                home = Path(str(ours.parent).partition("/glibc-hwcaps/")[0])
                if not other.resolve().is_relative_to(home):
                    yield Problem(
                        f"{other}, through {variable}, shadows that of {package.target}",
                        f"Take it out of {variable}; kernelyard's packages need nothing there.",
                    )


def in_conda_prefix(package: Installed) -> Iterator[Problem]:
    """Other conda packages that have written over the package's libraries."""
    needles = {f'"{each["file"]}"'.encode(): each["file"] for each in package.manifest["binaries"]}
    for record in sorted(package.prefix.glob("conda-meta/*.json")):
        if not record.name.startswith(OURS):
            content = record.read_bytes()
            for file in (file for needle, file in needles.items() if needle in content):
                yield Problem(
                    f"the conda package {record.stem} has {file} too, as {package.target} does",
                    "Remove that package, then install ours again.",
                )


def clashing_packages(environment: Environment) -> Iterator[Problem]:
    """Packages that hold one of our import names, and modules that Python would find first."""
    records = [(d, _import_names(d)) for d in metadata.distributions(path=environment.path)]
    for distribution, names in records:
        # Reading a name parses all of a package's metadata, so the import names are tried first.
        if not (any(n.startswith(module_of(OURS)) for n in names) and _is_ours(distribution)):
            continue
        home, own = Path(str(distribution.locate_file(""))), distribution.name
        for other, theirs in records:
            shared = sorted(names & theirs)
            if shared and not _is_ours(other) and Path(str(other.locate_file(""))) == home:
                yield Problem(
                    f"{other.name} {other.version} installs `{shared[0]}` too, as {own} does",
                    f"Uninstall both, then install {own} again: they share files.",
                )
        for path in _earlier(environment.path, home, names):
            yield Problem(
                f"{path} is imported in place of {own}'s, in {home}",
                "Remove or rename it, or take its folder off PYTHONPATH.",
            )


def _is_ours(distribution: metadata.Distribution) -> bool:
    return (distribution.name or "").replace("_", "-").startswith(OURS)


def _import_names(distribution: metadata.Distribution) -> set[str]:
    rows = csv.reader((distribution.read_text("RECORD") or "").splitlines())
    tops = {row[0].partition("/")[0].removesuffix(".py") for row in rows if row}
    return {name for name in tops if name.isidentifier() and name != "__pycache__"}


def _earlier(path: Sequence[str], home: Path, names: set[str]) -> Iterator[Path]:
    for folder in map(Path, path):
        if folder.resolve() == home.resolve():
            return
        for name in sorted(names):
            for module in (f"{name}/__init__.py", f"{name}.py", f"{name}/manifest.json"):
                if os.path.isfile(folder / module):
                    yield folder / module.partition("/")[0]
