"""The command line. Nothing else prints or exits."""

import argparse
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress

from kernelyard.cache import Cache
from kernelyard.cli import auditing, building, publishing, recipes
from kernelyard.cli.progress import show_progress
from kernelyard.errors import KernelyardError
from kernelyard.steps import new_log, redact


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kernelyard",
        description="Build, audit, smoke-test and publish accelerator libraries "
        "as wheels and conda packages.",
        epilog="Exit 0: fine. Exit 1: a build, check or gate failed. "
        "Exit 2: the call or its input is wrong.",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for group in (recipes, building, auditing, publishing):
        group.register(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = make_parser().parse_args(arguments)
    # Leave through the `finally` blocks, which remove what is half made.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with show_progress():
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
