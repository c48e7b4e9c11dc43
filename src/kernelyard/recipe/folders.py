"""Where the recipes and the CMake modules that come with the tool are."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
_CMAKE = "cmake/Kernelyard.cmake"


def bundled_root() -> Path:
    """The recipes that come with the tool: its checkout's, or the copy in its wheel."""
    checkout = _PACKAGE.parent.parent
    return checkout if (checkout / _CMAKE).exists() else _PACKAGE / "bundled"


def is_installed(root: Path) -> bool:
    """Whether these are the recipes in the tool's own package, which nothing may write to."""
    return root.is_relative_to(_PACKAGE)


def shared_cmake(root: Path) -> Path:
    """The repository's own `cmake/` if it has one, and otherwise the tool's."""
    return (root if (root / _CMAKE).exists() else bundled_root()) / "cmake"
