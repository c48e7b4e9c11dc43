"""The page on uv projects, Poetry and pixi, followed with the real tools."""

import re
import sys

import pytest

from kernelyard.fetch.conda_settings import channel_url
from tests.support.commands import CHECKOUT, kernelyard, run
from tests.support.conda import conda_prefix
from tests.support.environments import OUR_PATH, make_venv
from tests.support.server import serve

PAGE = (CHECKOUT / "docs/projects.md").read_text()
PROJECT = '[project]\nname = "mine"\nversion = "1"\nrequires-python = ">=3.10"\n'
WORKS = "python -m kernelyard_gk | grep 'gk-cpu: chosen'"


def block(heading, language="sh"):
    return re.search(rf"^## {heading}$.*?^```{language}\n(.*?)^```", PAGE, re.M | re.S)[1]


@pytest.fixture
def shell(gk_release, tmp_path):
    with serve(gk_release.site) as url:
        env = OUR_PATH | {"SITE": url, "VIRTUAL_ENV": None, "UV_PYTHON": sys.executable}

        def shell(script, **more):
            run("bash", "-euo", "pipefail", "-c", script, cwd=tmp_path, env=env | more)

        shell.url = url
        yield shell


def test_uv(shell, tmp_path):
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    shell(f"{block('uv')} rm -r .venv; uv sync --locked; uv run {WORKS}")


def test_uv_with_an_explicit_index(shell, tmp_path):
    (tmp_path / "pyproject.toml").write_text(block("uv", "toml").replace("$SITE", shell.url))
    shell(f"uv sync; uv run {WORKS}")


def test_uv_sync_keeps_what_kernelyard_installs(shell, tmp_path):
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    shell("uv sync")
    kernelyard("install", "gk", "--index", shell.url, "--python", tmp_path / ".venv", env=OUR_PATH)
    shell(f"uv sync --locked; uv run {WORKS}")


@pytest.mark.slow
def test_poetry(shell, tmp_path):
    (tmp_path / "pyproject.toml").write_text(f"{PROJECT}[tool.poetry]\npackage-mode = false\n")
    tool = make_venv(tmp_path / "tool")
    shell(f"uv pip install --python {tool} poetry")
    own = {"POETRY_VIRTUALENVS_IN_PROJECT": "1", "POETRY_CACHE_DIR": tmp_path / "cache"}
    own |= {"POETRY_KEYRING_ENABLED": "0", "PATH": f"{tool}/bin:{OUR_PATH['PATH']}"}
    shell(f"{block('Poetry')} poetry sync; poetry run {WORKS}", **own)


@pytest.mark.slow
def test_pixi(shell, tmp_path):
    own = {
        "PATH": f"{conda_prefix('pixi')}/bin:/usr/bin:/bin",
        "PIXI_CACHE_DIR": tmp_path / "cache",
    }
    (for_cuda,) = re.findall(r"`(pixi workspace system.*?)`", PAGE)
    start = f"pixi init --channel {channel_url()}; {for_cuda}"
    shell(f"{start}; {block('pixi')} pixi run {WORKS}", PIXI_TLS_ROOT_CERTS="native", **own)
