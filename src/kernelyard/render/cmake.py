"""`target.cmake`: the recipe's facts, for the wrapper."""

from collections.abc import Sequence

from kernelyard.recipe import Target
from kernelyard.render.text import NOTICE, cmake_string


def target_cmake(cells: Sequence[Target]) -> bytes:
    target = cells[0]
    facts = {
        "KY_VERSION": target.recipe.package.version,
        "KY_MODULE": target.module,
        "KY_LIBRARY": target.settings.library,
        "KY_HARDWARE": target.settings.hardware,
        "KY_DEVICES": ";".join(target.settings.devices),
        "KY_DEPENDENCY_FOLDERS": ";".join(
            dict.fromkeys(target.settings.from_dependencies.values())
        ),
        "KY_MACOS": target.recipe.toolchain.macos,
        "KY_CPU_LEVELS": ";".join(level for cell in cells for level in cell.cpu_levels),
    }
    lines = [f"set({name} {cmake_string(value)})" for name, value in facts.items()]
    lines += [
        f'set({name} {cmake_string(value)} CACHE STRING "From the recipe" FORCE)'
        for name, value in target.settings.defines.items()
    ]
    return (NOTICE + "\n".join(lines) + "\n").encode()
