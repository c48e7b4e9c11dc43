"""A project's Python requirements: choosing their wheels, and installing those that were locked."""

import os
import re
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from kernelyard.errors import KernelyardError
from kernelyard.fetch import index
from kernelyard.fetch.download import download
from kernelyard.model.artifact import Artifact
from kernelyard.model.formats import WHEEL
from kernelyard.model.platforms import host_platform
from kernelyard.model.toolchain import WHEELS, Pin, WheelRequest
from kernelyard.plumbing import files
from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.steps import Step, step
from kernelyard.resolve.offers import OfferedWheel, Offers
from kernelyard.resolve.target import WheelTarget
from kernelyard.resolve.wheels import WheelChooser, usable
from kernelyard.toolchain.install import install, locked_records, pins_key

if TYPE_CHECKING:
    from unearth import Package

_ROOT = "the recipe"
_PARALLEL_INSTALLS = 4
_SITE_PACKAGES = re.compile(r"^lib/python3\.\d+t?/site-packages")
_PYTHON_IN_CACHE = re.compile(rb"/[\w./+@-]*\.partial-\w+/bin/python[\d.t]*")
# The default build has no local version, and shows its CUDA only by what it requires.
_CUDA_OF = re.compile(r"nvidia-cuda-runtime-cu(\d\d)|(?:cuda-toolkit|nvidia-cuda-runtime)\D+(\d\d)")


class NoTorchError(KernelyardError):
    """No index has the torch that a cell is for."""

    def __init__(self, request: WheelRequest, versions: SpecifierSet, *, has_others: bool) -> None:
        """With `has_others`, that Python has the release, though for another CUDA."""
        minors = (each.version.removesuffix(".*") for each in versions if "*" in each.version)
        self.torch = next(minors, str(versions))
        self.python, self.cuda, self.is_for_any_python = request.python, request.cuda, has_others
        lacking = f"built for CUDA {self.cuda}" if has_others else f"for Python {self.python}"
        key = f"cu{self.cuda}" if self.cuda else "cpu"
        super().__init__(
            f"no index has torch {self.torch} {lacking} on {request.machine}",
            f"Name an index that has it, as `torch-indexes.{key}` under [project], "
            "or leave the combination out with `exclude`.",
        )


class _WithTorchIndex(Offers):
    """The further index is asked for torch alone, so that it can replace no other package."""

    def __init__(self, cache: Cache, scratch: Path, url: str) -> None:
        super().__init__(cache, scratch)
        self._torches = index.matches("torch", [url], yanked=True)

    def listed(self, name: str) -> list["Package"]:
        return [*super().listed(name), *(self._torches if name == "torch" else ())]


def choose_wheels(cache: Cache, request: WheelRequest) -> list[Pin]:
    target, specs = WheelTarget(request.python, "linux", request.machine), list(request.specs)
    with cache.scratch("lock") as scratch:
        offers = Offers(cache, scratch)
        if asked := [each.specifier for each in map(Requirement, specs) if each.name == "torch"]:
            versions = SpecifierSet(",".join(filter(None, map(str, asked))))
            is_last = request.torch_index is None
            torch = _torch(offers, target, versions, request.cuda, takes_any=is_last)
            if torch is None and request.torch_index:
                offers = _WithTorchIndex(cache, scratch, request.torch_index)
                torch = _torch(offers, target, versions, request.cuda, takes_any=True)
            if torch is None:
                has_others = bool(usable(offers.wheels("torch", target), versions))
                raise NoTorchError(request, versions, has_others=has_others)
            specs.append(f"torch==={torch.version}")
        chooser = WheelChooser(offers, target, {_ROOT: specs}, lambda name: False)
        try:
            links = [each.link for each in chooser.choose(_ROOT, (), lowest=False)]
        except KernelyardError as error:
            remedy = "Correct `build-requires` or `wheel-requires`, or check pip's index."
            raise KernelyardError(error.cause, remedy) from error
        _require_essentials(request, target, [link.filename for link in links])
        return [
            Pin(
                f"{WHEELS}/{link.filename}",
                index.listed_sha256(link) or files.sha256_file(offers.fetch(link)),
            )
            for link in links
        ]


def _require_essentials(request: WheelRequest, target: WheelTarget, chosen: list[str]) -> None:
    names = {canonicalize_name(file.partition("-")[0]) for file in chosen}
    for wanted in map(Requirement, request.essential):
        if target.needs(wanted, "") and canonicalize_name(wanted.name) not in names:
            raise KernelyardError(
                f"the build requires {wanted}, of which the index has no wheel for {target}",
                "Put a wheel of it on your index or in pip's `find-links`. If it is a program, "
                "name its conda-forge package under `tools` instead.",
            )


