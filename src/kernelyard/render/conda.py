"""A target's conda-build recipe."""

from collections.abc import Sequence

from kernelyard.recipe import Target
from kernelyard.render.text import Jinja, conda_yaml

TO_ROOT = "../../../.."
"""From a rendered conda recipe to the repository."""


def meta(cells: Sequence[Target]) -> bytes:
    target = cells[0]
    package, settings = target.recipe.package, target.settings
    script = f'bash "$RECIPE_DIR/{TO_ROOT}/cmake/conda-build.sh" {package.name} {target.name}'
    return conda_yaml(
        {
            "package": {"name": target.conda_name, "version": target.library.binary_version},
            "build": {
                "number": target.conda_build_number,
                "string": target.conda_build_string,
                "script": script,
                "script_env": [
                    "CCACHE_DISABLE",
                    "CCACHE_MAXSIZE",
                    "CCACHE_STATSLOG",
                    "CMAKE_BUILD_PARALLEL_LEVEL",
                ],
                "missing_dso_whitelist": [f"*/{soname}" for soname in settings.external],
                "run_exports": [
                    Jinja(f"{{{{ pin_subpackage('{target.conda_name}', max_pin='x.x') }}}}")
                ],
            },
            "requirements": {
                "build": [
                    Jinja("{{ compiler('c') }}"),
                    Jinja("{{ compiler('cxx') }}"),
                    Jinja("{{ stdlib('c') }}"),
                ],
                "host": settings.libraries,
                "run": settings.conda_requires,
            },
            "about": {
                "home": package.homepage,
                "summary": f"{package.summary} ({target.variant} binary)",
                "license": package.license,
                "license_file": "build/licenses/",
            },
        }
    )


def variants(cells: Sequence[Target]) -> bytes:
    chosen = cells[0].recipe.toolchain
    return conda_yaml(
        {
            "c_compiler": ["gcc"],
            "c_compiler_version": [chosen.gcc],
            "cxx_compiler": ["gxx"],
            "cxx_compiler_version": [chosen.gcc],
            "c_stdlib": ["sysroot"],
            "c_stdlib_version": [chosen.glibc],
        }
    )
