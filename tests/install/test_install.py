import json
import shlex
import shutil
import tomllib

import pytest

from kernelyard import runtime
from kernelyard.fetch.conda_settings import channel_url
from kernelyard.kinds.library.pure import front_files
from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.files import read_tree, sha256_file, symlink
from kernelyard.repository import Repository
from kernelyard.toolchain.tools import tools
from tests.support.commands import CHECKOUT, failure, kernelyard, run
from tests.support.conda import micromamba
from tests.support.drivers import cuda_driver
from tests.support.environments import OUR_PATH, make_venv, site_packages
from tests.support.index import make_wheel, only_index, write_index
from tests.support.inline import inline
from tests.support.server import dead_url, serve

ANSWER = "import kernelyard_tiny as t; print(t.load().cdll.tiny_answer())"
OUR_NAMES = {"kernelyard-tiny": "1.2", "kernelyard-tiny-cpu": "1.2", "kernelyard-runtime": "1.0"}


@pytest.fixture(scope="module")
def catalogue(tmp_path_factory):
    """An index with the recipes' real metadata, and an empty wheel for every target but one."""
    folder = tmp_path_factory.mktemp("catalogue")
    make_wheel(folder, "kernelyard-runtime", runtime.__version__)
    for library in Repository(CHECKOUT).libraries:
        rendered = {name.rpartition("/")[2]: text for name, text in front_files(library).items()}
        project = tomllib.loads(rendered["pyproject.toml"].decode())["project"]
        extras = project["optional-dependencies"]
        requires = project["dependencies"] + [
            f"{spec}; extra == '{extra}'" + (f" and ({marker})" if marker else "")
            for extra, specs in extras.items()
            for spec, _, marker in (each.partition(";") for each in specs)
        ]
        files = {f"{library.front_module}/library.json": rendered["library.json"]}
        make_wheel(
            folder, library.front, project["version"], files, requires=requires, extras=extras
        )
        for target in library.cells():
            if target.name != "gk-hip" and target.platform.has_glibc:
                tag = f"py3-none-manylinux_2_28_{target.platform.machine}"
                make_wheel(folder, target.names.distribution, target.names.wheel_version, tag=tag)
    write_index(folder)
    return folder


@pytest.fixture
def environment(tmp_path):
    return make_venv(tmp_path / "my env")


def chosen(*arguments, env=None):
    """The target in the command that a dry run prints. gk's default target comes with any other."""
    call = ("install", *arguments, "--dry-run")
    words = shlex.split(kernelyard(*call, env=env).stdout if env else inline(*call))
    binaries = [word for word in words if "manylinux" in word]
    assert all("_x86_64.whl#sha256=" in each for each in binaries)
    *default, target = (each.partition(" @ ")[0].removeprefix("kernelyard-") for each in binaries)
    assert default == ["gk-cpu"] * (target.startswith("gk-") and target != "gk-cpu")
    return target


@pytest.mark.parametrize(
    ("arguments", "target"),
    [
        (["gk", "--hardware", "cpu"], "gk-cpu"),
        (["gk", "--hardware", "SM_89"], "gk-cuda"),
        (["gk", "--hardware", "sm_61,vulkan"], "gk-vulkan"),
        (["gk", "--hardware", "gfx1100"], "gk-cpu"),
        (["qmm", "--hardware", "sm86"], "qmm-sm80"),
        (["kernelyard-qmm[sm120]"], "qmm-sm120"),
    ],
    ids=str,
)
def test_named_hardware_gets_the_best_published_target(catalogue, environment, arguments, target):
    before = read_tree(environment)
    assert chosen(*arguments, "--index", catalogue, "--python", environment) == target
    assert read_tree(environment) == before


def test_the_machine_itself_decides(catalogue, environment, tmp_path):
    call = ("--index", catalogue / "simple", "--python", environment)
    assert chosen("qmm", *call, env=cuda_driver(tmp_path, 90)) == "qmm-sm90"
    assert chosen("gk", *call, env=cuda_driver(tmp_path, 90, broken="crash")) == "gk-cpu"
    assert chosen("gk", *call, env=cuda_driver(tmp_path, 61, 89)) == "gk-cuda"
    old_cpu = cuda_driver(tmp_path, 90) | {"KERNELYARD_CPU_LEVEL": "x86-64-v2"}
    assert chosen("gk", *call, env=old_cpu) == "gk-cpu"
    assert chosen("qmm", *call, env=cuda_driver(tmp_path, 90, version=12040)) == "qmm-sm90-cu12"
    message = failure("install", "qmm", *call, code=1, env=cuda_driver(tmp_path, 90, version=11080))
    assert "qmm-sm90: it needs a driver for CUDA 13" in message
    assert "Update the NVIDIA driver, and qmm-sm90 will fit" in message


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["nothing"], "has no kernelyard-nothing"),
        (["gk", "--version", "0.1"], "has no kernelyard-gk 0.1"),
        (["gk", "--target", "cudda"], "did you mean `cuda`?"),
        (["gk", "--index", "http://127.0.0.1:x"], "is not a URL"),
        (["gk; true"], "not a library's name"),
        (["gk", "--installer", "conda"], "not a conda environment"),
        (["gk", "--python", "/bin/true"], "working Python"),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_a_wrong_call_names_the_cause(catalogue, environment, arguments, said):
    call = ("install", "--index", catalogue, "--python", environment)
    assert said in inline(*call, *arguments, code=2)


