import json
import shutil
from pathlib import Path

import pytest

from kernelyard.ci import plan, runners
from kernelyard.ci.affected import affected
from kernelyard.cli.dispatch import make_parser
from kernelyard.cli.options import cells_here
from kernelyard.model.platforms import PLATFORMS, can_build
from kernelyard.plumbing import files
from kernelyard.recipe.matrix import one_for_each_id
from kernelyard.repository import Repository
from kernelyard.toolchain.requests import is_locked, is_stale
from tests.ci.actions import commands, workflow
from tests.ci.support import commit, moved_into
from tests.publish.support import add_target
from tests.support.commands import CHECKOUT, kernelyard
from tests.support.git import git
from tests.support.server import serve

VENDOR = 'vendor = { program = "vcc", remedy = "Buy it."%s }\n'
OURS = 'format = 1\n[self-hosted]\n"linux-x86_64-vul*" = ["gpu"]\n'


def add_gpu(tiny, more=""):
    add_target(tiny, "gpu", f'hardware = "vulkan"\n{more}')


def set_runners(tiny, text):
    files.write(tiny.root / runners.FILE, text.encode())


def jobs(tiny, *arguments):
    found = json.loads(tiny.kernelyard("matrix", "--json", *arguments).stdout)
    return {job: {each["target"]: each for each in entries} for job, entries in found.items()}


@pytest.fixture(scope="module")
def ours():
    return json.loads(kernelyard("matrix", "--json", cwd=CHECKOUT).stdout)


OUR_CELLS = one_for_each_id(Repository(CHECKOUT).select([]))


@pytest.mark.parametrize("cell", OUR_CELLS, ids=lambda cell: cell.id)
def test_each_cell_of_ours_is_released_and_its_jobs_commands_lock_and_runner_agree(ours, cell):
    own = {
        job: [each for each in entries if each["cell"] == cell.id] for job, entries in ours.items()
    }
    (row,), (build,), (test,) = own["cells"], own["build"], own["hosted"]
    assert (row["released"], row["reason"], own["hardware"]) == (True, None, [])
    assert row["depth"] == ("computed" if cell.settings.hardware == "cpu" else "loaded")

    parsed = {}
    for name, matrix in (("build", build), ("hosted", test)):
        (words,) = commands(workflow("targets.yml")["jobs"][name], {"matrix": matrix})
        parsed[name] = options = make_parser().parse_args([*words, "--repo", str(CHECKOUT)])
        assert {each.id for each in cells_here(options)} == {cell.id}
        assert options.format is None
    assert parsed["build"].dist == parsed["hosted"].dist
    assert test["runner"] == [cell.platform.runner]
    assert not parsed["hosted"].require_device
    assert parsed["hosted"].in_image == bool(cell.settings.vendor) == bool(test["image"])

    (machine,) = (each for each in PLATFORMS.values() if each.runner == build["runner"])
    assert can_build(machine, cell.platform) or cell.settings.upstream_wheels
    assert not is_stale(cell, machine)
    # Only a machine that can be solved for here has its lock committed. A run solves the others.
    assert (
        machine.name != "linux-x86_64" or is_locked(cell, machine) or cell.settings.upstream_wheels
    )
    assert parsed["build"].builder == "native" or machine == cell.platform
    if cell.settings.vendor and not cell.settings.upstream_wheels:
        assert (parsed["build"].builder, build["image"]) == (
            "cibuildwheel",
            cell.settings.vendor.image,
        )


def test_hardware_with_no_runner_is_loaded_on_a_hosted_one(tiny, tmp_path):
    add_gpu(tiny)
    env = {"GITHUB_OUTPUT": tmp_path / "output", "GITHUB_STEP_SUMMARY": tmp_path / "summary"}
    tiny.kernelyard("matrix", "--github", env=env)
    assert "| loaded | ubuntu-24.04 | yes |" in (tmp_path / "summary").read_text()
    outputs = dict(line.split("=", 1) for line in (tmp_path / "output").read_text().splitlines())
    assert outputs["hardware"] == "[]"
    assert "tiny-gpu" in outputs["hosted"]


