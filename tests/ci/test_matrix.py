import json
import shutil

import pytest

from kernelyard.ci import plan, runners
from kernelyard.ci.affected import affected
from kernelyard.plumbing import files
from kernelyard.recipe import Repository
from kernelyard.recipe.matrix import one_for_each_id
from tests.ci.support import commit
from tests.publish.support import PUBLISH, add_target
from tests.support.commands import CHECKOUT, kernelyard
from tests.support.git import git

VENDOR = 'vendor = { program = "vcc", remedy = "Buy it."%s }\n'
OURS = 'format = 1\n[self-hosted]\n"linux-x86_64-vul*" = ["gpu"]\n'


def add_gpu(tiny, more=""):
    add_target(tiny, "gpu", f'hardware = "vulkan"\n{more}')


def set_runners(tiny, text):
    files.write(tiny.root / runners.FILE, text.encode())


def jobs(tiny, *arguments):
    found = json.loads(tiny.kernelyard("matrix", "--json", *arguments).stdout)
    return {job: {each["target"]: each for each in entries} for job, entries in found.items()}


def test_every_target_of_ours_is_in_the_plan():
    rows = kernelyard("matrix", cwd=CHECKOUT).stdout.splitlines()[1:]
    targets = one_for_each_id(Repository(CHECKOUT).select([]))
    assert [row.split()[:2] for row in rows] == [[t.name, t.platform.name] for t in targets]
    (arm,) = (row for row in rows if row.split()[:2] == ["gk-cpu", "linux-aarch64"])
    assert arm.split()[-2:] == ["ubuntu-24.04-arm", "yes"]


def test_hardware_with_no_runner_gets_no_job_and_shows(tiny, tmp_path):
    add_gpu(tiny)
    env = {"GITHUB_OUTPUT": tmp_path / "output", "GITHUB_STEP_SUMMARY": tmp_path / "summary"}
    said = tiny.kernelyard("matrix", "--github", env=env).stdout
    assert "::warning title=Not tested::tiny-gpu.linux-x86_64." in said
    assert "no runner for linux-x86_64-vulkan" in (tmp_path / "summary").read_text()
    outputs = dict(line.split("=", 1) for line in (tmp_path / "output").read_text().splitlines())
    assert outputs["hardware"] == "[]"
    assert "tiny-gpu" in outputs["build"]
    assert "tiny-gpu" not in outputs["hosted"]


def test_a_runner_gets_its_hardwares_job_but_never_a_forks(tiny):
    add_gpu(tiny)
    set_runners(tiny, OURS)
    planned = jobs(tiny)
    assert planned["hardware"]["tiny-gpu"]["runner"] == ["self-hosted", "gpu"]
    assert planned["build"]["tiny-gpu"]["runner"] == "ubuntu-24.04"
    assert planned["build"]["tiny-gpu"]["builder"] == "cibuildwheel"
    assert jobs(tiny, "--fork") == planned | {"hardware": {}}


@pytest.mark.parametrize(
    ("image", "compilers", "expected"),
    [
        ("", {}, None),
        (', image = "localhost/vcc"', {}, ("cibuildwheel", "wheel", [])),
        ("", {"vcc": ["vcc-dev"]}, ("native", None, ["vcc-dev"])),
    ],
)
def test_a_vendors_compiler_comes_from_its_image_or_from_packages(tiny, image, compilers, expected):
    add_gpu(tiny, VENDOR % image)
    (target,) = tiny.library.packages()["tiny-gpu"]
    build = plan.job(target, runners.Runners(format=1, compilers=compilers)).build
    assert (build and (build.builder, build.only and build.only.name, build.packages)) == expected


def test_upstreams_wheels_are_repackaged_until_there_is_hardware_to_test_a_build_on():
    target = Repository(CHECKOUT).select(["xlite"])[0]
    assert plan.job(target, runners.Runners(format=1)).build.builder == "native"
    npu = runners.Runners.model_validate({"format": 1, "self-hosted": {"*ascend*": ["npu"]}})
    assert plan.job(target, npu).build.builder == "cibuildwheel"


