"""The command line. Nothing else prints or exits."""

import argparse
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import nullcontext, suppress

from kernelyard.cli import (
    auditing,
    building,
    doctor,
    installing,
    manual,
    new,
    publishing,
    recipes,
    update,
    upkeep,
    workflows,
)
from kernelyard.cli.progress import show_progress
from kernelyard.errors import KernelyardError
from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.steps import new_log, redact
from kernelyard.plumbing.upkeep import in_use

_GROUPS = (
    doctor,
    installing,
    new,
    update,
    recipes,
    building,
    auditing,
    publishing,
    workflows,
    manual,
    upkeep,
)
_EPILOG = """\
examples:
  kernelyard doctor                       what this machine can run
  kernelyard install gk --index URL       install the binary that fits it
  kernelyard new mylib --path ../mylib    package a library of your own
  kernelyard release gk-cpu --to site     build, audit, smoke-test and publish
  kernelyard COMMAND --help               a command's options, with examples

Exit 0: fine. Exit 1: a build, check or gate failed. Exit 2: the call or its input is wrong."""


class _ShowVersion(argparse.Action):
    """Like argparse's own, but it reads the package's metadata only when asked."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib import metadata

        print(f"kernelyard {metadata.version('kernelyard')}")
        parser.exit()


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kernelyard",
        description="Build, audit, smoke-test and publish accelerator libraries\n"
        "as wheels and conda packages, and install the one that fits a machine.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the tool's version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for group in _GROUPS:
        group.register(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    parser = make_parser()
    if "_ARGCOMPLETE" in os.environ:
        from argcomplete import autocomplete

        autocomplete(parser)
    options = parser.parse_args(arguments)
    # Leave through the `finally` blocks, which remove what is half made.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with show_progress(), in_use(Cache.default()) if options.holds_cache else nullcontext():
            return int(options.run(options) or 0)
    except KernelyardError as error:
        return _report(error)
    except BrokenPipeError:
        return 1
    except OSError as error:
        remedy = "Check that the path is right and writable, and that the disk has room."
        return _report(KernelyardError(str(error), remedy))
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130


def _report(error: KernelyardError) -> int:
    print(redact(f"error: {error.cause}\nfix: {error.remedy}"), file=sys.stderr)
    with suppress(OSError):
        log = error.log or new_log(Cache.default(), "error")
        with log.open("a", encoding="utf-8") as file:
            file.write(redact(traceback.format_exc()))
        print(f"log: {log}", file=sys.stderr)
    return error.exit_code
