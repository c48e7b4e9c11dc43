"""Building wheels and conda packages, each of which must pass its audit."""

from kernelyard.build.run import Builder, Builders, build_all, build_cell, build_pure

__all__ = ["Builder", "Builders", "build_all", "build_cell", "build_pure"]
