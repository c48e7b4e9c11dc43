import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.commands import CHECKOUT, kernelyard
from tests.support.container import container_environment
from tests.support.tiny import Tiny

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@dataclass(frozen=True)
class Release:
    dist: Path
    site: Path


@pytest.fixture(scope="session")
def gk_release(tmp_path_factory):
    """gk-cpu, released from its real source. Do not change it."""
    folder = tmp_path_factory.mktemp("gk")
    release = Release(folder / "dist", folder / "site")
    kernelyard("release", "gk-cpu", "--dist", release.dist, "--to", release.site, cwd=CHECKOUT)
    return release


@pytest.fixture
def tiny(tmp_path):
    return Tiny.create(tmp_path / "my recipes")


@pytest.fixture(scope="session")
def _built_tiny(tmp_path_factory):
    built = Tiny.create(tmp_path_factory.mktemp("tiny"))
    built.build_wheel()
    built.kernelyard("smoke", "tiny")
    return built


@pytest.fixture
def built_tiny(_built_tiny, tmp_path):
    """A private copy of the tiny repository, with its wheels built and smoke-tested."""
    return Tiny(shutil.copytree(_built_tiny.root, tmp_path / "my recipes"))


@pytest.fixture(scope="session")
def container(tmp_path_factory):
    return container_environment(tmp_path_factory.mktemp("container"))
