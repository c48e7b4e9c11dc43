"""What earlier releases stored still works: their recipes, dist folders and sites."""

import io
import json
import re
import shutil
import subprocess
import sys
import tarfile
import venv
from textwrap import dedent

import pytest

from kernelyard import runtime
from kernelyard.plumbing import files
from tests.publish.support import PUBLISH, add_target, answer, edit_json, install, listed
from tests.support.commands import CHECKOUT, kernelyard, run
from tests.support.git import commit_all
from tests.support.tiny import Tiny

FIRST, LATEST = "adcfc72", "8f4797b"
SOURCE = {
    "CMakeLists.txt": b"cmake_minimum_required(VERSION 3.20)\n"
    b"project(tiny VERSION 1.0 LANGUAGES C)\n"
    b"add_library(tiny SHARED tiny.c)\ninstall(FILES tiny.h DESTINATION include)\n",
    "LICENSE": b"The tiny licence.",
    "tiny.c": b"int tiny_answer(void) { return 42; }\n",
    "tiny.h": b"int tiny_answer(void);\n",
}


def released_tool(commit, folder):
    archive = subprocess.check_output(["git", "archive", commit], cwd=CHECKOUT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    tool = released_tool(FIRST, tmp_path_factory.mktemp("tool"))
    folder = tmp_path_factory.mktemp("stored")
    run(sys.executable, "-m", "pip", "install", "--target", tool / "src", "zstandard")
    files.write_tree(folder / "upstream", SOURCE)
    (folder / "work").mkdir()
    options = {"cwd": folder / "work", "env": {"PYTHONPATH": tool / "src"}}
    where = "import kernelyard; print(kernelyard.__file__)"
    assert run(sys.executable, "-c", where, **options).stdout.startswith(str(tool))
    kernelyard("new", "tiny", "--path", "../upstream", "--cpu-levels", "x86-64", **options)
    smoke = dedent(Tiny.files["wheels/tiny/smoke/test_tiny.py"])
    (folder / "work/wheels/tiny/smoke/test_tiny.py").write_text(smoke)
    kernelyard("release", "tiny", "--to", "site", **options)
    kernelyard("docs", "--record", "dist", **options)
    return folder


@pytest.fixture
def work(stored, tmp_path):
    return shutil.copytree(stored, tmp_path / "copy") / "work"


def test_its_dist_folder_is_tested_and_published(work):
    assert "0 added, 6 already published" in kernelyard(*PUBLISH, cwd=work).stdout
    assert "6 added" in kernelyard("publish", "--to", "other", cwd=work).stdout
    kernelyard("smoke", "tiny", "--python", sys.executable, cwd=work)
    kernelyard("docs", cwd=work)
    assert "(real)" in (work / "docs/support.md").read_text()


def test_its_site_is_installed_from(work, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    kernelyard("install", "tiny", "--index", "site", "--python", tmp_path / "env", cwd=work)
    assert answer(next(tmp_path.glob("env/lib/*/site-packages"))) == 42
    assert "No problem" in kernelyard("doctor", "--python", tmp_path / "env", cwd=work).stdout


def test_its_recipes_add_a_release_to_its_site(work, tmp_path):
    before, recipe = listed(work / "site"), work / "recipes/tiny/package.toml"
    recipe.write_text(recipe.read_text().replace('version = "1.0"', 'version = "1.1"'))
    kernelyard("release", "tiny", "--to", "site", cwd=work)
    assert before < listed(work / "site")
    for version in ("1.0", "1.1"):
        wanted, env = f"kernelyard-tiny[cpu]=={version}", tmp_path / version
        came = install("pip", (work / "site/simple").as_uri(), wanted, env)
        assert f"kernelyard_tiny_cpu-{version}" in came
        assert answer(env) == 42


def test_a_yank_on_its_site_takes_the_front_that_pins_the_target(work, tmp_path):
    kernelyard("yank", "tiny-cpu", "1.0", "--to", "site", cwd=work)
    index = (work / "site/simple").as_uri()
    assert not install("pip", index, "kernelyard-tiny[cpu]", tmp_path / "env", code=1)


def test_its_site_is_whole_and_a_lost_record_of_it_is_restored(work):
    kernelyard("verify", "site", cwd=work)
    before = listed(work / "site")
    edit_json(work / "site/catalogue.json", lambda record: record.update(entries=[]))
    kernelyard("verify", "site", "--repair", cwd=work)
    assert listed(work / "site") == before


@pytest.fixture(scope="module")
def latest(tmp_path_factory):
    return released_tool(LATEST, tmp_path_factory.mktemp("latest"))


def test_a_project_of_the_latest_release_goes_on_from_its_site(latest, tiny_project):
    project, release = tiny_project, ("release", "tiny-ops", "--format", "wheel", "--to", "site")
    project.write({".github/workflows/ci.yml": "name: CI"})
    commit_all(project.root)
    project.kernelyard(*release, env={"PYTHONPATH": latest / "src"})
    assert list(project.site.glob("sources/*"))
    assert "0 added, 1 already published" in project.kernelyard(*PUBLISH).stdout
    assert "0 added, 1 already published" in project.kernelyard(*release).stdout
    project.edit(project.recipe, "[package]", "[package]\nbuild-number = 1")
    assert "1 added" in project.kernelyard(*release).stdout
    project.kernelyard("verify", "site")


def test_a_copy_of_the_latest_releases_cmake_still_builds(latest, tiny):
    shutil.copytree(latest / "cmake", tiny.root / "cmake")
    said = tiny.kernelyard("release", "tiny", "--format", "wheel", "--to", "site")
    assert "Not checked: that this build linked each binary" in said.stderr
    assert "3 added" in said.stdout


def test_a_site_of_the_latest_release_keeps_its_files_and_yanks(latest, tiny, tmp_path):
    old, site = {"env": {"PYTHONPATH": latest / "src"}}, tiny.root / "site"
    release = ("release", "tiny", "--to", "site")
    tiny.kernelyard(*release, **old)
    tiny.edit(tiny.recipe, "summary", "build-number = 1\nfront-revision = 2\nsummary")
    tiny.kernelyard(*release, **old)
    first = ("yank", "tiny-cpu", "1.2", "--build-number", "0", "--to", "site")
    tiny.kernelyard(*first, "--reason", "Wrong sums", **old)
    stale = shutil.copytree(site, tmp_path / "stale")

    def rows(**options):
        listing = json.loads(tiny.kernelyard("contents", "site", "--json", **options).stdout)
        return {row["file"]: (row["sha256"], row["yanked"], row["depth"]) for row in listing}

    whole = rows(**old)
    assert rows() == whole
    tiny.kernelyard("verify", "site")
    assert "0 added" in tiny.kernelyard(*PUBLISH).stdout

    tiny.kernelyard("yank", "tiny", "1.2", "--to", "site", "--reason", "By mistake")
    shutil.copytree(stale, site, dirs_exist_ok=True)
    assert "By mistake" in tiny.kernelyard("contents", "site").stdout
    tiny.kernelyard("yank", "tiny", "1.2", "--to", "site", "--undo")
    assert rows() == whole
    kept = {
        name: content for name, content in files.read_tree(stale).items() if "index" not in name
    }
    changed = {name for name, content in kept.items() if (site / name).read_bytes() != content}
    assert changed == {"catalogue.json"}

    tiny.kernelyard(*first, "--delete")
    tiny.edit(tiny.recipe, "build-number = 1", "build-number = 2")
    tiny.kernelyard(*release)
    tiny.kernelyard("verify", "site")
    came = install("pip", (site / "simple").as_uri(), "kernelyard-tiny[cpu]", tmp_path / "env")
    assert "kernelyard_tiny_cpu-1.2.post2" in came


def test_a_released_front_loads_with_the_runtime_that_a_new_release_brings(latest, tiny, tmp_path):
    """Its order of targets is all that it says of their priorities."""
    release = ("release", "tiny", "--format", "wheel", "--to", "site")
    tiny.edit("wheels/tiny/smoke/test_tiny.py", "42", 'smoke.manifest["defines"]["ANSWER"]')
    add_target(tiny, "preferred", "priority = 1\ndefines = { ANSWER = 7 }")
    tiny.kernelyard(*release, env={"PYTHONPATH": latest / "src"})
    tiny.edit(tiny.recipe, '"1.2"', '"1.3"')
    tiny.kernelyard(*release)
    index = (tiny.root / "site/simple").as_uri()
    for version in ("1.2", "1.3"):
        wanted, env = f"kernelyard-tiny[cpu,preferred]=={version}", tmp_path / version
        assert f"kernelyard_runtime-{runtime.__version__}" in install("pip", index, wanted, env)
        assert answer(env) == 7
    venv.create(tmp_path / "env", symlinks=True)
    where = ("--index", "site", "--python", tmp_path / "env", "--version", "1.2")
    assert "tiny-preferred 1.2 is chosen" in tiny.kernelyard("install", "tiny", *where).stderr


def test_the_released_fronts_import_only_what_the_runtime_still_has(latest):
    code = "".join(path.read_text() for path in latest.glob("wheels/*/front/**/*.py"))
    imports = set(re.findall(r"^from kernelyard_runtime.*", code, re.M))
    used = set(re.findall(r"\b(?:ascend|cann|devices|handover|npu_torch)\.\w+(?=\()", code))
    assert min(len(imports), len(used)) > 3
    program = "\n".join([*imports, *used]).replace("kernelyard_runtime", "kernelyard.runtime")
    run(sys.executable, "-c", program)
