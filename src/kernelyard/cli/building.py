"""`build` and `smoke`."""

import argparse
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernelyard.cache import Cache
from kernelyard.cli import options as shared
from kernelyard.cli.options import Commands, Options
from kernelyard.errors import InputError

if TYPE_CHECKING:
    from kernelyard.artifact import Artifact


def register(commands: Commands) -> None:
    examples = ("gk-cpu", "gk-cpu --format wheel --platform linux-aarch64")
    add_build_arguments(shared.command(commands, "build", build, *examples))

    examples = ("gk-cpu", "gk-cpu --format wheel --cpu Nehalem")
    parser = shared.command(commands, "smoke", smoke, *examples)
    shared.add_selectors(parser)
    shared.add_format(parser)
    shared.add_dist(parser)
    parser.add_argument(
        "--python",
        metavar="EXISTING",
        help="test the wheels, offline, with this interpreter and the packages that it has",
    )
    parser.add_argument("--cpu", metavar="MODEL", help="run under qemu, as this CPU model")
    parser.add_argument(
        "--require-device",
        action="store_true",
        help="fail, rather than only load the binary, if this machine lacks the target's device",
    )


def add_build_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_selectors(parser)
    shared.add_format(parser)
    shared.add_dist(parser)
    parser.add_argument(
        "--builder",
        choices=("native", "cibuildwheel"),
        default="native",
        help="what builds the wheels (default: native, with no container)",
    )
    parser.add_argument(
        "--device",
        action="append",
        default=[],
        metavar="ARCH",
        help="compile only for this one of the target's devices, such as sm_90; may be repeated",
    )


def build(options: Options) -> None:
    """Build and check the targets, their fronts and the runtime."""
    for artifact in build_selected(options):
        print(artifact.path)


def build_selected(options: Options) -> list["Artifact"]:
    from kernelyard.build import build_pure, build_target
    from kernelyard.build.place import require_buildable

    cache, targets = Cache.default(), shared.targets(options)
    offered = dict.fromkeys(device for target in targets for device in target.settings.devices)
    if unknown := [device for device in options.device if device not in offered]:
        raise InputError(
            f"no selected target has the device {unknown[0]}",
            f"Give --device one of the recipe's `devices`: {', '.join(offered) or 'it has none'}.",
        )
    targets = [target.narrowed(options.device) for target in targets]
    for target in targets:
        in_image = options.builder == "cibuildwheel" and options.format == "wheel"
        require_buildable(target, in_image=in_image)
    built = []
    for target in targets:
        for form in shared.formats(options):
            built += build_target(cache, target, form, options.dist, options.builder)
    for library in (*{t.library.name: t.library for t in targets}.values(), None):
        for form in shared.formats(options):
            built += build_pure(cache, library, form, options.dist)
    return built


def smoke(options: Options) -> None:
    """Install each built artifact afresh, run its smoke tests, and write a receipt."""
    python = None
    if options.python:
        if options.format == "conda":
            raise InputError("--python tests wheels only", "Leave out --python or --format conda.")
        if (found := shutil.which(options.python)) is None:
            raise InputError(f"{options.python} is not a program", "Give --python an interpreter.")
        python, options.format = Path(found).absolute(), "wheel"
    smoke_selected(options, python=python, cpu=options.cpu, require_device=options.require_device)


def smoke_selected(options: Options, **how: Any) -> None:
    from kernelyard.smoke import environments, run

    for target in shared.targets(options):
        forms = shared.formats(options)
        artifacts = [a for form in forms for a in run.binaries_of(target, form, options.dist)]
        if (python := how.get("python")) and target.settings.pythons:
            artifacts = [a for a in artifacts if a.python == environments.python_version(python)]
        if not artifacts:
            raise run.not_built(f"current artifact of {target}", target, options.dist)
        for artifact in artifacts:
            receipt = run.smoke(Cache.default(), target, artifact, options.dist, **how)
            print(artifact.location)
            for each in receipt.binaries:
                where = "" if each.depth == "unrun" else f" ({each.environment})"
                chosen = ", selected" if each.file == receipt.selected else ""
                print(f"  {each.file}: {each.depth}{where}{chosen}")
