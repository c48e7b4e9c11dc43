"""Saying how many files a long build has compiled, whatever its build system prints."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kernelyard.plumbing.steps import Step, logger

SECONDS = 30.0
"""Between two looks."""
_QUIET_LOOKS = 10  # One file can take an hour, and a log should still show signs of life.


@contextmanager
def counting(step: Step, listing: Path) -> Iterator[None]:
    """`listing` is the file to which the compiler wrappers add a line for each source."""
    ended = threading.Event()

    def watch() -> None:
        reported, quiet_looks = 0, 0
        while not ended.wait(SECONDS):
            count = listing.read_bytes().count(b"\n") if listing.exists() else 0
            quiet_looks += 1
            if count != reported or quiet_looks == _QUIET_LOOKS:
                reported, quiet_looks = count, 0
                minutes = (time.monotonic() - step.started) / 60
                noun = "file" if count == 1 else "files"
                line = f"{step.title}: {count} {noun} compiled after {minutes:.1f} min"
                step.note(line)
                logger.info("%s", line)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
