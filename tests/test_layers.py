"""The architecture's rules, held against the source."""

import ast
import sys

import pytest

from tests.support.commands import CHECKOUT

SOURCE = CHECKOUT / "src/kernelyard"
# The modules at the top of the package come after the runtime, and before all the others.
ORDER = (
    *(
        "runtime",
        "",
        "plumbing",
        "model",
        "audit",
        "recipe",
        "fetch",
        "toolchain",
        "render",
        "build",
        "smoke",
    ),
    *("publish", "ci", "install", "doctor", "manual", "authoring", "cli"),
)


def nodes(folder):
    paths = (SOURCE / folder).rglob("*.py") if folder else SOURCE.glob("[!_]*.py")
    return [node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))]


def imported(folder):
    """The absolute imports, each split at its dots."""
    for node in nodes(folder):
        if isinstance(node, ast.Import):
            yield from (each.name.split(".") for each in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from ([*node.module.split("."), each.name] for each in node.names)


def test_every_stage_has_its_place():
    assert {path.parent.name for path in SOURCE.glob("*/__init__.py")} == set(ORDER) - {""}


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