@pytest.mark.parametrize("owner", ["pip", "uv"])
def test_ours_come_from_the_index_alone_and_the_rest_from_the_users(built_tiny, tmp_path, owner):
    environment, public = make_venv(tmp_path / "my env", owner), tmp_path / "public"
    make_wheel(public, "helper", "1", {"helper.py": ""})
    for name, version in OUR_NAMES.items():
        for each in (version, "1.99"):
            make_wheel(public, name, each, {f"stranger_{name.replace('-', '_')}.py": ""})
    # A rebuild, so the one to take, that depends on a package of each index.
    original = built_tiny.wheel()
    shutil.unpack_archive(original, tmp_path / "binary", "zip")
    files = {k: v for k, v in read_tree(tmp_path / "binary").items() if ".dist-info" not in k}
    make_wheel(built_tiny.dist, "kernelyard-more", "1", {"ours.py": ""})
    make_wheel(public, "kernelyard-more", "2", {"stranger_more.py": ""})
    needs = ["helper", "kernelyard-more"]
    rebuilt = make_wheel(tmp_path, "kernelyard-tiny-cpu", "1.2", files, requires=needs)
    rebuilt.rename(original.with_name(original.name.replace("-1.2-", "-1.2-1-")))
    write_index(built_tiny.dist)

    env = only_index(write_index(public).as_uri()) | OUR_PATH | {"VIRTUAL_ENV": environment}
    run("uv", "pip", "install", "kernelyard-runtime==1.0", env=env)
    with serve(built_tiny.dist) as url:
        kernelyard("install", "tiny", "--index", url, env=env)
    assert run(environment / "bin/python", "-c", ANSWER).stdout == "42\n"
    installed = site_packages(environment)
    assert sorted(p.name for p in installed.glob("[!_]*.py")) == ["helper.py", "ours.py"]
    assert (installed / "kernelyard_tiny-1.2.dist-info/INSTALLER").read_text().strip() == owner


@pytest.mark.parametrize("owner", ["pip", "uv"])
def test_the_installer_refuses_a_file_that_changes_after_the_choice(built_tiny, tmp_path, owner):
    environment = make_venv(tmp_path / "env", owner)
    env = only_index(write_index(built_tiny.dist).as_uri()) | OUR_PATH
    call = ("install", "tiny", "--index", built_tiny.dist, "--python", environment)
    command = kernelyard(*call, "--dry-run", env=env).stdout
    pinned = sha256_file(built_tiny.wheel())
    with built_tiny.wheel().open("ab") as wheel:
        wheel.write(b"\0")
    refused = run("sh", "-c", command, env=env, code=None)
    assert refused.returncode
    assert "hash" in refused.stderr.lower()
    assert f"pinned to {pinned}" in failure(*call, code=1, env=env)
    assert not list(site_packages(environment).glob("kernelyard*"))


def test_an_index_must_answer_and_give_digests(built_tiny, environment):
    call = ("install", "tiny", "--python", environment, "--index")
    assert "gives no sha256" in failure(*call, write_index(built_tiny.dist, digests=False), code=1)
    with dead_url() as url:
        message = failure(*call, url.replace("//", "//me:secret@"), code=1)
    assert "cannot reach" in message
    assert "secret" not in message


def test_a_login_in_the_url_serves_the_files_too_and_is_not_shown(catalogue, environment):
    with serve(catalogue, login="me:secret") as url:
        host = url.removeprefix("http://")
        call = ("install", "gk[cpu]", "--python", environment, "--dry-run", "--index")
        command = inline(*call, f"http://me:secret@{host}")
        refusal = inline(*call, url, code=2)
    assert f"@ http://***@{host}/kernelyard_gk_cpu" in command
    assert "accepts your login" in refusal


@pytest.mark.parametrize("owner", ["conda", "micromamba"])
def test_conda_installs_the_channels_own_packages(gk_release, tmp_path, owner):
    prefix, folder = tmp_path / "env", tmp_path / "bin"
    path = micromamba() if owner == "micromamba" else tools(Cache.default()) / "bin/conda"
    symlink(folder / owner, path)
    env = {"PATH": f"{folder}:/usr/bin:/bin", "CONDA_EXE": None, "MAMBA_EXE": None}
    env |= {"CONDA_PKGS_DIRS": tmp_path / "pkgs"}
    only = ("--override-channels", "--channel", channel_url())
    run(owner, "create", "--yes", *only, "--prefix", prefix, env=env)
    with serve(gk_release.site) as url:
        kernelyard("install", "gk", "--index", f"{url}/simple/", "--python", prefix, env=env)
    records = [json.loads(p.read_bytes()) for p in prefix.glob("conda-meta/kernelyard-*.json")]
    published = gk_release.site.glob("conda/*/*.conda")
    assert {record["sha256"] for record in records} == set(map(sha256_file, published))

    (prefix / "conda-meta/other-1-0.json").write_text('{"files": ["lib/libgk.so"]}')
    report = json.loads(kernelyard("doctor", "--json", "--python", prefix, code=1).stdout)
    assert report["environment"]["installer"] == "conda"
    assert {each["library"]: each["selected"] for each in report["libraries"]}["gk"] == "gk-cpu"
    (problem,) = report["problems"]
    assert "other-1-0 has lib/libgk.so too" in problem["cause"]
