"""A second target for the same hardware is a variant that users can rely on, in both formats."""

import json
import shutil

import pytest

from tests.publish.support import add_target, answer, install
from tests.support.commands import run
from tests.support.conda import create_environment, micromamba
from tests.support.environments import OUR_PATH, make_venv, site_packages
from tests.support.server import serve
from tests.support.tiny import Tiny

ASK = "import kernelyard_tiny as t; b = t.load(); print(b.target, b.cdll.tiny_answer())"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """`cpu` is the default, and was released alone. Then came `cpu-seven`, but not `later`."""
    tiny = Tiny.create(tmp_path_factory.mktemp("options"))
    tiny.edit(tiny.recipe, "summary", 'default-target = "cpu"\nsummary')
    tiny.edit("wheels/tiny/smoke/test_tiny.py", "42", 'smoke.manifest["defines"]["ANSWER"]')
    tiny.kernelyard("release", "tiny", "--to", "site")
    add_target(tiny, "cpu-seven", "defines = { ANSWER = 7 }")
    add_target(tiny, "later", "defines = { ANSWER = 8 }")
    tiny.kernelyard("release", "tiny-cpu", "tiny-cpu-seven", "--to", "site")
    return tiny


def loaded(environment):
    return run(environment / "bin/python", "-c", ASK).stdout.strip()


def test_pip_gives_the_extra_that_is_named(tiny, tmp_path):
    index = (tiny.root / "site/simple").as_uri()
    for number, (extra, value) in enumerate([("", 42), ("[cpu-seven]", 7)]):
        install("pip", index, f"kernelyard-tiny{extra}", tmp_path / str(number))
        assert answer(tmp_path / str(number)) == value


@pytest.mark.parametrize("owner", ["pip", "uv project", "conda"])
def test_install_goes_from_one_option_to_another(tiny, tmp_path, owner):
    environment, env = tmp_path / ".venv", OUR_PATH
    if owner == "conda":
        create_environment(environment, tiny.root / "site/conda", "kernelyard-tiny")
        assert loaded(environment) == "tiny-cpu 42"
        env = {"PATH": f"{micromamba().parent}:/usr/bin:/bin", "CONDA_EXE": None}
        env |= {"MAMBA_ROOT_PREFIX": tmp_path / "mamba"}
    elif owner == "uv project":
        about = '[project]\nname = "mine"\nversion = "1"\nrequires-python = ">=3.10"\n'
        (tmp_path / "pyproject.toml").write_text(about)
        make_venv(environment, "uv")
    else:
        make_venv(environment)
    command = ("install", "tiny", "--index", "site", "--python", environment)
    for arguments, expected in [
        (("--target", "cpu-seven"), "tiny-cpu-seven 7"),
        ((), "tiny-cpu 42"),
    ]:
        tiny.kernelyard(*command, *arguments, env=env)
        if owner == "uv project":
            run("uv", "sync", cwd=tmp_path, env=env)
        assert loaded(environment) == expected


def test_what_is_not_published_is_never_advised(tiny, tmp_path):
    environment = make_venv(tmp_path / "env")
    command = ("install", "tiny", "--index", "site", "--python", environment)
    message = tiny.failure(*command, "--target", "later", code=1)
    assert "name one that is published: cpu, cpu-seven." in message
    assert "--hardware" not in message
    tiny.kernelyard(*command)
    named = {"KERNELYARD_TINY_TARGET": "later"}
    said = run(environment / "bin/python", "-c", ASK, env=named, code=1).stderr
    assert "tiny-cpu: installed, but tiny-later was asked for" in said
    assert "tiny-later was not published" in said
    assert "[later]" not in said
    report = tiny.kernelyard("doctor", "--python", environment).stdout
    assert "fits, but is not published" in report


def test_conda_packages_that_have_overwritten_each_other_are_not_loaded(tiny, tmp_path):
    """As those of an earlier release could, which gave each option a package of its own."""
    prefix = create_environment(tmp_path / "env", tiny.root / "site/conda", "kernelyard-tiny")
    own = prefix / "share/kernelyard"
    shutil.copytree(own / "tiny-cpu", own / "tiny-cpu-seven")
    assert "overwritten" in run(prefix / "bin/python", "-c", ASK, code=1).stderr


def test_doctor_says_when_it_could_not_ask_for_yanks(tiny, tmp_path):
    environment = make_venv(tmp_path / "env")

    def unchecked(*arguments):
        doctor = ("doctor", "--python", environment, *arguments)
        listed = json.loads(tiny.kernelyard(*doctor, "--json").stdout)["unchecked"]
        assert ("No problem" in tiny.kernelyard(*doctor).stdout) == (not listed)
        return " ".join(listed)

    with serve(tiny.root) as url:
        tiny.kernelyard("install", "tiny", "--index", f"{url}/site", "--python", environment)
        assert not unchecked()
        assert "lists none" in unchecked("--index", f"{url}/moved")
    assert f"from {url}/site is yanked" in unchecked()
    for status in (401, 503):
        with serve(tiny.root, status=status) as failing:
            assert str(status) in unchecked("--index", f"{failing}/site")
    for record in site_packages(environment).glob("*/direct_url.json"):
        record.unlink()
    assert "--index" in unchecked()
