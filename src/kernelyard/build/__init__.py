"""Building artifacts. Each is made once for its inputs, and copied from the cache after that."""

from kernelyard.build.run import BUILDERS, Builder, build_pure, build_target

__all__ = ["BUILDERS", "Builder", "build_pure", "build_target"]
