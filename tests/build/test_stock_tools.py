"""The committed projects and recipes, built by cibuildwheel and conda-build themselves."""

import shutil
import sys

import pytest

from kernelyard.model.artifact import Artifact
from kernelyard.plumbing.cache import Cache
from kernelyard.toolchain.channel import channel_url
from kernelyard.toolchain.tools import tools
from tests.support.commands import CHECKOUT, kernelyard, run


@pytest.fixture(scope="module")
def fetched(tmp_path_factory):
    root = tmp_path_factory.mktemp("checkout")
    for name in ("cmake", "recipes", "wheels"):
        shutil.copytree(CHECKOUT / name, root / name)
    kernelyard("fetch", "gk-cpu", cwd=root)
    return root


def libraries(path):
    return dict(Artifact(path).members(lambda name: name.endswith(".so")))


def test_stock_cibuildwheel_gives_the_native_builders_libraries(fetched, container, gk_release):
    run(sys.executable, "-m", "cibuildwheel", "wheels/gk/gk-cpu", cwd=fetched, env=container)
    (wheel,) = fetched.glob("wheelhouse/*.whl")
    assert len(libraries(wheel)) == 4
    assert libraries(wheel) == libraries(gk_release.dist / wheel.name)


def test_the_cibuildwheel_builder(container, tmp_path):
    arguments = ("gk-cpu", "--format", "wheel", "--dist", tmp_path)
    kernelyard("build", *arguments, "--builder", "cibuildwheel", cwd=CHECKOUT, env=container)
    assert "computed (real), selected" in kernelyard("smoke", *arguments, cwd=CHECKOUT).stdout


def test_stock_conda_build(fetched, gk_release, tmp_path):
    run(
        *(tools(Cache.default()) / "bin/conda-build", "recipes/gk/conda/gk-cpu"),
        *("--override-channels", "-c", channel_url(), "--error-overlinking"),
        *("--croot", tmp_path),
        cwd=fetched,
        env={"CONDA_PKGS_DIRS": tmp_path / "pkgs"},
    )
    (package,) = tmp_path.glob("linux-64/*.conda")
    ours = gk_release.dist / "conda/linux-64" / package.name
    assert libraries(package).keys() == libraries(ours).keys()
    assert Artifact(package).manifest == Artifact(ours).manifest
