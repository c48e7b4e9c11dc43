"""gk, prebuilt: the fastest installed `libgk` that this machine can run."""

from kernelyard_runtime import Binary, Library, LoadError

__all__ = ["Binary", "LoadError", "get_cmake_dir", "get_include", "library", "load"]

library = Library(__file__)


def load() -> Binary:
    """The loaded library, with `.cdll`, `.path` and `.target`. Raises `LoadError` if none fits."""
    return library.load()


def get_include() -> str:
    """The folder that holds `gk.h`."""
    return str(library.prefix() / "include")


def get_cmake_dir() -> str:
    """The value for CMake's `gk_DIR`, so that `find_package(gk)` provides `gk::gk`."""
    return str(library.prefix() / "lib" / "cmake" / "gk")
