"""Building wheels and conda packages, each of which must pass its audit."""

from kernelyard.build.run import Builder, build_all, build_pure, build_target

__all__ = ["Builder", "build_all", "build_pure", "build_target"]
