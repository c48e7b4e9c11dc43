"""`audit` and `abi-diff`."""

import argparse
import gc
import sys
from pathlib import Path

from kernelyard.cli import options as shared
from kernelyard.cli.options import Commands, Options

_SIZE = shared.size(bare=1)


def register(commands: Commands) -> None:
    parser = shared.command(
        commands,
        "audit",
        audit,
        "dist",
        "mine.whl --with dependency.whl --external 'libcuda.so*' --device sm_86",
        "mine.whl --waive 'rpath-absolute=the vendor installs there' --format github",
        holds_cache=False,
    )
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help="a package, a binary or a folder")
    for flag, name, value, text in (
        ("--with", "with_", "PATH", "a dependency that will be installed beside it"),
        ("--external", "external", "GLOB", "sonames that the host provides"),
        ("--extra", "extras", "NAME", "an extra whose dependencies will be installed too"),
        ("--device", "devices", "ARCH", "it must hold code that this device runs, such as sm_86"),
        ("--waive", "waivers", "RULE[:GLOB]=REASON", "accept a rule's findings, in some files"),
    ):
        add(flag, dest=name, action="append", default=[], metavar=value, help=text)
    add("--cpu-level", metavar="LEVEL", help="it must run on this level, such as x86-64-v3")
    add("--size-limit", type=_SIZE, metavar="SIZE", help="the destination's limit, such as 100MiB")
    add("--strict", action="store_true", help="make an error of what remains undecided")
    add("--explain", action="store_true", help="show how each library is found")
    add("--format", choices=("table", "json", "github"), default="table", help="(default: table)")
    add("--json", dest="format", action="store_const", const="json", help="--format json")
    _add_max_unpacked(parser)

    parser = shared.command(
        commands, "abi-diff", abi_diff, "old.whl new.whl", "old.so new.so --json", holds_cache=False
    )
    parser.add_argument("old", type=Path, metavar="OLD", help="a package or a library")
    parser.add_argument("new", type=Path, metavar="NEW", help="its successor")
    for side in ("old", "new"):
        meaning = f"its debug archive (default: {side.upper()}.debug.zip, if there is one)"
        parser.add_argument(f"--{side}-debug", type=Path, metavar="ZIP", help=meaning)
    shared.add_json(parser, "print every change as JSON")
    _add_max_unpacked(parser)


def _add_max_unpacked(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--max-unpacked",
        type=_SIZE,
        default="16GiB",
        metavar="SIZE",
        help="refuse an archive that unpacks to more (default: %(default)s)",
    )


def audit(options: Options) -> int:
    """Check, without running it, that a package or binary loads wherever it promises to."""
    # Symbol tables are millions of objects that live to the end: collecting finds nothing.
    gc.disable()
    # A thread that inflates needs the GIL between chunks, and by default waits 5 ms for it.
    sys.setswitchinterval(1e-4)
    # glibc maps each large block afresh, at a fault a page, until a larger one has been freed.
    bytes(16 << 20)
    from kernelyard import audit as stage

    report = stage.audit(
        options.paths,
        with_=[Path(each) for each in options.with_],
        external=options.external,
        cpu_level=options.cpu_level,
        devices=options.devices,
        waivers={k: v for k, _, v in (each.partition("=") for each in options.waivers)},
        size_limit=options.size_limit,
        extras=options.extras,
        strict=options.strict,
        explain=options.explain,
        max_unpacked=options.max_unpacked,
    )
    from kernelyard.cli import audit_output

    if options.format == "json":
        shared.print_json(report.to_json())
    elif options.format == "github":
        audit_output.print_annotations(report)
    else:
        audit_output.print_report(report)
    return 0 if report.ok else 1


def abi_diff(options: Options) -> int:
    """Show what a new package or library breaks for the users of an old one."""
    from kernelyard import audit as stage
    from kernelyard.cli import audit_output

    diff = stage.abi_diff(
        options.old,
        options.new,
        old_debug=options.old_debug,
        new_debug=options.new_debug,
        max_unpacked=options.max_unpacked,
    )
    if options.json:
        shared.print_json(diff.to_json())
    else:
        audit_output.print_diff(diff, f"{diff.old} -> {diff.new}", most=10)
    return 0 if diff.ok else 1
