"""The arguments that commands share.

Every command module is imported at start-up, so each imports its stages inside its commands.
"""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from kernelyard.platforms import PLATFORMS, host_platform

if TYPE_CHECKING:
    from kernelyard.artifact import Format
    from kernelyard.recipe import Repository, Target

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
Options: TypeAlias = argparse.Namespace


def command(
    commands: Commands, name: str, run: Callable[[Options], int | None], *examples: str
) -> argparse.ArgumentParser:
    """Add a command, described by the docstring of `run`."""
    parser = commands.add_parser(
        name,
        help=run.__doc__,
        description=run.__doc__,
        epilog="examples:\n" + "\n".join(f"  kernelyard {name} {each}" for each in examples),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(run=run)
    return parser


def add_repo(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--repo",
        type=Path,
        metavar="DIR",
        help="the recipe repository (default: the one around here, else the bundled recipes)",
    )


def add_selectors(parser: argparse.ArgumentParser, *, required: bool = True) -> None:
    parser.add_argument(
        "selectors",
        nargs="+" if required else "*",
        metavar="SELECTOR",
        help="a target, a library or a glob",
    )
    parser.add_argument("--platform", choices=PLATFORMS, help="the platform that it is for")
    add_repo(parser)


def add_dist(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dist",
        type=lambda text: Path(text).absolute(),
        default="dist",
        metavar="DIR",
        help="the folder of artifacts and receipts (default: dist)",
    )


def add_format(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=("wheel", "conda"), help="only this (default: both)")


def formats(options: Options) -> Sequence["Format"]:
    return [options.format] if options.format else ["wheel", "conda"]


def repository(options: Options) -> "Repository":
    from kernelyard.recipe import Repository

    return Repository.find(options.repo)


def targets(options: Options) -> list["Target"]:
    """The selected targets, for --platform or else for this machine's."""
    platform = PLATFORMS[options.platform] if options.platform else host_platform()
    return repository(options).select(options.selectors, platform)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
