"""moe-dispatch, prebuilt: its kernel library, and the `moe_dispatch` command."""

from kernelyard_runtime import Binary, Library, LoadError

__all__ = ["Binary", "LoadError", "library", "load"]

library = Library(__file__)


def load() -> Binary:
    """`libmoe_dispatch_kernel.so`, loaded after CANN. Raises `LoadError` if it does not fit."""
    return library.load()
