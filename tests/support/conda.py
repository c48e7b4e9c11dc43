"""Real conda-forge programs for the tests."""

from kernelyard.model.platforms import host_platform
from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.files import digest
from kernelyard.toolchain.install import install
from kernelyard.toolchain.solve import solve


def conda_prefix(*specs):
    """A prefix with these packages, kept in the cache from one run to the next."""
    cache, subdir, key = Cache.default(), host_platform().subdir, f"test-{digest(specs)}"

    def make(folder):
        install(cache, solve(cache, subdir, specs), subdir, folder, final=cache.path("envs", key))

    return cache.entry("envs", key, make)


def micromamba():
    return conda_prefix("micromamba") / "bin/micromamba"
