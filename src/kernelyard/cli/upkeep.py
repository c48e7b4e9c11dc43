"""`cache` and `completion`."""

import argparse
import json
import re
import time
from contextlib import nullcontext

from kernelyard import upkeep
from kernelyard.cache import Cache
from kernelyard.cli import options as shared
from kernelyard.cli.options import Commands, Options
from kernelyard.errors import InputError

_DEFAULT_DAYS = 30
_UNITS = "KMGT"


def register(commands: Commands) -> None:
    examples: tuple[str, ...] = ("", "prune", "prune --max-size 20G --dry-run", "prune --all")
    parser = shared.command(commands, "cache", cache, *examples)
    parser.set_defaults(holds_cache=False)
    parser.add_argument(
        "action",
        nargs="?",
        choices=("show", "prune", "dir"),
        default="show",
        help="show its size by kind (the default), prune it, or print its folder",
    )
    shared.add_json(parser)
    pruning = parser.add_argument_group("pruning")
    pruning.add_argument(
        "--older-than",
        type=_days,
        metavar="DAYS",
        help=f"remove what has not been used for this long (default: {_DEFAULT_DAYS})",
    )
    pruning.add_argument(
        "--max-size", type=_bytes, metavar="SIZE", help="remove the longest unused, down to this"
    )
    pruning.add_argument("--all", action="store_true", help="remove everything")
    pruning.add_argument("--dry-run", action="store_true", help="only say what would go")

    examples = ("bash >> ~/.bashrc", "fish > ~/.config/fish/completions/kernelyard.fish")
    parser = shared.command(commands, "completion", completion, *examples)
    parser.set_defaults(holds_cache=False)
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))


def _days(text: str) -> float:
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?) ?(d|days?)?", text)):
        raise argparse.ArgumentTypeError(f"{text!r} should be a number of days, such as 30")
    return float(found[1])


def _bytes(text: str) -> int:
    if not (found := re.fullmatch(rf"(\d{{1,15}}(?:\.\d+)?) ?([{_UNITS}])I?B?", text.upper())):
        raise argparse.ArgumentTypeError(f"{text!r} should be a size, such as 500M or 20G")
    return int(float(found[1]) * (1024 << 10 * _UNITS.index(found[2])))


def _human(size: int) -> str:
    power = min(max((size.bit_length() - 1) // 10, 1), len(_UNITS))
    return f"{size / 1024**power:.1f} {_UNITS[power - 1]}iB"


def cache(options: Options) -> None:
    """Show what the cache holds, or prune it."""
    store = Cache.default()
    limits = (options.older_than, options.max_size)
    if options.action != "prune" and (options.all or options.dry_run or limits != (None, None)):
        raise InputError("those options are for pruning", "Run `kernelyard cache prune` with them.")
    if options.action == "dir":
        print(store.root)
    elif options.action == "prune":
        _prune(store, options)
    else:
        _show(store, options)


def _show(store: Cache, options: Options) -> None:
    found = upkeep.entries(store)
    kinds = {kind: [e for e in found if e.kind == kind] for kind in sorted({e.kind for e in found})}
    if options.json:
        sizes = {k: {"entries": len(own), "bytes": upkeep.size(own)} for k, own in kinds.items()}
        summary = {"folder": str(store.root), "bytes": upkeep.size(found), "kinds": sizes}
        print(json.dumps(summary, indent=2))
        return
    rows = [
        (
            kind,
            str(len(own)),
            _human(upkeep.size(own)),
            _date(own[-1].used),
            upkeep.KINDS.get(kind, ""),
        )
        for kind, own in kinds.items()
    ]
    if rows:
        shared.print_table([("KIND", "ENTRIES", "SIZE", "LAST USED", "HOLDS"), *rows])
    print(f"{_human(upkeep.size(found))} in {store.root}, counting shared files once")


def _date(moment: float) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(moment))


def _prune(store: Cache, options: Options) -> None:
    days = options.older_than
    if days is None and options.max_size is None:
        days = _DEFAULT_DAYS
    idle = options.dry_run or not (store.root / "locks").is_dir()
    with nullcontext() if idle else upkeep.unused(store):
        found = upkeep.entries(store)
        going = found if options.all else upkeep.surplus(found, days=days, limit=options.max_size)
        for entry in () if idle else going:
            upkeep.remove(store, entry)
    paths = [entry.path for entry in going]
    freed = upkeep.size(found) - upkeep.size(e for e in found if e.path not in paths)
    if options.json:
        print(json.dumps({"entries": list(map(str, paths)), "bytes": freed}, indent=2))
        return
    for path in paths if options.dry_run else ():
        print(path)
    print(
        f"{'Would remove' if options.dry_run else 'Removed'} {len(going)} entries, {_human(freed)}"
    )


def completion(options: Options) -> None:
    """Print the script that makes a shell complete commands, options and targets."""
    from argcomplete.shell_integration import shellcode

    print(shellcode(["kernelyard"], shell=options.shell))
