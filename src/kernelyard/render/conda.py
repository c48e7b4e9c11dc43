"""A target's conda-build recipe."""

from collections.abc import Sequence

from kernelyard.model.axes import python_requirements
from kernelyard.model.platforms import LINUX, MACOS
from kernelyard.recipe import Cell
from kernelyard.render.text import NOTICE, Jinja, conda_yaml

TO_ROOT = "../../../.."
"""From a rendered conda recipe to the repository."""


_CPYTHON, _DIGITS = "{{ cpython }}", "{{ cpython | replace('.', '') }}"


def _manifests_glibc(cell: Cell) -> Jinja:
    """The build machine's own glibc, which `kernelyard fetch` has written into the manifest."""
    platform = "target_platform | replace('-64', '-x86_64')"
    path = f"'{TO_ROOT}/.kernelyard/{cell.name}/' ~ {platform} ~ '/manifest.json'"
    return Jinja(f"__glibc >={{{{ load_file_data({path}, from_recipe_dir=True).glibc }}}}")


def meta(cells: Sequence[Cell]) -> bytes:
    cell = cells[0]
    package, settings = cell.recipe.package, cell.settings
    script = f'bash "$RECIPE_DIR/{TO_ROOT}/cmake/conda-build.sh" {package.name} {cell.name}'
    variables = settings.vendor.variables if settings.vendor else []
    cuda_run = [f"__cuda >={cell.cuda.major}"] if cell.cuda else []
    string, chosen, pythons = cell.conda_build_string(None), [], []
    unsolved = list(settings.external)
    if settings.pythons:
        # The extension's own libraries are in its locked Python, which conda-build does not see.
        unsolved += settings.from_dependencies
        string, script = Jinja(cell.conda_build_string(_DIGITS)), f"{script} KY_PYTHON"
        chosen = [Jinja(f"KY_PYTHON={_CPYTHON}")]
        pythons = [Jinja(each) for each in python_requirements(_CPYTHON, _DIGITS)]
    glibc = [_manifests_glibc(cell)] if cell.uses_cann else []
    return conda_yaml(
        {
            "package": {"name": cell.conda_name, "version": cell.library.binary_version},
            "build": {
                "number": cell.conda_build_number,
                "string": string,
                "script": " ".join([script, *variables]),
                "script_env": [
                    "CCACHE_DISABLE",
                    "CCACHE_MAXSIZE",
                    "CCACHE_STATSLOG",
                    "CMAKE_BUILD_PARALLEL_LEVEL",
                    *variables,
                    *chosen,
                ],
                "missing_dso_whitelist": [f"*/{soname}" for soname in unsolved],
                "run_exports": [
                    Jinja(f"{{{{ pin_subpackage('{cell.conda_name}', max_pin='x.x') }}}}")
                ],
            },
            "requirements": {
                "build": [
                    Jinja("{{ compiler('c') }}"),
                    Jinja("{{ compiler('cxx') }}"),
                    Jinja("{{ stdlib('c') }}"),
                ],
                "host": cell.libraries,
                "run": [*cuda_run, *glibc, *pythons, *settings.conda_requires],
            },
            "about": {
                "home": package.homepage,
                "summary": f"{package.summary} ({cell.extra} binary)",
                "license": package.license,
                "license_file": "build/licenses/",
            },
        }
    )


def variants(cells: Sequence[Cell]) -> bytes:
    chosen = cells[0].recipe.toolchain
    choices = {
        "c_compiler": ("gcc", "clang"),
        "c_compiler_version": (chosen.gcc, None),
        "cxx_compiler": ("gxx", "clangxx"),
        "cxx_compiler_version": (chosen.gcc, None),
        "c_stdlib": ("sysroot", "macosx_deployment_target"),
        "c_stdlib_version": (chosen.glibc, chosen.macos),
    }
    # A key whose every value is deselected is an error, so each line carries its selector.
    lines = []
    for key, (linux, macos) in choices.items():
        lines.append(f"{key}:" if macos else f"{key}:  # [linux]")
        lines.append(f'  - "{linux}"  # [{LINUX.conda_selector}]')
        if macos and any(cell.platform.system is MACOS for cell in cells):
            lines.append(f'  - "{macos}"  # [{MACOS.conda_selector}]')
    if pythons := cells[0].settings.pythons:
        lines += ["cpython:", *(f'  - "{each}"' for each in pythons)]
    return (NOTICE + "\n".join(lines) + "\n").encode()
