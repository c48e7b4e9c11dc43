"""A Python project that keeps its recipe beside its code calls our workflows."""

import pytest

from tests.ci.hub import hosted
from tests.ci.support import commit
from tests.support.commands import kernelyard
from tests.support.environments import make_venv
from tests.support.git import git
from tests.support.project import COMPUTES, TinyProject, answer


@pytest.mark.slow
def test_a_tag_publishes_it_and_a_pull_request_tests_its_change(container, tmp_path):
    top = TinyProject.create(tmp_path / "remote")
    top.kernelyard("new", "tiny-ops", "--project", "--path", ".", "--repo", "tools/packages")
    recipes = TinyProject(top.root / "tools/packages")
    recipes.edit(recipes.recipe, "[source]", "[source]\npublish = true")
    with (recipes.root / "wheels/tiny-ops/smoke/test_installed.py").open("a") as tests:
        tests.write(COMPUTES)
    with hosted(tmp_path, recipes, container) as hub:
        assert hub.run("tag").is_green
        assert [depth for _, depth, _ in hub.served()] == ["computed"] * 2
        env = make_venv(tmp_path / "env")
        kernelyard("install", "tiny-ops", "--index", f"{hub.url}/pages", "--python", env)
        assert answer(env) == "42"

        base = git(top.root, "rev-parse", "HEAD").strip()
        top.edit("answer.c", "(42)", "(43)")
        commit(top.root)
        request = hub.pull_request("request", base)
        (cell,) = request.built
        assert request.failed == {f"Test {cell}"}
        assert "43 == 42" in request.said(f"Test {cell}")
