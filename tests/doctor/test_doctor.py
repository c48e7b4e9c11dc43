import json
import shlex
import shutil
import sys

import pytest

from tests.support.commands import kernelyard, program, run
from tests.support.drivers import cuda_driver
from tests.support.environments import make_venv, site_packages
from tests.support.index import make_wheel
from tests.support.layout import lay_out_front, lay_out_target


@pytest.fixture
def environment(built_tiny, tmp_path):
    """One with the tiny library, of which the bundled recipes know nothing."""
    folder = make_venv(tmp_path / "my env")
    for wheel in built_tiny.dist.glob("*.whl"):
        shutil.unpack_archive(wheel, site_packages(folder), "zip")
    return folder


@pytest.fixture
def library(environment):
    return site_packages(environment) / "kernelyard_tiny_cpu/lib/libtiny.so"


def doctor(*arguments, **options):
    report = json.loads(kernelyard("doctor", "--json", *arguments, **options).stdout)
    report["targets"] = {t["target"]: t for each in report["libraries"] for t in each["targets"]}
    report["libraries"] = {each["library"]: each for each in report["libraries"]}
    return report


def problem(environment, **options):
    (found,) = doctor("--python", environment, code=1, **options)["problems"]
    return found["cause"]


def test_it_says_which_target_fits_and_why_not_the_others(tmp_path):
    report = doctor(env=cuda_driver(tmp_path, 86))
    assert "sm_86" in report["host"]["devices"]["cuda"]
    assert report["host"]["glibc"] == run("getconf", "GNU_LIBC_VERSION").stdout.split()[1]
    assert report["libraries"]["qmm"]["best"] == "qmm-sm80"
    assert "it has code for sm_90" in report["targets"]["qmm-sm90"]["reason"]
    assert "built for linux-aarch64" in report["targets"]["qmm-sm110"]["reason"]
    assert "qmm-sm100 is the best fit" in kernelyard("doctor", "--hardware", "sm_103").stdout


def test_it_lists_what_is_installed_or_asked_about_and_points_to_the_audit(environment):
    said = kernelyard("doctor", "--python", environment).stdout
    assert ("\ntiny 1.2" in said, "qmm" in said) == (True, False)
    assert (
        ": ok ("
        in kernelyard(*shlex.split(said.split("import: kernelyard")[1].split("\n")[0])).stdout
    )
    said = kernelyard("doctor", "qmm").stdout
    assert ("qmm-sm90" in said, "gk-cpu" in said) == (True, False)
    assert "Choose from" in kernelyard("doctor", "qm", code=2).stderr


@pytest.mark.parametrize(("broken", "said"), [("crash", "crashed"), ("error", "does not start")])
def test_it_survives_a_broken_driver(tmp_path, broken, said):
    report = doctor(env=cuda_driver(tmp_path, 90, broken=broken))
    assert said in report["host"]["devices"]["cuda"]
    assert said in report["targets"]["gk-cuda"]["reason"]
    assert report["targets"]["gk-cpu"]["fits"]


@pytest.mark.parametrize(
    ("cpu", "level"), [("qemu64", "x86-64"), ("IvyBridge", "x86-64-v2"), ("Haswell", "x86-64-v3")]
)
def test_the_cpu_level_is_the_cpus_own(cpu, level):
    ask = "from kernelyard.model import host; print(host.cpu_level())"
    assert (
        run(program("qemu-x86_64"), "-cpu", cpu, sys.executable, "-c", ask).stdout.strip() == level
    )


def test_what_is_installed_is_loaded(environment, library):
    own_folder = {"LD_LIBRARY_PATH": f"{library.parent}::/nowhere"}
    report = doctor("--python", environment, env=own_folder)
    assert report["libraries"]["tiny"]["selected"] == "tiny-cpu"
    expected = {"installed": "1.2", "loads": True, "path": str(library)}
    assert expected.items() <= report["targets"]["tiny-cpu"].items()
    shutil.rmtree(site_packages(environment) / "kernelyard_tiny_cpu")
    assert "no binary of tiny can be used" in problem(environment)


