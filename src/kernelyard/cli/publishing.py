"""`publish` and `release`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from kernelyard.cache import Cache
from kernelyard.cli import building
from kernelyard.cli import options as shared
from kernelyard.cli.options import Commands, Options

if TYPE_CHECKING:
    from kernelyard.artifact import Artifact


def register(commands: Commands) -> None:
    parser = shared.command(commands, "publish", publish, "--to site")
    shared.add_repo(parser)
    shared.add_dist(parser)
    _add_site(parser)

    parser = shared.command(commands, "release", release, "gk-cpu --to site")
    building.add_build_arguments(parser)
    _add_site(parser)


def _add_site(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--to", type=Path, required=True, metavar="SITE", help="the site's folder")


def publish(options: Options, only: list["Artifact"] | None = None) -> None:
    """Add the tested artifacts to a static pip index and conda channel."""
    from kernelyard.publish import publish_site

    site = options.to.absolute()
    published = publish_site(Cache.default(), shared.repository(options), options.dist, site, only)
    print(f"{len(published)} files are published.")
    print(f"  pip index:     {(site / 'simple').as_uri()}")
    print(f"  conda channel: {(site / 'conda').as_uri()}")


def release(options: Options) -> None:
    """Build, audit, smoke-test and publish."""
    built = building.build_selected(options)
    building.smoke_selected(options)
    publish(options, built)
