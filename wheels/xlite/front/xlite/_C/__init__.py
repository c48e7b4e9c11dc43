"""Reached only when the front's `xlite/__init__.py` is gone. It shadows upstream's extension."""

from kernelyard_runtime import handover
from kernelyard_xlite import DISTRIBUTIONS

raise handover.displaced(*DISTRIBUTIONS)
