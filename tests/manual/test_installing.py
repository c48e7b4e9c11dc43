"""The manual's install commands, against a site, with no index or channel but the usual one."""

import os
import re
import shutil
import sys

import pytest
import tomlkit
from packaging.requirements import Requirement

from kernelyard.fetch.conda_settings import channel_url
from kernelyard.model.platforms import PLATFORMS
from kernelyard.plumbing import files
from kernelyard.repository import Repository
from tests.support.commands import CHECKOUT, kernelyard, run
from tests.support.conda import micromamba
from tests.support.server import serve
from tests.support.xla import EMPTY_HANDLER

SITE = "https://example.org/site"
BLOCKS = [
    pytest.param(block, id=f"{page.name}-{number}")
    for page in (CHECKOUT / "docs" / name for name in ("gk.md", "installing.md", "qmm.md"))
    for number, block in enumerate(re.findall(r"^```sh\n(.*?)^```$", page.read_text(), re.M | re.S))
    if SITE in block
]
# It has the name and the libraries of qmm's real target, which takes 15 minutes to compile.
QMM_CMAKE = """
find_package(CUDAToolkit REQUIRED)
set(name ejkernel_qmm_cuda_sm${EJKERNEL_CUDA_ARCH})
add_library(${name} SHARED handler.cc kernel.cu)
target_include_directories(${name} PRIVATE ${EJKERNEL_JAX_FFI_INCLUDE})
target_compile_options(${name} PRIVATE -O1)
target_link_libraries(${name} PRIVATE -Wl,--no-as-needed CUDA::cublas CUDA::cublasLt CUDA::cudart)
"""


@pytest.mark.parametrize("block", BLOCKS)
def test_what_the_site_lacks_is_installed_first(block):
    for found in re.finditer(r"--index-url \S+ '?kernelyard-([\w-]+)\[([\w-]+)\]", block):
        (cell,) = Repository(CHECKOUT).select([f"{found[1]}-{found[2]}"], PLATFORMS["linux-x86_64"])
        for requirement in cell.settings.wheel_requires:
            assert Requirement(requirement).name in block[: found.start()]


@pytest.fixture(scope="module")
def site(gk_release, tmp_path_factory):
    root = tmp_path_factory.mktemp("qmm")
    for folder in ("recipes/qmm", "wheels/qmm"):
        shutil.copytree(CHECKOUT / folder, root / folder)
    source = {
        "CMakeLists.txt": QMM_CMAKE.encode(),
        "handler.cc": EMPTY_HANDLER.encode(),
        "kernel.cu": b"__global__ void nothing() {}",
    }
    files.write_tree(root / "source/csrc/quantized_matmul", source)
    recipe = tomlkit.parse((root / "recipes/qmm/package.toml").read_text())
    recipe["source"] = {"path": "../../source"}
    (root / "recipes/qmm/package.toml").write_text(tomlkit.dumps(recipe))
    shutil.copytree(gk_release.site, root / "site")
    kernelyard("release", "qmm-sm90", "qmm-sm90-cu12", "--to", "site", cwd=root)
    with serve(root / "site") as url:
        yield url


@pytest.mark.slow
@pytest.mark.parametrize("block", BLOCKS)
def test_a_block_runs_as_it_is_printed(block, site, tmp_path):
    env = tmp_path / "env"
    variables = {
        "PATH": f"{env}/bin:{micromamba().parent}:{os.path.dirname(sys.executable)}:/usr/bin:/bin",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_EXTRA_INDEX_URL": None,
        "PIP_FIND_LINKS": None,
        "MAMBA_ROOT_PREFIX": tmp_path / "mamba",
        "MAMBA_ALWAYS_YES": "true",
        "CONDA_OVERRIDE_CUDA": "13.0",
    }
    if "micromamba" in block:
        run(micromamba(), "create", "--prefix", env, env=variables)
        variables |= {"CONDA_PREFIX": env, "VIRTUAL_ENV": None}
    else:
        run(sys.executable, "-m", "venv", env)
        variables |= {"CONDA_PREFIX": None, "VIRTUAL_ENV": env}
    script = block.replace(SITE, site).replace("-c conda-forge", f"-c {channel_url()}")
    run("bash", "-euo", "pipefail", "-c", script, env=variables, cwd=tmp_path)

    program = "import kernelyard_gk; kernelyard_gk.load()"
    if "qmm" in block:
        program = "from kernelyard_qmm import check_environment, library; check_environment(); "
        program += "library.load(library.installed()[0].target)"
    run(env / "bin/python", "-c", program)
