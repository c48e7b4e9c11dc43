"""`new`."""

import argparse
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from kernelyard.cli import options as shared
from kernelyard.cli.options import Commands, Options
from kernelyard.errors import InputError
from kernelyard.model.platforms import PLATFORMS, host_platform
from kernelyard.plumbing.cache import Cache

if TYPE_CHECKING:
    from kernelyard.authoring.upstream import Release


def register(commands: Commands) -> None:
    examples = (
        "deflate --pypi deflate",
        "mylib --path ../mylib --cpu-levels x86-64,x86-64-v3",
        "mylib --url https://example.org/mylib-1.2.tar.gz --define MYLIB_TESTS=OFF",
        "kernels --git https://example.org/kernels.git --ref v2.0 --sm 80,90",
    )
    parser = shared.command(commands, "new", new, *examples)
    parser.add_argument("name", metavar="NAME", help="the library's name, in lower case")
    parser.add_argument(
        "--repo",
        type=Path,
        metavar="DIR",
        help="the recipe repository (default: the one around here, else a new one here)",
    )
    group = parser.add_argument_group("source (default: --pypi NAME)")
    source = group.add_mutually_exclusive_group()
    source.add_argument("--pypi", metavar="PROJECT", help="an sdist on the configured index")
    source.add_argument("--url", help="a tar or zip archive")
    source.add_argument("--git", metavar="URL", help="a git repository")
    source.add_argument("--path", type=Path, metavar="DIR", help="a local folder")
    group.add_argument("--ref", help="a tag, branch or commit of --git (default: the newest tag)")
    group.add_argument(
        "--version", type=shared.version, help="upstream's version (default: the newest)"
    )
    group = parser.add_argument_group("targets")
    kinds = group.add_mutually_exclusive_group()
    kinds.add_argument(
        "--cpu-levels",
        type=_commas,
        default="x86-64,x86-64-v3",
        metavar="LEVELS",
        help="one CPU target, with a build for each level (default: %(default)s)",
    )
    kinds.add_argument("--sm", type=_commas, metavar="SMS", help="a CUDA target for each, as 80,90")
    group.add_argument(
        "--cuda",
        type=_commas,
        metavar="VERSIONS",
        help="with --sm, the CUDAs to build with, as 13.0,12.9; later ones get a suffix, as -cu12",
    )
    group.add_argument(
        "--platform", action="append", choices=PLATFORMS, help="repeatable (default: this one)"
    )
    group = parser.add_argument_group("what is otherwise read from the source")
    group.add_argument("--subdir", metavar="DIR", help="the folder of the CMake project")
    group.add_argument("--cmake-target", metavar="TARGET", help="the library to package")
    group.add_argument("--license", metavar="SPDX", help="its licence")
    group.add_argument("--summary", metavar="TEXT", help="one line for package indexes")
    group = parser.add_argument_group("what its build needs; each is repeatable")
    group.add_argument(
        "-D",
        "--define",
        action="append",
        type=_define,
        default=[],
        metavar="NAME=VALUE",
        help="a CMake variable",
    )
    group.add_argument(
        "--link", action="append", default=[], metavar="PACKAGE", help="a conda-forge library"
    )


def _commas(text: str) -> list[str]:
    return list(dict.fromkeys(re.split(r"[\s,;]+", text.strip(" ,;"))))


def _define(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} should be NAME=VALUE")
    return name.partition(":")[0], value


def new(options: Options) -> None:
    """Write a working recipe for a CMake library."""
    from kernelyard.authoring.draft import NewOptions
    from kernelyard.authoring.new import new_library, require_free

    cache, root = Cache.default(), _new_root(options)
    require_free(root, options.name)
    if options.cuda and not options.sm:
        raise InputError("--cuda is for CUDA targets", "Name their GPUs too, as in --sm 80,90.")
    given = NewOptions(
        name=options.name,
        version=options.version,
        summary=options.summary,
        license=options.license,
        subdir=options.subdir,
        cmake_target=options.cmake_target,
        defines=dict(options.define),
        link=options.link,
        platforms=options.platform or [host_platform().name],
        cpu_levels=options.cpu_levels,
        sms=options.sm or [],
        cudas=options.cuda or [],
    )
    for name in new_library(cache, root, _first_release(cache, options), given):
        print(os.path.relpath(root / name))
    print(f"Next: kernelyard build {options.name}")


def _new_root(options: Options) -> Path:
    from kernelyard.recipe.repository import Repository, named_root

    if chosen := named_root(options.repo):
        return chosen.resolve()
    around = Repository.find().root
    return around if Path.cwd().is_relative_to(around) else Path.cwd()


def _first_release(cache: Cache, options: Options) -> "Release":
    from kernelyard.authoring import upstream

    if options.git:
        url = shared.as_url(options.git)
        return upstream.from_git(cache, url, options.ref, options.version)
    if options.ref:
        raise InputError("--ref names a commit of --git", "Pass --git too, or leave out --ref.")
    if options.url:
        return upstream.from_url(cache, shared.as_url(options.url))
    if options.path:
        if not options.path.is_dir():
            raise InputError(f"{options.path} is not a folder", "For an archive, pass --url.")
        return upstream.Release(None, {"path": str(options.path.resolve())})
    return upstream.from_pypi(cache, options.pypi or options.name, options.version)