def test_a_damaged_or_crashing_library_is_a_problem(environment, library, tmp_path):
    library.write_bytes(b"not a library" * 10)
    assert "invalid ELF header" in problem(environment)
    (tmp_path / "a.c").write_text("__attribute__((constructor)) void f(void) { __builtin_trap(); }")
    run(program("gcc"), "-shared", "-fPIC", tmp_path / "a.c", "-o", library)
    assert "tiny-cpu does not load: loading it crashed" in problem(environment)


def test_a_remedy_names_the_site_that_the_package_came_from(environment, library, tmp_path):
    library.write_bytes(b"not a library" * 10)
    (info,) = site_packages(environment).glob("kernelyard_tiny-*.dist-info")
    origin = {"url": f"{tmp_path.as_uri()}/simple/kernelyard-tiny/front.whl"}
    (info / "direct_url.json").write_text(json.dumps(origin))
    (found,) = doctor("--python", environment, code=1)["problems"]
    assert f"kernelyard install tiny --index {tmp_path.as_uri()}`" in found["remedy"]


def test_a_damaged_manifest_is_a_problem(environment, library):
    (library.parent.parent / "manifest.json").write_text("{")
    report = doctor("--python", environment, code=1)
    assert any("cannot read" in each["cause"] for each in report["problems"])


def test_a_binary_package_without_its_front_is_checked_too(environment, library):
    shutil.rmtree(site_packages(environment) / "kernelyard_tiny")
    assert doctor("--python", environment)["targets"]["tiny-cpu"]["loads"]
    library.unlink()
    assert "tiny-cpu does not load" in problem(environment)


@pytest.mark.parametrize("variable", ["LD_LIBRARY_PATH", "LD_PRELOAD"])
def test_a_library_that_the_loader_finds_first_is_a_problem(
    environment, library, tmp_path, variable
):
    other = shutil.copy(library, tmp_path)
    env = {variable: other if variable == "LD_PRELOAD" else f"/nowhere:{tmp_path}"}
    assert f"{other}, through {variable}, shadows" in problem(environment, env=env)


def test_a_package_with_one_of_our_import_names_is_a_problem(environment, tmp_path):
    wheel = make_wheel(tmp_path, "other", "3", {"kernelyard_tiny/more.py": ""})
    shutil.unpack_archive(wheel, site_packages(environment), "zip")
    assert "other 3 installs `kernelyard_tiny` too" in problem(environment)


def test_a_module_that_python_finds_first_is_a_problem(environment, tmp_path):
    (tmp_path / "kernelyard_tiny.py").write_text("")
    said = kernelyard(
        "doctor", "--python", environment, code=1, env={"PYTHONPATH": tmp_path}
    ).stdout
    assert f"problem: {tmp_path}/kernelyard_tiny.py is imported in place of" in said


def test_an_ejkernel_that_register_would_refuse_is_a_problem(tmp_path):
    environment = make_venv(tmp_path / "env")
    lay_out_front(site_packages(environment), "qmm")
    lay_out_target(site_packages(environment), "qmm-sm90", "")
    host = cuda_driver(tmp_path / "driver", 90)
    assert not doctor("--python", environment, env=host)["problems"]
    wheel = make_wheel(tmp_path, "ejkernel", "0.0.1", {"ejkernel/__init__.py": ""})
    shutil.unpack_archive(wheel, site_packages(environment), "zip")
    assert "ejkernel 0.0.1 is installed" in problem(environment, env=host)


def test_an_environment_called_env_is_not_taken_for_the_program(tmp_path):
    python = make_venv(tmp_path / "env") / "bin/python"
    assert doctor("--python", "env", cwd=tmp_path)["environment"]["python"] == str(python)
