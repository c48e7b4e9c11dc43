"""Stopping all that this process has started."""

from contextlib import suppress

import psutil

_SECONDS_TO_END = 3


def stop_descendants() -> None:
    """A signal to our children would miss the compilers: ninja gives each a group of its own."""
    paused: set[psutil.Process] = set()
    # Each is paused first, so that it can neither start another unseen nor die and orphan one.
    while new := set(psutil.Process().children(recursive=True)) - paused:
        for process in new:
            with suppress(psutil.Error):
                process.suspend()
        paused |= new
    for process in paused:
        with suppress(psutil.Error):
            process.terminate()
            process.resume()
    _, alive = psutil.wait_procs(paused, _SECONDS_TO_END)
    for process in alive:
        with suppress(psutil.Error):
            process.kill()
