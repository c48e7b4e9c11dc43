"""`audit` and `abi-diff`."""

import argparse
import gc
import json
import re
from pathlib import Path

from kernelyard.cli.options import Commands, Options, command

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30}


def register(commands: Commands) -> None:
    parser = command(
        commands,
        "audit",
        audit,
        "dist",
        "mine.whl --with dependency.whl --external 'libcuda.so*' --device sm_86",
        "mine.whl --waive 'rpath-absolute=the vendor installs there' --format github",
    )
    parser.set_defaults(holds_cache=False)
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help="a package, a binary or a folder")
    for flag, name, value, text in (
        ("--with", "with_", "PATH", "a dependency that will be installed beside it"),
        ("--external", "external", "GLOB", "sonames that the host provides"),
        ("--device", "devices", "ARCH", "it must hold code that this device runs, such as sm_86"),
        ("--waive", "waivers", "RULE[:GLOB]=REASON", "accept a rule's findings, in some files"),
    ):
        add(flag, dest=name, action="append", default=[], metavar=value, help=text)
    add("--cpu-level", metavar="LEVEL", help="it must run on this level, such as x86-64-v3")
    add("--size-limit", type=_size, metavar="SIZE", help="the destination's limit, such as 100MiB")
    add("--explain", action="store_true", help="show how each library is found")
    add("--format", choices=("table", "json", "github"), default="table", help="(default: table)")
    add("--json", dest="format", action="store_const", const="json", help="--format json")
    _add_max_unpacked(parser)

    parser = command(commands, "abi-diff", abi_diff, "old.whl new.whl", "old.so new.so --json")
    parser.set_defaults(holds_cache=False)
    parser.add_argument("old", type=Path, metavar="OLD", help="a package or a library")
    parser.add_argument("new", type=Path, metavar="NEW", help="its successor")
    parser.add_argument("--json", action="store_true", help="print every change as JSON")
    _add_max_unpacked(parser)


def _add_max_unpacked(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--max-unpacked",
        type=_size,
        default="16GiB",
        metavar="SIZE",
        help="refuse an archive that unpacks to more (default: %(default)s)",
    )


def _size(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) ?([kmg]i?|)b?", text.strip().lower())
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 5000, 100MB or 2GiB")
    return int(float(match[1]) * _UNITS[match[2]])


def audit(options: Options) -> int:
    """Check, without running it, that a package or binary loads wherever it promises to."""
    from kernelyard import audit as stage
    from kernelyard.cli import audit_output

    # Symbol tables are millions of objects that live to the end: collecting finds nothing.
    gc.disable()
    report = stage.audit(
        options.paths,
        with_=[Path(each) for each in options.with_],
        external=options.external,
        cpu_level=options.cpu_level,
        devices=options.devices,
        waivers={k: v for k, _, v in (each.partition("=") for each in options.waivers)},
        size_limit=options.size_limit,
        explain=options.explain,
        max_unpacked=options.max_unpacked,
    )
    if options.format == "json":
        print(json.dumps(report.to_json(), indent=2))
    elif options.format == "github":
        audit_output.print_annotations(report)
    else:
        audit_output.print_report(report)
    return 0 if report.ok else 1


def abi_diff(options: Options) -> int:
    """Show what a new package or library breaks for the users of an old one."""
    from kernelyard import audit as stage
    from kernelyard.cli import audit_output

    diff = stage.abi_diff(options.old, options.new, max_unpacked=options.max_unpacked)
    if options.json:
        print(json.dumps(diff.to_json(), indent=2))
    else:
        audit_output.print_diff(diff)
    return 0 if diff.ok else 1