def _torch(
    offers: Offers,
    target: WheelTarget,
    versions: SpecifierSet,
    cuda: int | None,
    *,
    takes_any: bool,
) -> OfferedWheel | None:
    """The newest for this CUDA. CPU code runs with any torch, and the CPU's own is the smallest."""
    found = usable(offers.wheels("torch", target), versions)
    default = next((each for each in found if not each.version.local), None)
    own = f"cu{cuda}" if cuda else "cpu"
    if labelled := [each for each in found if (each.version.local or "").startswith(own)]:
        return labelled[0]
    if default is None or cuda is None:
        return default if takes_any else None
    named = filter(None, map(_CUDA_OF.match, offers.requires(default.link)))
    return default if any(int(each[1] or each[2]) == cuda for each in named) else None


def wheelhouse(cache: Cache, pins: Sequence[Pin], torch_index: str | None) -> list[Path]:
    """The locked files, under their own names. Each has one path, whichever lock names it."""

    def fetched(pin: Pin) -> Path:
        def make(folder: Path) -> None:
            with cache.scratch("wheels") as scratch:
                locate = partial(_locate, cache, scratch, pin, torch_index)
                os.link(download(cache, pin.sha256, locate), folder / pin.name)

        return cache.entry("wheels", pins_key([pin]), make) / pin.name

    pins = sorted(pins, key=lambda pin: pin.name)
    is_cached = all(cache.path("wheels", pins_key([pin])).is_dir() for pin in pins)
    with nullcontext() if is_cached else step(cache, "Fetch the locked wheels"):
        return [fetched(pin) for pin in pins]


def built_against(cache: Cache, package: Artifact) -> list[Path]:
    """The very wheels that a project's wheel was linked against. Other packages have none."""
    built = package.manifest and package.manifest.project
    if not built or package.format is not WHEEL:
        return []
    pins = [Pin(f"{WHEELS}/{name}", sha256) for name, sha256 in built.dependencies.items()]
    return wheelhouse(cache, pins, built.torch_index)


def _locate(cache: Cache, scratch: Path, pin: Pin, torch_index: str | None) -> str:
    def among(offers: Offers) -> str | None:
        links = (each.link for each in offers.listed(canonicalize_name(pin.parts[0])))
        return next((e.url_without_fragment for e in links if e.filename == pin.name), None)

    url = among(Offers(cache, scratch))
    if url is None and torch_index:
        url = among(_WithTorchIndex(cache, scratch, torch_index))
    if url is None:
        raise KernelyardError(
            f"the lock names {pin.name}, which no index has",
            "Use the index that it was locked from, or run `kernelyard lock --upgrade`.",
        )
    return url


def backend_environment(
    cache: Cache, title: str, python: Sequence[Pin], wheels: Sequence[Pin], torch_index: str | None
) -> Path:
    """The prefix of a Python that has the locked wheels, and nothing else.

    Each wheel is installed once, in a prefix of its own, and its files are then hard-linked.
    """
    key = pins_key([*python, *wheels])

    def make(folder: Path) -> None:
        paths = {path.name: path for path in wheelhouse(cache, wheels, torch_index)}
        final, subdir = cache.path("envs", key), host_platform().subdir
        with step(cache, f"Install {title}") as current:
            install(cache, locked_records(cache, python), subdir, folder, final=final)

            def installed(pin: Pin) -> Path:
                fill = partial(_pip_install, current, folder / "bin/python", paths[pin.name])
                return cache.entry("envs", f"wheel-{files.digest(pin.sha256)}", fill)

            with ThreadPoolExecutor(_PARALLEL_INSTALLS) as pool:
                for prefix in pool.map(installed, wheels):
                    _link(prefix, folder, final)

    return cache.entry("envs", key, make)


def _pip_install(current: Step, python: Path, wheel: Path, prefix: Path) -> None:
    pip: list[str | Path] = [sys.executable, "-m", "pip", "--isolated", "--python", python]
    options = ["--no-index", "--no-deps", "--no-compile", "--no-input", "--ignore-installed"]
    command = [*pip, "install", *options, "--prefix", prefix, wheel]
    current.run(command, remedy="Check that the disk has room.")


def _link(prefix: Path, environment: Path, final: Path) -> None:
    """Add one wheel's files to an environment that is about to be moved to `final`."""
    site = site_packages(environment).relative_to(environment)
    for path in files.walk(prefix):
        # A pure wheel may have been installed by another Python.
        name = _SITE_PACKAGES.sub(str(site), path.relative_to(prefix).as_posix())
        link = environment / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        if name.startswith("bin/") and (script := path.read_bytes()).startswith(b"#!"):
            link.write_bytes(_PYTHON_IN_CACHE.sub(bytes(final / "bin/python"), script))
            link.chmod(0o755)
        else:
            os.link(path, link)


def site_packages(environment: Path) -> Path:
    """conda also makes `python3.1`, a link to the real folder."""
    return max(environment.glob("lib/python3.*/site-packages"), key=lambda path: len(str(path)))
