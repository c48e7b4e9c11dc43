"""One line on a terminal that says what a long audit is reading."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_EVERY = 0.1


@contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    is_live = sys.stderr.isatty() and not os.environ.get("CI") and os.environ.get("TERM") != "dumb"
    started, shown, count = time.monotonic(), 0.0, 0

    def show(text: str) -> None:
        nonlocal shown, count
        count += 1
        if is_live and (now := time.monotonic()) - shown > _EVERY:
            # A file's name may hold control characters.
            line = f"{now - started:.0f} s, {count} read: {ascii(text)[1:-1]}"
            width, shown = shutil.get_terminal_size().columns - 1, now
            print(f"\r\x1b[K{line[:width]}", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