def test_an_unlocked_target_is_not_built_and_says_why(tiny):
    tiny.edit(tiny.recipe, '"linux-x86_64"', '"macos-arm64"')
    assert "not locked: on macos-arm64" in tiny.kernelyard("matrix").stdout
    assert not any(jobs(tiny).values())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (OURS.replace("vul*", "vulcan"), "did you mean `linux-x86_64-vulkan`"),
        (OURS.replace('["gpu"]', "[]"), "at least 1 item"),
        ('format = 1\n[hosted]\n"*" = "self-hosted"', "a hosted runner's label"),
    ],
)
def test_a_wrong_runners_file_is_explained(tiny, text, message):
    add_gpu(tiny)
    set_runners(tiny, text)
    assert message in tiny.failure("matrix", code=2)


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("docs/é x.md", "", "words", ""),
        ("tests/test_x.py", "", "pass", ""),
        ("cmake/Kernelyard.cmake", "", "# all", "gk tiny-cpu tiny-gpu"),
        ("upstream/tiny.c", "helper", "aide", "tiny-cpu tiny-gpu"),
        ("wheels/tiny/smoke/test_tiny.py", "42", "43", "tiny-cpu tiny-gpu"),
        ("wheels/tiny/tiny-gpu/target.cmake", "", "# one", "tiny-gpu"),
        ("recipes/tiny/package.toml", '"vulkan"', '"vulkan"\npriority = 2', "tiny-gpu"),
        ("recipes/tiny/package.toml", "[source]", "# A comment\n[source]", ""),
        ("recipes/tiny/package.toml", '"1.2"', '"1.3"', "tiny-cpu tiny-gpu"),
        ("recipes/tiny/toolchain.lock", '"tiny-gpu linux-x86_64 host', '"old host', "tiny-gpu"),
        ("wheels/gk/CMakeLists.txt", "", "# theirs", "gk"),
    ],
)
def test_what_a_change_affects(tiny, name, old, new, expected):
    add_gpu(tiny)
    shutil.copytree(CHECKOUT / "recipes/gk", tiny.root / "recipes/gk")
    base = commit(tiny.root)
    tiny.edit(name, old, new) if old else files.write(tiny.root / name, new.encode())
    commit(tiny.root)
    repository = Repository(tiny.root)
    found = affected(repository, repository.select([]), base)
    assert {t.name if t.library.name == "tiny" else "gk" for t in found} == set(expected.split())


def test_what_main_has_gained_since_is_not_the_branchs_change(tiny):
    base = commit(tiny.root)
    tiny.edit("upstream/tiny.c", "helper", "aide")
    commit(tiny.root)
    assert list(jobs(tiny, "--since", base)["build"]) == ["tiny-cpu"]
    git(tiny.root, "checkout", base)
    assert not any(jobs(tiny, "--since", "main").values())
    assert "cannot compare" in tiny.failure("matrix", "--since", "nowhere", code=2)


def test_collect_leaves_out_only_what_has_neither_runner_nor_waiver(built_tiny):
    tiny, built = built_tiny, built_tiny.root / "built"
    add_gpu(tiny)
    shutil.move(tiny.dist, built / "tiny-cpu.linux-x86_64")
    tiny.kernelyard(
        "build", "tiny-gpu", "--format=wheel", "--dist", built / "tiny-gpu.linux-x86_64"
    )
    assert "left out tiny-gpu.linux-x86_64: no runner" in tiny.kernelyard("collect", built).stdout
    assert "tiny_gpu" not in tiny.kernelyard(*PUBLISH).stdout

    set_runners(tiny, OURS)
    tiny.kernelyard("collect", built)
    assert "no smoke run has tested" in tiny.failure(*PUBLISH, code=1)

    set_runners(tiny, "format = 1")
    shutil.rmtree(tiny.dist)
    tiny.edit(tiny.recipe, '"vulkan"', '"vulkan"\nwaiver = "No such GPU"')
    tiny.kernelyard("collect", built)
    assert "manylinux_2_28_x86_64.whl (waived)" in tiny.kernelyard(*PUBLISH).stdout
