"""A CMake library: our wrapper builds it, and its front loads the build that fits."""
