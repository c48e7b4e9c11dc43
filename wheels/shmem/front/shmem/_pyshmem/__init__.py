"""Reached only when the front's `shmem/__init__.py` is gone. It shadows upstream's extension."""

from kernelyard_runtime import handover
from kernelyard_shmem import DISTRIBUTIONS

raise handover.displaced(*DISTRIBUTIONS)
