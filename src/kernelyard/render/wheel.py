"""A target's `pyproject.toml`, for scikit-build-core and cibuildwheel."""

import shlex
from collections.abc import Sequence
from typing import Any

from kernelyard.model.names import cpython_tag
from kernelyard.recipe import Target
from kernelyard.render.text import toml
from kernelyard.toolchain.tools import tool_version

REQUIRES_PYTHON = ">=3.10"

# A wheel with no extension is tagged py3-none, so any one interpreter builds it.
_BUILD_PYTHON = "cp311"
_PASSED = ["CCACHE_DISABLE", "CCACHE_MAXSIZE", "CMAKE_BUILD_PARALLEL_LEVEL"]
_PASSED += ["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_TRUSTED_HOST"]


def build_system() -> dict[str, object]:
    return {
        "requires": [f"scikit-build-core=={tool_version('scikit-build-core')}"],
        "build-backend": "scikit_build_core.build",
    }


def repair_arguments(target: Target, machine: str | None) -> list[str]:
    """auditwheel's arguments. For another machine's wheel it accepts only `--plat auto`."""
    plat = [f"{target.manylinux}_{machine}", "--only-plat"] if machine else ["auto"]
    unbundled = [*target.settings.external, *target.settings.from_dependencies]
    excluded = [word for soname in unbundled for word in ("--exclude", soname)]
    return ["repair", "--plat", *plat, *excluded]


def project(target: Target) -> dict[str, Any]:
    """The wheel's metadata."""
    package = target.recipe.package
    return {
        "name": target.distribution,
        "version": target.library.binary_version,
        "description": f"{package.summary} ({target.variant} binary)",
        "readme": {
            "content-type": "text/plain",
            "text": f"Install {target.library.front}[{target.variant}], which loads it.",
        },
        "license": package.license,
        "requires-python": REQUIRES_PYTHON,
        "dependencies": target.settings.wheel_requires,
        "urls": {"Upstream": package.homepage},
    }


def pyproject(cells: Sequence[Target]) -> bytes:
    target = cells[0]
    return toml(
        {
            "build-system": build_system(),
            "project": project(target),
            "tool": {"scikit-build": _scikit_build(target), "cibuildwheel": _cibuildwheel(cells)},
        }
    )


def _scikit_build(target: Target) -> dict[str, object]:
    return {
        "cmake": {
            "source-dir": "..",
            "version": ">=3.26",
            "define": {"KY_TARGET": target.name, "KY_FORMAT": "wheel"},
        },
        "ninja": {"make-fallback": False},
        "wheel": {
            "py-api": None if target.settings.pythons else "py3",
            "reproducible": True,
            "build-tag": str(target.recipe.package.build_number or "") or None,
        },
    }


def _cibuildwheel(cells: Sequence[Target]) -> dict[str, object]:
    pythons = list(map(cpython_tag, cells[0].settings.pythons))
    settings: dict[str, object] = {
        "build": [
            f"{python}-{'manylinux' if p.is_linux else 'macosx'}_{p.machine}"
            for p in (cell.platform for cell in cells)
            for python in pythons or [_BUILD_PYTHON]
        ]
    }
    for cell in cells:
        if cell.platform.is_linux:
            image = cell.settings.vendor.image if cell.settings.vendor else None
            settings[f"manylinux-{cell.platform.machine}-image"] = image or cell.manylinux
            settings["linux"] = _in_container(cell)
        else:
            settings["macos"] = _on_macos(cell)
    return settings


def _in_container(target: Target) -> dict[str, object]:
    placed = f"/project/.kernelyard/{target.name}/linux-$(uname -m)"
    paths = f"PATH=/project/.kernelyard/tools/bin:$PATH LD_LIBRARY_PATH={placed}/host/lib"
    repair = shlex.join(repair_arguments(target, "MACHINE")).replace("MACHINE", "$(uname -m)")
    return {
        "before-all": "sh {project}/cmake/enter-container.sh",
        # The container's user may not be the cache's owner, who must still be able to use it.
        "environment": {"PATH": f"{placed}/toolchain/bin:$PATH", "CCACHE_UMASK": "000"},
        "environment-pass": _PASSED,
        "repair-wheel-command": f"{paths} auditwheel {repair} -w {{dest_dir}} {{wheel}}",
    }


def _on_macos(target: Target) -> dict[str, object]:
    toolchain = f"$(pwd)/.kernelyard/{target.name}/{target.platform.name}/toolchain/bin"
    return {
        "environment": {
            "PATH": f"{toolchain}:$PATH",
            "MACOSX_DEPLOYMENT_TARGET": target.recipe.toolchain.macos,
        },
        "repair-wheel-command": (
            "delocate-wheel --require-archs {delocate_archs} -w {dest_dir} {wheel}"
        ),
    }
