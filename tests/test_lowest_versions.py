"""The oldest dependencies that pyproject.toml admits."""

import sys

import pytest

from tests.support.commands import CHECKOUT, run

UV = (sys.executable, "-m", "uv")


@pytest.mark.slow
def test_the_tool_works_with_them(tiny, tmp_path):
    env = tmp_path / "env"
    run(*UV, "venv", "--python", sys.executable, env)
    lowest = ("--resolution", "lowest-direct", "-r", CHECKOUT / "pyproject.toml")
    run(*UV, "pip", "install", "--python", env, *lowest, "--editable", CHECKOUT)
    for command in (
        ("release", "tiny", "--to", "site"),
        ("audit", "dist"),
        ("install", "tiny", "--index", "site", "--python", env),
        ("doctor", "--python", env),
        # Repackaging writes conda packages itself, and an unchanged one would come from the cache.
        ("build", "xlite", "--repo", CHECKOUT, "--dist", tmp_path / "xlite"),
    ):
        cache = {"KERNELYARD_CACHE": tmp_path / "cache"} if command[0] == "build" else {}
        run(env / "bin/kernelyard", *command, cwd=tiny.root, env=cache)
