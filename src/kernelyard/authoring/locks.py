"""The toolchain lock of a new or an updated recipe."""

from collections.abc import Sequence
from pathlib import Path

from kernelyard.cache import Cache
from kernelyard.platforms import can_build, host_platform
from kernelyard.recipe import Library, Repository, Target
from kernelyard.recipe.repository import bundled_root
from kernelyard.toolchain import compilers
from kernelyard.toolchain.lock import Pin, read_lock, write_lock
from kernelyard.toolchain.solve import update_lock


def lock_new(cache: Cache, library: Library) -> None:
    """Lock what this machine can build.

    Where a bundled recipe asks for the same packages, its pins are taken: they are tested, they
    need no solve, and the two libraries then share one installed toolchain.
    """
    known: dict[tuple[str, tuple[str, ...]], list[Pin]] = {}
    for other in Repository(bundled_root()).libraries:
        lock = read_lock(compilers.lock_path(other))
        for request in compilers.all_requests(other):
            if pins := lock.pins(request):
                known.setdefault((request.subdir, request.specs), pins)
    machine, path = host_platform(), compilers.lock_path(library)
    buildable = [target for target in library.targets() if can_build(machine, target.platform)]
    wanted = [request for target in buildable for request in compilers.requests(target, machine)]
    write_lock(path, {r: known[r.subdir, r.specs] for r in wanted if (r.subdir, r.specs) in known})
    update_lock(cache, path, wanted, [])


def refresh(cache: Cache, targets: Sequence[Target], path: Path) -> None:
    """Solve again, in the lock at `path`, the entries that this machine builds the targets with."""
    machine, lock = host_platform(), read_lock(path)
    wanted = [
        request
        for target in targets
        if can_build(machine, target.platform)
        for request in compilers.requests(target, machine)
        if request.key in lock.environments
    ]
    update_lock(cache, path, wanted, compilers.all_requests(targets[0].library), upgrade=True)