def test_a_runner_gets_its_hardwares_job_but_never_a_forks(tiny):
    add_gpu(tiny)
    set_runners(tiny, OURS)
    planned, forked = jobs(tiny), jobs(tiny, "--fork")
    assert planned["hardware"]["tiny-gpu"]["runner"] == ["self-hosted", "gpu"]
    assert planned["build"]["tiny-gpu"]["runner"] == "ubuntu-24.04"
    assert [each.pop("cells")["tiny-gpu"]["depth"] for each in (planned, forked)] == [
        "computed",
        "loaded",
    ]
    assert forked == planned | {"hardware": {}}


@pytest.mark.parametrize(
    ("image", "compilers", "expected"),
    [
        ("", {}, None),
        (', image = "localhost/vcc"', {}, ("cibuildwheel", "localhost/vcc", [])),
        (', image = "localhost/vcc"', {"vcc": ["vcc-dev"]}, ("native", None, ["vcc-dev"])),
    ],
)
def test_a_vendors_compiler_comes_from_its_image_or_from_packages(tiny, image, compilers, expected):
    add_gpu(tiny, VENDOR % image)
    (target,) = tiny.library.packages()["tiny-gpu"]
    job = plan.job(target, runners.Runners(format=1, compilers=compilers))
    assert (job.build and (job.build.builder, job.test_image, job.build.packages)) == expected


def test_upstreams_wheels_are_repackaged_until_there_is_hardware_to_test_a_build_on():
    target = Repository(CHECKOUT).select(["xlite"])[0]
    assert plan.job(target, runners.Runners(format=1)).build.builder == "native"
    npu = runners.Runners.model_validate({"format": 1, "self-hosted": {"*ascend*": ["npu"]}})
    assert plan.job(target, npu).build.builder == "cibuildwheel"


def test_a_lock_that_is_out_of_date_holds_its_cell_back_and_says_why(tiny):
    tiny.edit(tiny.recipe, "[build]", '[build]\nlibraries = ["libzlib"]')
    (row,) = jobs(tiny)["cells"].values()
    assert not row["released"]
    assert "kernelyard lock tiny-cpu --machine linux-x86_64" in row["reason"]


def test_a_site_that_cannot_be_read_is_not_taken_for_an_empty_one(tiny, tmp_path):
    assert "is not a site" in tiny.failure("matrix", "--site", "typo", code=2)
    with serve(tmp_path) as url:
        assert "is not a site" in tiny.failure("matrix", "--site", url, code=2)
        (tmp_path / "catalogue.json").write_text("<html>Sign in</html>")
        assert "catalogue.json" in tiny.failure("matrix", "--site", url, code=2)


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


@pytest.mark.parametrize(
    ("name", "is_affected"),
    [
        ("upstream/tiny.c", True),
        ("upstream/tests/more.md", True),
        ("upstream/left out.c", False),
        ("common/linked.h", True),
        ("common/other.h", False),
        ("setup.cfg", False),
        (".github/workflows/docs.yml", False),
        (".github/workflows/kernelyard-ci.yml", True),
        (".github/runners.toml", True),
        ("packaging/README.md", False),
        ("packaging/recipes/tools.lock", True),
        ("packaging/wheels/tiny/smoke/test_tiny.py", True),
    ],
)
def test_what_a_change_affects_where_the_recipes_are_in_the_projects_repository(
    tiny, name, is_affected
):
    top, inner = tiny.root, moved_into(tiny, "packaging")
    inner.edit(inner.recipe, 'upstream"', 'upstream"\ninclude = ["tiny.c", "tests", "include"]')
    files.write(top / "common/linked.h", b"")
    files.symlink(top / "upstream/include/linked.h", Path("../../common/linked.h"))
    base = commit(top)
    files.write(top / name, b"# changed")
    repository = Repository(inner.root)
    assert bool(affected(repository, repository.select([]), base)) == is_affected


def test_what_main_has_gained_since_is_not_the_branchs_change(tiny):
    base = commit(tiny.root)
    tiny.edit("upstream/tiny.c", "helper", "aide")
    commit(tiny.root)
    assert list(jobs(tiny, "--since", base)["build"]) == ["tiny-cpu"]
    git(tiny.root, "checkout", base)
    assert not any(jobs(tiny, "--since", "main").values())
    assert "cannot compare" in tiny.failure("matrix", "--since", "nowhere", code=2)
