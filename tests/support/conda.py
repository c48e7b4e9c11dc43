"""Real conda-forge programs for the tests."""

from kernelyard.plumbing.cache import Cache
from kernelyard.toolchain.install import solved_environment


def conda_prefix(*specs):
    """A prefix with these packages, kept in the cache from one run to the next."""
    return solved_environment(Cache.default(), " and ".join(specs), specs)


def micromamba():
    return conda_prefix("micromamba") / "bin/micromamba"
