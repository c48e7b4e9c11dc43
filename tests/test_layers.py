"""The architecture's rules, held against the source."""

import ast
import re
import sys
from collections import Counter
from graphlib import TopologicalSorter

import pytest

from kernelyard.build.once import AUDITING, SHAPING
from tests.support.commands import CHECKOUT

SOURCE = CHECKOUT / "src/kernelyard"
# A stage is a folder, or a single module. The errors come after the runtime, which has its own.
ORDER = (
    *("runtime", "errors", "plumbing", "model", "audit", "recipe", "fetch", "resolve", "toolchain"),
    *("render", "repair", "build", "kinds", "repository", "smoke", "site", "publish"),
    *("ci", "install", "doctor", "manual", "authoring", "cli"),
)


def nodes(folder):
    module = SOURCE / f"{folder}.py"
    paths = [module] if module.exists() else (SOURCE / folder).rglob("*.py")
    return [node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))]


def imported(folder):
    """The absolute imports, each split at its dots."""
    for node in nodes(folder):
        if isinstance(node, ast.Import):
            yield from (each.name.split(".") for each in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from ([*node.module.split("."), each.name] for each in node.names)


def test_every_stage_has_its_place():
    folders = {path.parent.name for path in SOURCE.glob("*/__init__.py")}
    assert folders | {path.stem for path in SOURCE.glob("[!_]*.py")} == set(ORDER)


@pytest.mark.parametrize("stage", ORDER)
def test_a_stage_imports_only_from_those_before_it(stage):
    used = {name[1] for name in imported(stage) if name[0] == "kernelyard"}
    assert used.isdisjoint(ORDER[ORDER.index(stage) + 1 :])


def test_the_runtime_imports_only_the_standard_library():
    assert {name[0] for name in imported("runtime")} <= sys.stdlib_module_names


@pytest.mark.parametrize("stage", ORDER[1:-1])
def test_only_the_command_line_prints_or_exits(stage):
    called = {ast.unparse(node.func) for node in nodes(stage) if isinstance(node, ast.Call)}
    assert called.isdisjoint({"print", "sys.exit", "SystemExit"})


def test_a_builds_key_covers_the_code_that_a_build_can_run_but_for_the_audits():
    assert {*SHAPING, *AUDITING} == set(ORDER[: ORDER.index("kinds") + 1]) - {"errors"}
    assert "audit" not in SHAPING


def test_recipes_kinds_and_builds_have_no_import_cycle():
    paths = {}
    for stage in ("recipe", "render", "build", "kinds"):
        for path in (SOURCE / stage).rglob("*.py"):
            dotted = ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts)
            paths[dotted.removesuffix(".__init__")] = path
    graph = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_bytes())):
            for alias in node.names if isinstance(node, ast.ImportFrom) else ():
                submodule = f"{node.module}.{alias.name}"
                graph[name].add(submodule if submodule in paths else node.module)
    assert set(TopologicalSorter(graph).static_order()) > set(paths)


def test_only_the_loader_the_schema_and_the_kind_ask_whether_a_recipe_is_a_project():
    asking = {
        path.relative_to(SOURCE).as_posix()
        for path in SOURCE.rglob("*.py")
        if re.search(r"recipe\.project\b(?! import)|library\.is_project", path.read_text())
    }
    assert asking == {"repository.py", "kinds/project/names.py"}


def test_no_two_classes_share_a_name():
    found = (node for stage in ORDER for node in nodes(stage) if isinstance(node, ast.ClassDef))
    assert [name for name, count in Counter(node.name for node in found).items() if count > 1] == []


def test_no_other_packages_private_module_is_used():
    assert not [path for path in SOURCE.rglob("*.py") if "._internal" in path.read_text()]
